// A batch's job, item by item.
#pragma once

#include "cpu/kernels.h"
#include "cpu/rbf/nearby.h"

namespace shallow_ext::cpu {
namespace {

template <class T>
StoredTensors points_of(const Pairs<T>& pairs) {
  StoredTensors stored{};
  stored.x = {pairs.x, pairs.features, 1, Storage::native};
  stored.centers = {pairs.centers, pairs.features, 1, Storage::native};
  return stored;
}

// Threads share the items if those are many, and otherwise each item's pairs.
template <class T, template <class> class Job, void (*all_pairs)(const Job<T>&)>
void for_items(const Job<T>& job) {
  const RbfBatch<T>& batch = job.batch;
  const auto take = [&](int64_t begin, int64_t end) {
    for (int64_t item = begin; item < end; ++item) skip_far_pairs(item_of(job, item), all_pairs);
  };
  const double each = 2000 + double(batch.pairs.rows) * batch.pairs.num_centers *
                                 (10 + batch.pairs.features + batch.outputs) / kLanes<T>;
  const int64_t threads = threads_for(each * batch.items);
  if (batch.items < 4 * threads_for(each) && threads_for(each) > 1) return take(0, batch.items);
  for_pieces(threads, batch.items, ceil_div(batch.items, 8 * threads),
             [&](int64_t begin, int64_t end) {
               const OneThread alone;
               take(begin, end);
             });
}

}  // namespace
}  // namespace shallow_ext::cpu
