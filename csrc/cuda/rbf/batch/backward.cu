// The gradients of an RbfBatch: one walk with the centres as the own side, and one with the rows if
// x needs a gradient.
#include "cuda/rbf/batch/gradients.cuh"

namespace shallow_ext::cuda {

namespace {

// The gradient in each pair's φ or p. Pairs past `count` may hold anything.
template <class T, Own side>
__device__ __forceinline__ Run<T> incoming_of(const Walker<T, side>& own,
                                              const RbfBatchBackward<T>& args, int count) {
  if (!args.batch.keeps_pairs()) return own.through_output_layer();
  const int64_t own_stride = side == Own::rows ? args.row_stride : args.column_stride,
                stride = side == Own::rows ? args.column_stride : args.row_stride;
  const T* given =
      args.grad_out + own.item * args.item_stride + own.point * own_stride + own.first * stride;
  Run<T> incoming;
  SHALLOW_UNROLLED(quad, kRun<T> / 4) {
    const Quad<T> four = load_quad(given + 4 * quad * stride, count - 4 * quad, stride);
    SHALLOW_FOUR(j) incoming[4 * quad + j] = four[j];
  }
  return incoming;
}

template <class T, Own side>
__global__ void __launch_bounds__(kWalkThreads)
    batch_backward(Walk<T, side> walk, RbfBatchBackward<T> args) {
  if (!walk.has_work()) return;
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

}  // namespace

template <class T>
void walk_pairs(const Device& device, const RbfBatchBackward<T>& args, const Nearby& nearby) {
  const RbfBatch<T>& batch = args.batch;
  const Matrix<const T> grad_out{args.grad_out, batch.pairs.rows, batch.columns(), args.row_stride,
                                 args.column_stride};
  const ScratchLines<T> lines(device, batch, nearby,
                              {batch.normalizes() ? args.maxima : nullptr, args.sums, args.out,
                               grad_out, args.item_stride});
  walk_one_side(device, batch_backward<T, Own::rows>, args, lines,
                Results<T>::of_rows(batch, args.grads.x));
  walk_one_side(device, batch_backward<T, Own::centers>, args, lines,
                Results<T>::of_centers(batch, args.grads, args.grad_log_weights, args.grad_weight));
}

SHALLOW_INSTANTIATE_WALK(RbfBatchBackward);

}  // namespace shallow_ext::cuda
