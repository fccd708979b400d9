// The gradients of `rbf` and `rbf_linear` for up to kMmaFeatures features: one pass with the
// centres as the own side, and one with the rows if x needs a gradient. Each finds the distances
// again, which costs less than passing coefficients through memory.
#include "cuda/rbf/fused_mma/gradients.cuh"

namespace shallow_ext::cuda {
namespace {

// For `rbf`, the gradient of each pair is given.
struct GivenGradient {
  static constexpr bool kLinear = false;
  StoredMatrix<float> grad_out;
};

// For `rbf_linear`, it is grad_out times the weights.
struct LinearGradient {
  static constexpr bool kLinear = true;
  Sink<float> grad_weights;
};

class OwnOutputs {
 public:
  template <int kFeatures>
  __device__ __forceinline__ OwnOutputs(const Side<kFeatures>& side,
                                        const OwnPoints<kFeatures>& own)
      : tiles_(side.output_tiles()) {
    SHALLOW_UNROLLED(tile, kMostOutputTiles) {
      if (tile >= tiles_) break;
      const OutputTile& outputs = side.outputs[own.panel_index() * tiles_ + tile];
      SHALLOW_FOUR(word) {
        const Words* row = outputs.rows[row_of_point(own.place() + word % 2)];
        splits_[tile].high[word] = row[word / 2][lane_column()];
        splits_[tile].low[word] = row[2 + word / 2][lane_column()];
      }
    }
  }

  __device__ __forceinline__ Square<float> times(const OutputTile* others) const {
    SplitProduct products[4];
    SHALLOW_UNROLLED(tile, kMostOutputTiles) {
      if (tile > 0 && tile >= tiles_) break;
      SHALLOW_FOUR(n) {
        const Words* row = others[tile].rows[8 * n + lane_index() % 8];
        products[n].add_tf32(splits_[tile], load_split<false>(row + lane_index() / 8));
      }
    }
    Square<float> square;
    SHALLOW_SQUARE(n, e) pair_at(square, n, e) = products[n][e];
    return square;
  }

