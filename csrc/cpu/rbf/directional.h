// Higher derivatives in one pass over the pairs. See `RbfDirectional` in kernels.h.
#pragma once

#include "cpu/rbf/tangent_panels.h"
#include "cpu/simd/math.h"

namespace shallow_ext::cpu {
namespace {

// The chain rule for a function of s = |x - c|². Its first derivative along a tangent is 2
// projection, its second along two is 2 overlap, and it has no third. A set of tangents is a bit
// for each.
template <class T, int tangents>
struct PairDerivatives {
  using V = Vec<T>;
  radials::Higher<V> higher;
  const Overlaps<T>& overlaps;
  V projections[tangents];     // (x - c)·(y - d)
  V first_overlaps[tangents];  // those with tangent 0, which differ from centre to centre

  // The derivative along a set of tangents of higher.terms[k].
  template <int set, int k = 0>
  SHALLOW_INLINE V grad_coeff() const {
    if constexpr (set == 0) {
      return higher.terms[k];
    } else {
      return along<set, k + 1>(T(2) * higher.per_unit);
    }
  }

  // That of the activation.
  template <int set>
  SHALLOW_INLINE V value() const {
    return along<set, 0>(splat<T>(1));
  }

 private:
  // The set's first tangent acts alone, or together with one other.
  template <int set, int k>
  SHALLOW_INLINE V along(V factor) const {
    constexpr int first = __builtin_ctz(set), rest = set & (set - 1);
    V sum = projections[first] * factor * grad_coeff<rest, k>();
    for_constants<tangents>([&](auto index) SHALLOW_INLINE_LAMBDA {
      constexpr int other = decltype(index)::value;
      if constexpr (rest >> other & 1) {
        const V overlap = first == 0 ? first_overlaps[other] : splat(overlaps[first][other]);
        sum += overlap * factor * grad_coeff<rest ^ (1 << other), k>();
      }
    });
    return sum;
  }
};

// Turns one thread's tiles of distances and projections into gradient coefficients.
template <class T>
class DirectionalWorker {
 public:
  DirectionalWorker(const RbfDirectional<T>& args, PanelNeeds needs, TangentPanels<T>& panels,
                    const PartialSums<T>& sigma_sums, Tiling tiling)
      : args_(args),
        needs_(needs),
        panels_(panels),
        sigma_sums_(sigma_sums),
        grad_(args.grad, tiling.tile_rows, tiling.tile_columns),
        tile_(2 * args.tangents * tiling.tile_rows, tiling.tile_columns) {}

  void begin_panel(const Part& part, Range centers) const {
    clear<T>(sigma_sums_[part.row_part].at(0, centers.begin), 1, centers.count);
  }

  void take(const Tile& at) const {
    panels_.project(at.columns, tile_);
    if (projections_suffice()) return write_doubled_projections(at.rows, at.centers);
    panels_.measure(at.columns, tile_);
    with_constant<kMostTangents>(args_.tangents, [&](auto tangents) {
      find_coeffs<decltype(tangents)::value>(at.rows, at.centers,
                                             sigma_sums_[at.part.row_part].data);
    });
    if (needs_.point_gradients()) panels_.add_gradients(at.columns, tile_);
  }

  void end_panel(const Part&, Range) const {}

 private:
  using V = Vec<T>;

  // Whether all that is wanted is the squared distances' derivative along one tangent.
  bool projections_suffice() const {
    return args_.pairs.radial == Radial::squared_distance && args_.tangents == 1 &&
           !needs_.point_gradients() && !args_.grads.sigmas;
  }

  void write_doubled_projections(Range rows, Range centers) const {
    const Rows<T> out =
        Rows<T>{args_.derivative, args_.pairs.num_centers}.at(rows.begin, centers.begin);
    for (int64_t i = 0; i < rows.count; ++i) {
      for_spans<T>(centers.count,
                   [&, projections = panels_.layer(tile_, 1)[i]](auto span) SHALLOW_INLINE_LAMBDA {
                     span.store(out[i], T(2) * load(projections + span.at));
                   });
    }
  }

  // What one vector of centres needs of its widths.
  struct WidthTangent {
    Width<V> width;
    V per_sigma;  // 0 where nothing depends on the width
    V growth;     // its tangent, as a share of itself
  };

  SHALLOW_INLINE WidthTangent width_at(Span<T, false> span) const {
    constexpr T kNarrowest = radials::kNarrowest<T>;
    const V sigma = lane_numbers<T>() < T(span.count) ? span.load(args_.pairs.sigmas) : splat<T>(1);
    const auto narrow = (sigma < kNarrowest) & (sigma > -kNarrowest);
    const V per_sigma = !uses_width(args_.pairs.radial) ? V{} : narrow ? V{} : T(1) / sigma;
    return {width_of<Math<T>>(narrow ? splat(kNarrowest) : sigma, 1), per_sigma,
            args_.tangent_sigmas ? span.load(args_.tangent_sigmas) * per_sigma : V{}};
  }

