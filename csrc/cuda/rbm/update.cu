// The contrastive-divergence update. The entries are sorted by item, and a warp sums each item's
// gradient in the order of the rows, so no two threads ever add to the same place.
#include "common/rbm/momentum.h"
#include "cuda/kernels.h"
#include "cuda/primitives/column_sums.cuh"
#include "cuda/primitives/warp.cuh"
#include "cuda/rbm/compressed.cuh"

namespace shallow_ext::cuda {
namespace {

// The first index from 0 to count - 1 for which `before` is false, or count.
template <class Before>
__device__ __forceinline__ int64_t partition_point(int64_t count, const Before& before) {
  int64_t low = 0;
  while (low < count) {
    const int64_t middle = (low + count) / 2;
    before(middle) ? low = middle + 1 : count = middle;
  }
  return low;
}

template <class T>
__global__ void __launch_bounds__(kThreads)
    label_entries(Batch<T> v0, int32_t* items, int32_t* rows) {
  const int64_t entry = int64_t(blockIdx.x) * kThreads + threadIdx.x;
  if (entry >= v0.entries) return;
  items[entry] = v0.items[entry];
  rows[entry] = int32_t(
      partition_point(v0.rows - 1, [&](int64_t row) { return first_entry(v0, row + 1) <= entry; }));
}

template <class T>
struct UpdateJob {
  Update<T> args;
  const int32_t* sorted_items;
  const int64_t* sorted_entries;
  const int32_t* rows;     // of each entry
  const T* hidden_change;  // Σ (ph0 - phk)
  // Warp i takes item i, or else the item whose sorted entries begin at i. The last warp takes `a`.
  bool warp_per_item;
  int64_t item_warps;
};

template <class T>
struct ItemGradient {
  Quad<T> W, U;
  T b;
};

// The gradient of hidden units `unit` to `unit` + 3, from the given sorted entries.
template <class T>
__device__ __forceinline__ ItemGradient<T> sum_entries(const UpdateJob<T>& job, Range entries,
                                                       int64_t unit) {
  const Update<T>& args = job.args;
  const int64_t hidden = args.optimizer.hidden;
  ItemGradient<T> total{};
  for (int64_t first = entries.begin; first < entries.end(); first += kWarp) {
    // Each lane fetches one entry, and then they all go through the entries together.
    const int count = int(least(kWarp, entries.end() - first));
    int32_t row = 0;
    T positive = 0, negative = 0;
    if (lane_index() < count) {
      const int64_t entry = job.sorted_entries[first + lane_index()];
      row = job.rows[entry];
      positive = args.v0.values[entry] - args.missing_as;
      negative = args.missing_as - args.vk[entry];
    }
    Quad<T> W{}, U{};
#pragma unroll 4
    for (int n = 0; n < count; ++n) {
      const int64_t at = __shfl_sync(kAllLanes, row, n) * hidden + unit;
      Quad<T> ph0 = load_quad(args.ph0 + at, hidden - unit);
      const Quad<T> phk = load_quad(args.phk + at, hidden - unit);
      W.add(ph0, __shfl_sync(kAllLanes, positive, n));
      W.add(phk, __shfl_sync(kAllLanes, negative, n));
      ph0.add(phk, -1);
      U.add(ph0);
    }
    total.W.add(W);
    total.U.add(U);
    total.b += lane_sum(positive + negative);
  }
  return total;
}

// One step for `count` weights from `at`, or four if there are more.
template <class T>
__device__ __forceinline__ void step_weights(const Update<T>& args, const Quad<T>& gradient,
                                             int64_t at, int64_t count, double shrink, T* weights,
                                             T* velocities) {
  Quad<T> weight = load_quad(weights + at, count);
  Quad<T> velocity = velocities ? load_quad(velocities + at, count) : Quad<T>{};
  SHALLOW_FOUR(j) {
    momentum_step(weight[j], velocity[j], args.rate * gradient[j], T(args.optimizer.momentum),
                  T(shrink));
  }
  store_quad(weight, weights + at, count);
  if (velocities) store_quad(velocity, velocities + at, count);
}

template <class T>
__global__ void __launch_bounds__(kThreads) update(UpdateJob<T> job) {
  const Update<T>& args = job.args;
  const Optimizer<T>& state = args.optimizer;
  const int64_t warp = warp_in_grid(), hidden = state.hidden;
  if (warp == job.item_warps) {
    for (int64_t unit = 4 * lane_index(); unit < hidden; unit += 4 * kWarp) {
      step_weights(args, load_quad(job.hidden_change + unit, hidden - unit), unit, hidden - unit, 0,
                   state.model.a, state.velocity.a);
    }
  }
  if (warp >= job.item_warps) return;

  const int32_t* items = job.sorted_items;
  const int32_t item = job.warp_per_item ? int32_t(warp) : items[warp];
  if (!is_item(item, state.visible)) return;
  if (!job.warp_per_item && warp > 0 && items[warp - 1] == item) return;
  const int64_t begin =
      partition_point(args.v0.entries, [&](int64_t n) { return items[n] < item; });
  const int64_t end = partition_point(args.v0.entries, [&](int64_t n) { return items[n] <= item; });
  if (begin == end && args.missing_as == 0) return;

  for (int64_t first = 0; first < hidden; first += 4 * kWarp) {
    const int64_t unit = first + 4 * lane_index(), at = item * hidden + unit, count = hidden - unit;
    ItemGradient<T> gradient = sum_entries(job, {begin, end - begin}, unit);
    gradient.W.add(load_quad(job.hidden_change + unit, count), args.missing_as);
    step_weights(args, gradient.W, at, count, state.shrink, state.model.W, state.velocity.W);
    if (state.model.is_conditional()) {
      step_weights(args, gradient.U, at, count, state.shrink, state.model.U, state.velocity.U);
    }
    if (unit > 0) continue;
    step_weights(args, {{gradient.b}}, item, 1, 0, state.model.b, state.velocity.b);
    if (state.has_velocities()) state.last_step[item] = state.step + 1;
  }
}

}  // namespace

template <class T>
void run(const Device& device, const Update<T>& args) {
  const Batch<T>& v0 = args.v0;
  const Optimizer<T>& state = args.optimizer;
  const auto rows = device.scratch<int32_t>(v0.entries);
  SortedKeys sorted;
  if (v0.entries) {
    sorted = device.sort(v0.entries, [&](int32_t* items) {
      launch(device, {ceil_div(v0.entries, kThreads)}, label_entries<T>, v0, items, rows.get());
    });
  }
  const auto change = column_sums(device, row_major(args.ph0, v0.rows, state.hidden), args.phk);
  const bool warp_per_item = args.missing_as != 0 || state.visible <= v0.entries;
  const int64_t item_warps = warp_per_item ? state.visible : v0.entries;
  launch(device, {ceil_div(item_warps + 1, kWarps)}, update<T>,
         UpdateJob<T>{args, sorted.keys.get(), sorted.places.get(), rows.get(), change.get(),
                      warp_per_item, item_warps});
}

SHALLOW_INSTANTIATE(run, Update);

}  // namespace shallow_ext::cuda