 private:
  const int tiles_;
  Split<4> splits_[kMostOutputTiles] = {};
};

template <int kFeatures, class Source>
constexpr BlockShape kShape = Source::kLinear ? BlockShape{4, kFeatures <= 32 ? 3 : 2}
                                              : BlockShape{8, kFeatures <= 32 ? 2 : 1};

struct OwnGradients {
  Sink<float> points, sigmas;
  Sigmas<float> given_sigmas;
  const float* coeff_scale;
};

template <int kFeatures, Own side, class Source>
__global__ void __launch_bounds__(kShape<kFeatures, Source>.warps* kWarp,
                                  kShape<kFeatures, Source>.resident)
    fused_mma_backward(Pass<kFeatures> pass, Source source, OwnGradients grads) {
  if (!ptx::has_tf32()) return;
  const OwnPoints<kFeatures> own(pass);
  const OwnOutputs own_outputs(pass.own, own);
  const float scale = *grads.coeff_scale;

  GradientSums<kFeatures> gradient_sums;
  OutputSums weight_sums;
  float width_sums[2] = {};

  const auto visit = [&](const OtherPanel<kFeatures>& panel) {
    Square<float> grad_coeffs;  // the incoming gradient, until it is multiplied by the coefficients
    if constexpr (!Source::kLinear) {
      grad_coeffs = source.grad_out.load(
          [&](const auto& stored) { return load_pairs<side>(stored, own.first, panel.first); });
    }
    unsigned close;
    Square<float> square = own.distances(panel, close);
    if constexpr (Source::kLinear) grad_coeffs = own_outputs.times(panel.outputs);
    float d_sigma[2] = {};
    differentiate_square(
        pass.radial, square, grad_coeffs,
        [&](int r, int k) {
          return side == Own::centers ? own.width(r / 2, scale)
                                      : panel.notes(r % 2).widths.get(k, scale);
        },
        [&](int r, int, float grad, float slope) { d_sigma[r / 2] += grad * slope; });
    if constexpr (side == Own::centers) {
      SHALLOW_UNROLLED(i, 2) width_sums[i] += d_sigma[i];
      if constexpr (Source::kLinear) {
        if (source.grad_weights.wanted()) {
          weight_sums.add(square, panel.outputs, pass.others.output_tiles());
        }
      }
    }
    if (grads.points.wanted()) gradient_sums.add(pass, own.first, panel, grad_coeffs, close);
  };

  const auto drain = [&](Write again) {
    if (grads.points.wanted())
      gradient_sums.drain(own, grads.points, pass.part(), 1 / scale, again);
    if constexpr (side == Own::centers) {
      if constexpr (Source::kLinear) {
        if (source.grad_weights.wanted()) {
          weight_sums.drain(source.grad_weights, pass.part(), own.first, again);
        }
      }
      SHALLOW_UNROLLED(i, 2) {
        const float total = signed_width_gradient(lane_sum<4>(width_sums[i]),
                                                  sigma_of(grads.given_sigmas, own.first + i));
        if (grads.sigmas.wanted()) {
          grads.sigmas.put_one(pass.part(), own.first + i, lane_column(), total, again);
        }
        width_sums[i] = 0;
      }
    }
  };
  for_panels<Source::kLinear>(pass, visit, drain);
}

// Overloads, since nvcc 12.0 compiles the discarded branch of an `if constexpr` in a generic
// lambda.
void sum_weights_into(Sink<float>, GivenGradient&) {}
void sum_weights_into(Sink<float> sink, LinearGradient& source) { source.grad_weights = sink; }

// The outputs and `grad_weights` are absent for `rbf`.
template <class Source>
void pass_both_sides(const Device& device, const Pairs<float>& pairs, Source source,
                     const PairGradients<float>& grads, Write write = Write::replace,
                     Matrix<const float> grad_out = {}, Matrix<const float> weights = {},
                     Matrix<float> grad_weights = {}) {
  with_padded_features(pairs, [&](auto size) {
    constexpr int kFeatures = decltype(size)::value;
    constexpr BlockShape shape = kShape<kFeatures, Source>;
    using Shared = PassShared<kFeatures, Source::kLinear>;
    const Panels<kFeatures> panels(device, pairs, grad_out, weights);
    const Pass<kFeatures> rows(device, panels.x, panels.centers, pairs.radial, shape);
    const Pass<kFeatures> centers(device, panels.centers, panels.x, pairs.radial, shape);
    const PairSums<float> sums(device, pairs, grads, rows.parts(), centers.parts(), write, write);
    const PartialSums<float> weight_sums(device, grad_weights, centers.parts());
    sum_weights_into(weight_sums.sink(), source);
    if (grads.centers || grads.sigmas || grad_weights.data) {
      launch<Shared>(device, centers.grid(), fused_mma_backward<kFeatures, Own::centers, Source>,
                     centers, source,
                     OwnGradients{sums.centers.sink(), sums.sigmas.sink(), sigmas_of(pairs),
                                  panels.coeff_scale});
    }
    if (grads.x) {
      launch<Shared>(device, rows.grid(), fused_mma_backward<kFeatures, Own::rows, Source>, rows,
                     source, OwnGradients{sums.x.sink(), {}, {}, panels.coeff_scale});
    }
    finish<float>(device, {&sums.x, &sums.centers, &sums.sigmas, &weight_sums});
  });
}

}  // namespace

void run_fused_mma(const Device& device, const RbfBackward<float>& args) {
  pass_both_sides(device, args.pairs, GivenGradient{StoredMatrix<float>::of(args)}, args.grads);
}

// Gradients are linear in grad_out, so each group of outputs adds its own.
void run_fused_mma(const Device& device, const RbfLinearBackward<float>& args) {
  const Pairs<float>& pairs = args.pairs;
  for_pieces(args.outputs, kMmaOutputs, [&](Range outputs) {
    pass_both_sides(device, pairs, LinearGradient{}, args.grads, add_if(outputs.begin > 0),
                    by_row(args, args.grad_out).columns_in(outputs),
                    by_center(args, args.weight).columns_in(outputs),
                    by_center(args, args.grad_weight).columns_in(outputs));
  });
}

}  // namespace shallow_ext::cuda
