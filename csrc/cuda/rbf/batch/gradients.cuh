// What the walks that find gradients share: where each sum lies, and the adding up of their parts.
#pragma once

#include "cuda/rbf/batch/walk.cuh"

namespace shallow_ext::cuda {
namespace {

// Where a centre's sums lie, after those of its features.
template <class T>
struct CenterSums {
  int64_t sigmas, log_weight, weights;

  SHALLOW_INLINE explicit CenterSums(const RbfBatch<T>& batch)
      : sigmas(batch.pairs.features),
        log_weight(sigmas + widths_per_center(batch.pairs)),
        weights(log_weight + 1) {}
};

// The arrays that one side's sums go to, in the order of their lines. Unwanted ones are null.
template <class T>
struct Results {
  PointArray<T> of[4];

  static Results of_rows(const RbfBatch<T>& batch, T* grad_x, T* outputs = nullptr) {
    return {{{grad_x, batch.pairs.features}, {outputs, outputs ? batch.outputs : 0}}};
  }

  static Results of_centers(const RbfBatch<T>& batch, const PairGradients<T>& grads,
                            T* grad_log_weights, T* grad_weight) {
    return {{{grads.centers, batch.pairs.features},
             {grads.sigmas, widths_per_center(batch.pairs)},
             {grad_log_weights, 1},
             {grad_weight, batch.outputs, Side::centers, Role::output, true}}};
  }

  bool any() const { return of[0].data || of[1].data || of[2].data || of[3].data; }
  int64_t lines() const { return of[0].width + of[1].width + of[2].width + of[3].width; }
};

// A thread for each own point and line.
template <class T, Own side>
__global__ void __launch_bounds__(kThreads)
    batch_gradients(Walk<T, side> walk, Results<T> results) {
  const int64_t point = thread_in_grid() % walk.points, each = walk.own().points;
  int64_t line = thread_in_grid() / walk.points;
  if (line >= walk.lines || walk.nearby.is_idle()) return;
  double total = 0;
  for (int64_t thread = point; thread < walk.threads_in_all(); thread += walk.points)
    total += walk.sum(line, thread).sum;
  SHALLOW_FOUR(n) {
    const PointArray<T>& array = results.of[n];
    if (array.data && 0 <= line && line < array.width) {
      (&array.at(point % each, line, each))[point / each * each * array.width] = T(total);
    }
    line -= array.width;
  }
}

template <class T, Own side, class Args>
void walk_one_side(const Device& device, void (*kernel)(Walk<T, side>, Args), const Args& args,
                   const BatchLines<T>& given, const Results<T>& results) {
  if (!results.any()) return;
  Scratch<LongSum<T>> memory;
  const Walk<T, side> walk(device, given, results.lines(), memory);
  launch(device, walk.grid(), kernel, walk, args);
  launch(device, {ceil_div(walk.points * walk.lines, kThreads)}, batch_gradients<T, side>, walk,
         results);
}

}  // namespace
}  // namespace shallow_ext::cuda