  // Turns the tiles' distances and projections into coefficients. Spare lanes have no `grad`, and
  // get 0.
  template <int tangents>
  SHALLOW_NOINLINE SHALLOW_INTERLEAVE void find_coeffs(Range rows, Range centers,
                                                       T* grad_sigmas) const {
    constexpr int kAll = (1 << tangents) - 1, kRest = kAll - 1;
    const bool centers_vary = args_.tangent_centers;
    const Rows<const T> grad = grad_(rows, centers);
    const Rows<T> out =
        Rows<T>{args_.derivative, args_.pairs.num_centers}.at(rows.begin, centers.begin);
    const Overlaps<T>* overlaps = panels_.overlaps();
    const Rows<T> first_tile = tile_;
    const int64_t next_tile = panels_.layer(tile_, 1).data - first_tile.data;
    for_ranges({0, centers.count}, kLanes<T>, [&](Range lanes) SHALLOW_INLINE_LAMBDA {
      const Span<T, false> span{lanes.begin, lanes.count},
          among_all{centers.begin + lanes.begin, lanes.count};
      const WidthTangent varied = width_at(among_all);
      V shrink{};  // -sigma times the gradient in sigma
      with_radial(args_.pairs.radial, [&](auto radial) SHALLOW_INLINE_LAMBDA {
        for (int64_t i = 0; i < rows.count; ++i) {
          T* place = first_tile[i] + span.at;
          const V d2 = load(place), incoming = span.load(grad[i]);
          const V first = radial.template point<Math<T>>(d2, varied.width).grad_coeff;
          PairDerivatives<T, tangents> pair{
              radial.template higher<Math<T>>(d2, varied.width, first), overlaps[i]};
          // A growing width acts as moving x towards the centre would, and then scales each
          // derivative by a power of its order.
          const V growth = varied.growth;
          V projections[tangents];
          SHALLOW_UNROLL
          for (int m = 0; m < tangents; ++m) {
            pair.projections[m] = projections[m] = load(place + (m + 1) * next_tile);
            if (m == 0) continue;
            const V overlap =
                centers_vary ? load(place + (tangents + m) * next_tile) : splat(overlaps[i][0][m]);
            pair.first_overlaps[m] = overlap - growth * projections[m];
          }
          pair.projections[0] -= growth * d2;
          V grad_coeff = pair.template grad_coeff<kAll>() -
                         growth * T(tangents + 1) * pair.template grad_coeff<kRest>();
          grad_coeff = d2 == T(0) ? V{} : grad_coeff;  // it may be infinite, and x - c is 0
          V value = pair.template value<kAll>();
          if constexpr (tangents > 1)
            value -= growth * T(tangents - 1) * pair.template value<kRest>();
          // Scaling x - c and sigma alike scales the value by a known power, as in Euler's theorem.
          V scaling = T(tangents) * value + grad_coeff * d2;
          store(place, incoming * grad_coeff);
          for_constants<tangents>([&](auto index) SHALLOW_INLINE_LAMBDA {
            constexpr int m = decltype(index)::value;
            V tangent_coeff = pair.template grad_coeff<kAll ^ (1 << m)>();
            if constexpr (m > 0)
              tangent_coeff -= growth * T(tangents) * pair.template grad_coeff<kRest ^ (1 << m)>();
            scaling += tangent_coeff * projections[m];
            store(place + (m + 1) * next_tile, incoming * tangent_coeff);
          });
          shrink += incoming * scaling;
          if (out.data) span.store(out[i], value);
        }
      });
      if (!grad_sigmas) return;
      among_all.add_to(grad_sigmas, varied.per_sigma == T(0) ? V{} : -varied.per_sigma * shrink);
    });
  }

  const RbfDirectional<T>& args_;
  const PanelNeeds needs_;
  TangentPanels<T>& panels_;
  const PartialSums<T>& sigma_sums_;
  const BlockReader<T> grad_;
  const Scratch<T> tile_;
};

template <class T>
void rbf_directional(const RbfDirectional<T>& args, const StoredTensors& stored) {
  const int64_t per_center = args.pairs.features * (1 + args.tangents) + 2;
  const PanelNeeds needs = PanelNeeds::of(args.pairs, stored, args.grads);
  const Partition partition(args.pairs, 2 * per_center + 20, true, needs.grad_x);
  const Tiling tiling = DirectPanel<T>::tiling(per_center, partition);
  const PairSums<T> sums(args.pairs, stored, args.grads, partition, tiling);
  run_workers(partition.threads, partition.count(), [&](TaskQueue& queue) {
    const PanelLoop<T> loop(args.pairs, stored, sums, tiling, 1);
    TangentPanels<T> panels(args, needs, tiling);
    const DirectionalWorker<T> worker(args, needs, panels, sums.sigmas, tiling);
    for (int64_t task; queue.take(task);) loop.run(partition[task], panels, worker);
  });
  sums.combine();
}

}  // namespace
}  // namespace shallow_ext::cpu
