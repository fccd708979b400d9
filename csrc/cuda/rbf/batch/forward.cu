// The result of an RbfBatch.
#include "cuda/rbf/batch/walk.cuh"

namespace shallow_ext::cuda {

namespace {

// Each part's share of the output layer. With a softmax, also its maximum and sum.
template <class T>
__global__ void __launch_bounds__(kWalkThreads)
    batch_reduce(Walk<T, Own::rows> walk, T* maxima, T* sums) {
  if (!walk.has_work()) return;
  Walker<T, Own::rows> row(walk);
  const bool normalizes = walk.batch.normalizes();
  T maximum = Softmax::no_maximum<T>();
  LongSum<T> total{};
  row.for_runs([&](int count) {
    Run<T> values;
    row.for_terms(1, [&](int k, const auto& term) { values[k] = term.value; });
    T shrink = 1;
    if (normalizes) {
      const T earlier = maximum;
      SHALLOW_RUN(k) maximum = fmax(maximum, values[k]);
      shrink = Softmax::share<Math<T>>(earlier, maximum);
      SHALLOW_RUN(k) values[k] = Softmax::share<Math<T>>(values[k], maximum);
    }
    T sum = 0;
    SHALLOW_RUN(k) sum += values[k] = k < count ? values[k] : 0;
    total = total.plus(sum, shrink);
#pragma unroll 2
    for (int64_t output = 0; output < walk.lines; ++output) {
      row.add(output, values.dot(row.of_centers(walk.batch.pairs.features + output)), shrink);
    }
  });
  if (normalizes) maxima[row.thread] = maximum, sums[row.thread] = total.sum;
}

// A thread for each row and output.
template <class T>
__global__ void __launch_bounds__(kThreads)
    batch_merge(Walk<T, Own::rows> walk, const T* maxima, const T* sums, RbfBatchForward<T> args) {
  const int64_t row = thread_in_grid() % walk.points, output = thread_in_grid() / walk.points;
  if (output >= (walk.lines ? walk.lines : 1) || walk.nearby.is_idle()) return;
  const bool normalizes = walk.batch.normalizes();
  const Softmax::Merged<T> merged(maxima + row, sums + row, normalizes ? walk.parts : 0,
                                  walk.points);
  if (normalizes && output == 0) args.maxima[row] = merged.maximum, args.sums[row] = T(merged.sum);
  if (walk.batch.reduction == Reduction::logsumexp) args.out[row] = merged.logsumexp();
  if (walk.lines == 0) return;
  double total = args.bias ? args.bias[output] : 0;
  for (int64_t thread = row; thread < walk.threads_in_all(); thread += walk.points) {
    total += walk.sum(output, thread).sum * (normalizes ? merged.shrink(maxima[thread]) : 1);
  }
  args.out[row * walk.lines + output] =
      T(normalizes ? total * Softmax::inverse(merged.sum) : total);
}

// The centres are the own side, so that a warp writes one piece of memory at a time.
template <class T>
__global__ void __launch_bounds__(kWalkThreads) batch_values(Walk<T, Own::centers> walk, T* out) {
  if (!walk.has_work()) return;
  Walker<T, Own::centers> center(walk);
  center.template for_runs<false>([&](int count) {
    Run<T> values;
    center.for_terms(1, [&](int k, const auto& term) { values[k] = term.value; });
    if (walk.batch.normalizes()) center.normalize(values);
    const int64_t pitch = walk.centers.points;
    T* const top = out + (center.item * walk.rows.points + center.first) * pitch + center.point;
    SHALLOW_RUN(k) {
      if (k < count) top[k * pitch] = values[k];
    }
  });
}

}  // namespace

template <class T>
void walk_pairs(const Device& device, const RbfBatchForward<T>& args, const Nearby& nearby) {
  const RbfBatch<T>& batch = args.batch;
  Scratch<LongSum<T>> memory;
  if (batch.normalizes() || batch.outputs) {
    const ScratchLines<T> lines(device, batch, nearby, {});
    const Walk<T, Own::rows> walk(device, lines, batch.outputs, memory);
    const Scratch<T> maxima = device.scratch<T>(2 * walk.threads_in_all());
    T* const sums = maxima.get() + walk.threads_in_all();
    launch(device, walk.grid(), batch_reduce<T>, walk, maxima.get(), sums);
    launch(device, {ceil_div(walk.points * (batch.outputs ? batch.outputs : 1), kThreads)},
           batch_merge<T>, walk, maxima.get(), sums, args);
  }
  if (!batch.keeps_pairs()) return;
  const ScratchLines<T> lines(device, batch, nearby, {args.maxima, args.sums});
  const Walk<T, Own::centers> walk(device, lines, 0, memory);
  launch(device, walk.grid(), batch_values<T>, walk, args.out);
}

SHALLOW_INSTANTIATE_WALK(RbfBatchForward);

}  // namespace shallow_ext::cuda
