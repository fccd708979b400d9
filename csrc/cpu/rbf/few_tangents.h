// An output layer's derivative along one or two tangents of x, in few features: the passes of a
// Laplacian loss. A pair's differences and projections never leave the registers, as they do in
// the tiles of directional.h.
#pragma once

#include "common/rbf/directional.h"
#include "cpu/rbf/direct_panel.h"
#include "cpu/simd/math.h"

namespace shallow_ext::cpu {
namespace {

// It is both the panel and the worker of a PanelLoop. A tile spans the panel.
template <class T>
class FewTangents final : public DirectPanel<T> {
 public:
  static constexpr int kFeatures = 4, kTangents = 2, kOutputs = 4, kRows = 2 * kStripRows;

  static bool suits(const RbfDirectional<T>& args) {
    return args.pairs.features <= kFeatures && args.tangents <= kTangents && args.outputs >= 1 &&
           args.outputs <= kOutputs && !args.tangent_centers && !args.tangent_sigmas;
  }

  static Tiling tiling(const Partition& partition) {
    const int64_t panel = std::min<int64_t>(kSummedRun * kLanes<T>, partition.width());
    return {panel, kRows, panel};
  }

  FewTangents(const RbfDirectional<T>& args, PanelNeeds needs, const LayerSums<T>& sums,
              Tiling tiling)
      : Base(needs, tiling),
        args_(args),
        sums_(sums),
        table_(kWeights + 2 * args.outputs, tiling.panel) {}

  using DirectPanel<T>::begin_panel, DirectPanel<T>::end_panel;

  // Spare lanes weigh nothing.
  void begin_panel(const Part&, Range centers) const {
    clear<T>(table_, kWeights + 2 * args_.outputs, table_.pitch);
    by_lanes<T>({args_.pairs.sigmas + centers.begin, 1}, centers.count, 1, table_.at(kSize, 0));
    for (int64_t j = 0; j < centers.count; j += kLanes<T>) {
      const auto found =
          WidthTangent<V>::template of<M>(args_.pairs.radial, load(table_[kSize] + j), V{});
      store(table_[kSize] + j, found.width.size);
      store(table_[kUncapped] + j, found.width.uncapped_inv_sigma);
      store(table_[kInvSigma] + j, found.width.inv_sigma);
      store(table_[kPerSigma] + j, found.per_sigma);
    }
    copy_padded<T>({args_.weight + centers.begin, args_.pairs.num_centers}, args_.outputs,
                   centers.count, table_.at(kWeights, 0));
  }

  void take(const Tile& at) {
    for (int64_t i = 0; i < at.rows.count; ++i) read_row(at.rows.begin + i, i);
    with_constant<kTangents>(args_.tangents, [&](auto tangents) {
      with_constant<kFeatures>(features_, [&](auto features) {
        take<decltype(features)::value, decltype(tangents)::value>(at.columns.count);
      });
    });
    const Rows<T> out = sums_.outputs[at.part.center_part].at(at.rows.begin, 0);
    const bool is_first = at.centers.begin == at.part.centers.begin;
    for (int64_t i = 0; i < at.rows.count; ++i) {
      for (int64_t f = 0; row_sums_.data && f < features_; ++f) {
        row_sums_[f][i] = sum_lanes<T>(held_[i].grad_x[f]);
      }
      for (int64_t c = 0; out.data && c < args_.outputs; ++c) {
        out[i][c] = (is_first ? 0 : out[i][c]) + sum_lanes<T>(held_[i].out[c]);
      }
    }
  }

  void end_panel(const Part& part, Range centers) const {
    const Rows<T> sigmas = sums_.sigmas[part.row_part].at(0, centers.begin),
                  weights = sums_.weights[part.row_part].at(0, centers.begin);
    for (int64_t j = 0; sigmas.data && j < centers.count; j += kLanes<T>) {
      const WidthTangent<V> width{{}, load(table_[kPerSigma] + j)};
      store_first(sigmas.data + j, width.template gradient<M>(load(table_[kScaling] + j)),
                  std::min<int64_t>(kLanes<T>, centers.count - j));
    }
    for (int64_t c = 0; weights.data && c < args_.outputs; ++c) {
      std::copy_n(table_[kWeights + args_.outputs + c], centers.count, weights[c]);
    }
  }

 private:
  using Base = DirectPanel<T>;
  using M = Math<T>;
  using V = Vec<T>;
  using Base::center_sums_, Base::centers_by_feature_, Base::features_, Base::row_sums_,
      Base::rows_;
  // The weights' sums follow the weights.
  enum { kSize, kUncapped, kInvSigma, kPerSigma, kScaling, kWeights };

  // One row of the tile: its sums, its pairs with a vector of centres, and its own numbers.
  struct Row {
    V grad_x[kFeatures], out[kOutputs];
    V d2, per_unit, terms[kTangents + 1];
    T x[kFeatures], along[kTangents][kFeatures], overlap, grad[kOutputs];
  };

  void read_row(int64_t row, int64_t i) {
    Row& held = held_[i] = Row{};
    for (int64_t f = 0; f < features_; ++f) {
      held.x[f] = rows_.points[i][f];
      for (int m = 0; m < args_.tangents; ++m) {
        held.along[m][f] = args_.tangent_x[m][row * args_.tangent_pitch + f];
      }
      held.overlap += held.along[0][f] * held.along[1][f];
    }
    std::copy_n(static_cast<const T*>(args_.grad.data) + row * args_.outputs, args_.outputs,
                held.grad);
  }

