// An output layer's higher derivatives, in a walk for each side that has something to sum.
#include "cuda/rbf/batch/gradients.cuh"

namespace shallow_ext::cuda {

namespace {

// Each pair holds a dozen numbers or more, so the runs are short.
constexpr int kPairs = 4;

template <class T, Own side, int tangents>
__global__ void __launch_bounds__(kWalkThreads)
    batch_directional(Walk<T, side> walk, RbfLinearDirectional<T> args) {
  if (!walk.has_work()) return;
  using M = Math<T>;
  using Four = Run<T, kPairs>;
  Walker<T, side, kPairs> own(walk);
  const Pairs<T>& pairs = args.batch.pairs;
  const int64_t features = pairs.features, outputs = args.batch.outputs;
  const CenterSums<T> lines(args.batch);
  const auto extra = [&](int64_t line) { return own.of_centers(walk.extras() + line); };
  // Feature f of a tangent's y - d.
  const auto tangent = [&](int m, int64_t f) {
    Four y = own.of_rows(walk.extras() + kRowLines + m * features + f);
    if (m == 0 && args.tangents.centers) {
      const Four d = extra(kCenterTangent + f);
      SHALLOW_FOUR(k) y[k] -= d[k];
    }
    return y;
  };

  own.for_runs([&](int count) {
    DirectionalPair<M, tangents> pair[kPairs] = {};
    Four d2{};
#pragma unroll 1
    for (int64_t f = 0; f < features; ++f) {
      const Four difference = own.differences(f);
      Four along[tangents];
      SHALLOW_UNROLLED(m, tangents) along[m] = tangent(m, f);
      SHALLOW_FOUR(k) {
        d2[k] += difference[k] * difference[k];
        SHALLOW_UNROLLED(m, tangents) {
          pair[k].projections[m] += difference[k] * along[m][k];
          SHALLOW_UNROLLED(n, m) pair[k].overlaps[n][m] += along[n][k] * along[m][k];
        }
      }
    }
    with_radial(pairs.radial, [&](auto radial) {
      const Four size = extra(kSize), uncapped = extra(kUncapped), inv_sigma = extra(kInvSigma);
      SHALLOW_FOUR(k) {
        pair[k].higher = higher_terms<decltype(radial), M>(
            d2[k], Width<T>{size[k], uncapped[k], inv_sigma[k], 1});
      }
    });

    const Four incoming = own.through_output_layer(), growth = extra(kGrowth);
    Four values, coeffs, tangent_coeffs[tangents];
    T scaling = 0;
    SHALLOW_FOUR(k) {
      const DirectionalTerms<T, tangents> terms = pair[k].terms(d2[k], growth[k]);
      const auto weighted = [&](T term) { return k < count ? incoming[k] * term : 0; };
      values[k] = k < count ? terms.value : 0;
      coeffs[k] = weighted(terms.grad_coeff);
      SHALLOW_UNROLLED(m, tangents) tangent_coeffs[m][k] = weighted(terms.tangent_coeffs[m]);
      scaling += weighted(terms.scaling);
    }

    constexpr bool kOfRows = side == Own::rows;
#pragma unroll 1
    for (int64_t f = 0; (kOfRows ? args.grads.x : args.grads.centers) && f < features; ++f) {
      T sum = coeffs.dot(own.differences(f));
      SHALLOW_UNROLLED(m, tangents) sum += tangent_coeffs[m].dot(tangent(m, f));
      own.add(f, kOfRows ? sum : -sum);
    }
#pragma unroll 1
    for (int64_t n = 0; (kOfRows ? args.derivative : args.grad_weight) && n < outputs; ++n) {
      own.add((kOfRows ? features : lines.weights) + n,
              values.dot(kOfRows ? own.of_centers(features + n) : own.of_rows(features + n)));
    }
    if (!kOfRows && args.grads.sigmas) {
      own.add(lines.sigmas, WidthTangent<T>{{}, extra(kPerSigma)[0]}.template gradient<M>(scaling));
    }
  });
}

template <Own side, class T>
auto kernel_for(int tangents) {
  static_assert(kMostTangents == 4);
  return tangents == 1   ? batch_directional<T, side, 1>
         : tangents == 2 ? batch_directional<T, side, 2>
         : tangents == 3 ? batch_directional<T, side, 3>
                         : batch_directional<T, side, 4>;
}

}  // namespace

template <class T>
void walk_pairs(const Device& device, const RbfLinearDirectional<T>& args, const Nearby& nearby) {
  const RbfBatch<T>& batch = args.batch;
  RowExtras<T> given{};
  given.grad_out = row_major(args.grad_out, batch.pairs.rows, batch.outputs);
  given.item_stride = batch.pairs.rows * batch.outputs;
  const ScratchLines<T> lines(device, batch, nearby, given, args.tangents);
  walk_one_side(device, kernel_for<Own::rows, T>(args.tangents.count), args, lines,
                Results<T>::of_rows(batch, args.grads.x, args.derivative));
  walk_one_side(device, kernel_for<Own::centers, T>(args.tangents.count), args, lines,
                Results<T>::of_centers(batch, args.grads, nullptr, args.grad_weight));
}

SHALLOW_INSTANTIATE_WALK(RbfLinearDirectional);

}  // namespace shallow_ext::cuda
