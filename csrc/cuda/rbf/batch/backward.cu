// The gradients of an RbfBatch: one walk with the centres as the own side, and one with the rows if
// x needs a gradient.
#include "cuda/rbf/batch/walk.cuh"

namespace shallow_ext::cuda {

namespace {

// Where a centre's sums lie, after those of its features.
template <class T>
struct CenterSums {
  int64_t sigmas, log_weight, weights, end;

  SHALLOW_INLINE explicit CenterSums(const RbfBatch<T>& batch)
      : sigmas(batch.pairs.features),
        log_weight(sigmas + widths_per_center(batch.pairs)),
        weights(log_weight + 1),
        end(weights + batch.outputs) {}
};

// The gradient in each pair's φ or p. Pairs past `count` may hold anything.
template <class T, Own side>
__device__ __forceinline__ Run<T> incoming_of(const Walker<T, side>& own,
                                              const RbfBatchBackward<T>& args, int count) {
  const RbfBatch<T>& batch = args.batch;
  Run<T> incoming{};
  if (batch.keeps_pairs()) {
    const int64_t own_stride = side == Own::rows ? args.row_stride : args.column_stride,
                  stride = side == Own::rows ? args.column_stride : args.row_stride;
    const T* given =
        args.grad_out + own.item * args.item_stride + own.point * own_stride + own.first * stride;
    SHALLOW_RUN(k) incoming[k] = k < count ? given[k * stride] : 0;
  }
#pragma unroll 1
  for (int64_t line = batch.pairs.features; line < batch.pairs.features + batch.outputs; ++line) {
    const Run<T> grads = own.of_rows(line), weights = own.of_centers(line);
    SHALLOW_RUN(k) incoming[k] += grads[k] * weights[k];
  }
  return incoming;
}

template <class T, Own side>
__global__ void __launch_bounds__(kWalkThreads)
    batch_backward(Walk<T, side> walk, RbfBatchBackward<T> args) {
  if (thread_in_grid() >= walk.threads_in_all()) return;
  Walker<T, side> own(walk);
  const RbfBatch<T>& batch = args.batch;
  const Pairs<T>& pairs = batch.pairs;
  const CenterSums<T> lines(batch);
  const T scale = walk.coeff_scales[own.item], factor = (side == Own::rows ? 1 : -1) / scale;
  own.for_runs([&](int count) {
    Run<T> values, coeffs, d_sigmas;
    own.for_terms(scale, [&](int k, const auto& term) {
      values[k] = term.value, coeffs[k] = term.grad_coeff, d_sigmas[k] = term.d_sigma;
    });
    Run<T> incoming = incoming_of(own, args, count);
    if (batch.normalizes()) {
      own.normalize(values);
      const Run<T> expected = own.of_rows(walk.extras() + kExpected);
      const T saturation = Softmax::saturation<T>(batch.reduction);
      SHALLOW_RUN(k)
      incoming[k] = Softmax::gradient<Math<T>>(values[k], incoming[k], expected[k], saturation);
    }
    T d_sigma = 0, total = 0;
    SHALLOW_RUN(k) {
      if (k >= count) incoming[k] = values[k] = 0;
      const bool counts =
          k < count && !(batch.normalizes() && incoming[k] == 0);  // see Softmax::chain
      coeffs[k] = counts ? incoming[k] * coeffs[k] : 0;
      d_sigma += counts ? incoming[k] * d_sigmas[k] : 0;
      total += incoming[k];
    }

    if constexpr (side == Own::centers) {
      if (has_sigma(pairs))
        own.add(lines.sigmas,
                signed_width_gradient(d_sigma, pairs.sigmas[own.thread % walk.points]));
      if (args.grad_log_weights) own.add(lines.log_weight, total);
#pragma unroll 2
      for (int64_t output = 0; args.grad_weight && output < batch.outputs; ++output) {
        own.add(lines.weights + output, values.dot(own.of_rows(pairs.features + output)));
      }
    }
#pragma unroll 1
    for (int64_t f = 0; f < pairs.features; ++f) {
      if (pairs.metric == Metric::isotropic) {
        own.add(f, coeffs.dot(own.differences(f)) * factor);
        continue;
      }
      Run<T> t = own.whitened(f);  // as in cpu/rbf/whitened_panel.h
      SHALLOW_RUN(k) t[k] *= coeffs[k];
      own.for_entries(f, [&](int64_t g, int64_t place) {
        own.add(g, t.dot(own.entries(place)) * factor);
        if (side == Own::centers) own.add(lines.sigmas + place, t.dot(own.differences(g)));
      });
    }
  });
}

// Adds up the parts. A thread for each own point and line.
template <class T, Own side>
__global__ void __launch_bounds__(kThreads)
    batch_gradients(Walk<T, side> walk, RbfBatchBackward<T> args) {
  const int64_t point = thread_in_grid() % walk.points, line = thread_in_grid() / walk.points;
  if (line >= walk.lines) return;
  double total = 0;
  for (int64_t thread = point; thread < walk.threads_in_all(); thread += walk.points)
    total += walk.sum(line, thread).sum;
  const auto put = [&](T* grad, int64_t place) {
    if (grad) grad[place] = T(total);
  };
  const CenterSums<T> lines(args.batch);
  const int64_t centers = walk.centers.points;
  if (line < lines.sigmas) {
    put(side == Own::rows ? args.grads.x : args.grads.centers, point * lines.sigmas + line);
  } else if (line < lines.log_weight) {
    put(args.grads.sigmas, point * (lines.log_weight - lines.sigmas) + line - lines.sigmas);
  } else if (line < lines.weights) {
    put(args.grad_log_weights, point);
  } else {
    put(args.grad_weight,
        (point / centers * args.batch.outputs + line - lines.weights) * centers + point % centers);
  }
}

template <Own side, class T>
void walk_one_side(const Device& device, const RbfBatchBackward<T>& args,
                   const BatchLines<T>& given, int64_t lines) {
  Scratch<LongSum<T>> memory;
  const Walk<T, side> walk(device, given, lines, memory);
  launch(device, walk.grid(), batch_backward<T, side>, walk, args);
  launch(device, {ceil_div(walk.points * lines, kThreads)}, batch_gradients<T, side>, walk, args);
}

}  // namespace

template <class T>
void run(const Device& device, const RbfBatchBackward<T>& args) {
  const RbfBatch<T>& batch = args.batch;
  const Matrix<const T> grad_out{args.grad_out, batch.pairs.rows, batch.columns(), args.row_stride,
                                 args.column_stride};
  const ScratchLines<T> lines(device, batch,
                              {batch.normalizes() ? args.maxima : nullptr, args.sums, args.out,
                               grad_out, args.item_stride});
  if (args.grads.x) walk_one_side<Own::rows, T>(device, args, lines, batch.pairs.features);
  if (args.grads.centers || args.grads.sigmas || args.grad_log_weights || args.grad_weight) {
    walk_one_side<Own::centers, T>(device, args, lines, CenterSums<T>(batch).end);
  }
}

SHALLOW_INSTANTIATE(run, RbfBatchBackward);

}  // namespace shallow_ext::cuda