  template <int features, int tangents>
  SHALLOW_NOINLINE void take(int64_t columns) {
    const int64_t outputs = args_.outputs;
    const bool for_x = row_sums_.data, for_out = args_.derivative;
    const bool for_centers = center_sums_.data || args_.grads.sigmas || args_.grad_weight;
    Row *const first = held_, *const last = first + rows_.count;
    for (int64_t j = 0; j < columns; j += kLanes<T>) {
      V centers[features];
      SHALLOW_UNROLL
      for (int f = 0; f < features; ++f) centers[f] = load(centers_by_feature_[f] + j);
      for (Row* row = first; row < last; ++row) {
        V d2 = Isotropic::term(splat(row->x[0]), centers[0]);
        SHALLOW_UNROLL
        for (int f = 1; f < features; ++f) d2 += Isotropic::term(splat(row->x[f]), centers[f]);
        row->d2 = d2;
      }
      find_higher<tangents>(j);

      const Rows<T> weights = table_.at(kWeights, j), weight_sums = weights.at(outputs, 0);
      V center_sums[features] = {}, scaling{}, first_weight_sum{};
      for (Row* row = first; row < last; ++row) {
        DirectionalPair<M, tangents> pair{{row->per_unit}};
        V differences[features];
        SHALLOW_UNROLL
        for (int f = 0; f < features; ++f) differences[f] = row->x[f] - centers[f];
        SHALLOW_UNROLL
        for (int k = 0; k <= tangents; ++k) pair.higher.terms[k] = row->terms[k];
        SHALLOW_UNROLL
        for (int m = 0; m < tangents; ++m) {
          pair.projections[m] = differences[0] * row->along[m][0];
          SHALLOW_UNROLL
          for (int f = 1; f < features; ++f)
            pair.projections[m] += differences[f] * row->along[m][f];
        }
        if constexpr (tangents == 2) pair.overlaps[0][1] = splat(row->overlap);
        const auto terms = pair.template terms<false>(row->d2, V{});

        V incoming = row->grad[0] * load(weights[0]);
        for (int64_t c = 1; c < outputs; ++c) incoming += row->grad[c] * load(weights[c]);
        V slopes[features];
        SHALLOW_UNROLL
        for (int f = 0; f < features; ++f) {
          slopes[f] = terms.grad_coeff * differences[f];
          SHALLOW_UNROLL
          for (int m = 0; m < tangents; ++m)
            slopes[f] += terms.tangent_coeffs[m] * row->along[m][f];
        }
        if (for_x) {
          SHALLOW_UNROLL
          for (int f = 0; f < features; ++f) row->grad_x[f] += incoming * slopes[f];
        }
        for (int64_t c = 0; for_out && c < outputs; ++c)
          row->out[c] += terms.value * load(weights[c]);
        if (!for_centers) continue;
        SHALLOW_UNROLL
        for (int f = 0; f < features; ++f) center_sums[f] += incoming * slopes[f];
        scaling += incoming * terms.scaling;
        first_weight_sum += row->grad[0] * terms.value;
        for (int64_t c = 1; c < outputs; ++c) tile_weight_sums_[c] += row->grad[c] * terms.value;
      }
      if (!for_centers) continue;
      SHALLOW_UNROLL
      for (int f = 0; f < features; ++f) {
        if (center_sums_.data) add_to(center_sums_[f] + j, center_sums[f]);
      }
      add_to(table_[kScaling] + j, scaling);
      add_to(weight_sums[0], first_weight_sum);
      for (int64_t c = 1; c < outputs; ++c)
        add_to(weight_sums[c], tile_weight_sums_[c]), tile_weight_sums_[c] = V{};
    }
  }

  // Apart from `take`, so that it is compiled once for each radial function, whatever the features.
  template <int tangents>
  SHALLOW_NOINLINE SHALLOW_INTERLEAVE void find_higher(int64_t j) {
    const Width<V> width{load(table_[kSize] + j), load(table_[kUncapped] + j),
                         load(table_[kInvSigma] + j), splat<T>(1)};
    Row* const last = held_ + rows_.count;
    with_radial(args_.pairs.radial, [&](auto radial) SHALLOW_INLINE_LAMBDA {
      for (Row* row = held_; row < last; row += 2) {  // two chains for the processor to overlap
        const radials::Higher<V> found[] = {higher_terms<decltype(radial), M>(row[0].d2, width),
                                            higher_terms<decltype(radial), M>(row[1].d2, width)};
        SHALLOW_UNROLL
        for (int i = 0; i < 2; ++i) {
          row[i].per_unit = found[i].per_unit;
          SHALLOW_UNROLL
          for (int k = 0; k <= tangents; ++k) row[i].terms[k] = found[i].terms[k];
        }
      }
    });
  }

  const RbfDirectional<T>& args_;
  const LayerSums<T>& sums_;
  const Scratch<T> table_;
  Row held_[kRows] = {};
  V tile_weight_sums_[kOutputs] = {};  // of the outputs after the first
};

}  // namespace
}  // namespace shallow_ext::cpu
