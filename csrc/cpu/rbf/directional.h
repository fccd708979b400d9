// Higher derivatives in one pass over the pairs. See `RbfDirectional` in kernels.h.
//
// A pair's first gradient in x is grad_coeff (x - c). If x varies by y and c by d, that changes by
//
//   (the change in coefficient) (x - c) + grad_coeff (y - d).
//
// Both terms have the form of a first gradient: one over the points, and one over their tangents.
// So each tangent gets a DirectPanel of its own, and a tile of coefficients to go with it.
#pragma once

#include "cpu/rbf/bends.h"
#include "cpu/rbf/direct_panel.h"
#include "cpu/rbf/sums.h"

namespace shallow_ext::cpu {
namespace {

// The dot products among one row's tangents of x.
template <class T>
using Overlaps = T[kMostTangents][kMostTangents];

// The chain rule for a function of s = |x - c|². Its first derivative along a tangent is 2
// projection, its second along two is 2 overlap, and it has no third. A set of tangents is a bit
// for each.
template <class T, int tangents>
struct PairDerivatives {
  using V = Vec<T>;
  HigherDerivatives<V> higher;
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

// One thread's share of the work. Panel and tile 0 are for the points, and the others for the
// tangents.
template <class T>
class DirectionalWorker {
 public:
  DirectionalWorker(const RbfDirectional<T>& args, const StoredTensors& stored,
                    const PairSums<T>& sums, Tiling tiling)
      : args_(args),
        needs_(PanelNeeds::of(args.pairs, stored, args.grads)),
        sigma_sums_(sums.sigmas),
        tiling_(tiling),
        features_(args.pairs.features),
        x_(stored.x, tiling.tile_rows, features_),
        centers_(stored.centers, tiling.panel, features_),
        grad_(args.grad, tiling.tile_rows, tiling.tile_columns),
        grad_x_(sums.x, tiling.tile_rows, features_),
        grad_centers_(sums.centers, tiling.panel, features_),
        still_(1, features_),
        overlaps_(tiling.tile_rows),
        tiles_(2 * args.tangents * tiling.tile_rows, tiling.tile_columns) {
    for (int i = 0; i <= args.tangents; ++i) panels_[i].emplace(needs_, tiling);
    clear<T>(still_, 1, features_);
  }

  void run(const Part& part) {
    clear<T>(sigma_sums_[part.row_part].at(0, part.centers.begin), 1, part.centers.count);
    for_ranges(part.centers, tiling_.panel, [&](Range centers) {
      const Rows<T> grad = grad_centers_.open(part.row_part, centers, {0, features_});
      for (int i = 0; i <= args_.tangents; ++i) {
        const Rows<const T> points =
            i == 0 ? centers_(centers, {0, features_})
                   : tangent_of(i == 1 ? args_.tangent_centers : nullptr, centers);
        panels_[i]->begin_panel({points, centers.count, grad, {1, i > 0}});
      }
      for_ranges(part.rows, tiling_.tile_rows, [&](Range rows) { run_rows(part, rows, centers); });
      for (int i = 0; grad.data && i <= args_.tangents; ++i) panels_[i]->end_panel();
      grad_centers_.close(centers, {0, features_});
    });
  }

 private:
  using V = Vec<T>;

  Rows<const T> tangent_of(const T* given, Range range) const {
    return given ? Rows<const T>{given + range.begin * features_, features_}
                 : Rows<const T>{still_.data, 0};
  }

  Rows<T> tile(int index) const { return tiles_.at(index * tiling_.tile_rows, 0); }

  void run_rows(const Part& part, Range rows, Range centers) {
    stop_if_interrupted();
    const Rows<T> grad = grad_x_.open(part.center_part, rows, {0, features_});
    for (int i = 0; i <= args_.tangents; ++i) {
      const Rows<const T> points =
          i == 0 ? x_(rows, {0, features_}) : tangent_of(args_.tangent_x[i - 1], rows);
      panels_[i]->begin_rows(
          {points, rows.count, grad, {1, i > 0 || centers.begin != part.centers.begin}});
    }
    find_overlaps(rows);
    for_ranges({0, centers.count}, tiling_.tile_columns, [&](Range columns) {
      const Range these{centers.begin + columns.begin, columns.count};
      find_projections(columns);
      if (projections_suffice()) return write_doubled_projections(rows, these);
      panels_[0]->measure(columns, tile(0));
      with_constant<kMostTangents>(args_.tangents, [&](auto tangents) {
        find_coeffs<decltype(tangents)::value>(rows, these, sigma_sums_[part.row_part].data);
      });
      for (int i = 0; needs_.point_gradients() && i <= args_.tangents; ++i) {
        panels_[i]->add_gradients(columns, tile(i));
      }
    });
    for (int i = 0; grad.data && i <= args_.tangents; ++i) panels_[i]->end_rows();
    grad_x_.close(rows, {0, features_});
  }

  // Where the centres vary, the last tiles get the overlaps of the first tangent with the others.
  void find_projections(Range columns) const {
    const DirectPanel<T>&points = *panels_[0], &first = *panels_[1];
    args_.tangent_centers ? points.template project<true>(first, columns, tile(1))
                          : points.template project<false>(first, columns, tile(1));
    for (int i = 2; i <= args_.tangents; ++i) {
      points.template project<false>(*panels_[i], columns, tile(i));
      if (args_.tangent_centers)
        first.template project<false>(*panels_[i], columns, tile(args_.tangents + i - 1));
    }
  }

  // Whether all that is wanted is the squared distances' derivative along one tangent.
  bool projections_suffice() const {
    return args_.pairs.radial == Radial::squared_distance && args_.tangents == 1 &&
           !needs_.point_gradients() && !args_.grads.sigmas;
  }

  void write_doubled_projections(Range rows, Range centers) const {
    const Rows<T> out =
        Rows<T>{args_.derivative, args_.pairs.num_centers}.at(rows.begin, centers.begin);
    for (int64_t i = 0; i < rows.count; ++i) {
      for_spans<T>(centers.count, [&, projections = tile(1)[i]](auto span) SHALLOW_INLINE_LAMBDA {
        span.store(out[i], T(2) * load(projections + span.at));
      });
    }
  }

  void find_overlaps(Range rows) const {
    for (int second = 1; second < args_.tangents; ++second) {
      for (int first = 0; first < second; ++first) {
        const Rows<const T> a = tangent_of(args_.tangent_x[first], rows),
                            b = tangent_of(args_.tangent_x[second], rows);
        for (int64_t i = 0; i < rows.count; ++i) {
          overlaps_[i][first][second] = T(std::inner_product(a[i], a[i] + features_, b[i], 0.0));
        }
      }
    }
  }

  // What one vector of centres needs of its widths.
  struct WidthTangent {
    Width<V> width;
    V per_sigma;  // 0 where nothing depends on the width
    V growth;     // its tangent, as a share of itself
  };

  SHALLOW_INLINE WidthTangent width_at(Span<T, false> span) const {
    constexpr T kNarrowest = RadialFormulas<Math<T>>::kNarrowest;
    const V sigma = lane_numbers<T>() < T(span.count) ? span.load(args_.pairs.sigmas) : splat<T>(1);
    const auto narrow = (sigma < kNarrowest) & (sigma > -kNarrowest);
    const V per_sigma = !uses_width(args_.pairs.radial) ? V{} : narrow ? V{} : T(1) / sigma;
    return {RadialFormulas<Math<T>>::width(narrow ? splat(kNarrowest) : sigma, 1), per_sigma,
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
    const Overlaps<T>* overlaps = overlaps_;
    const Rows<T> first_tile = tile(0);
    const int64_t next_tile = tile(1).data - first_tile.data;
    for_ranges({0, centers.count}, kLanes<T>, [&](Range lanes) SHALLOW_INLINE_LAMBDA {
      const Span<T, false> span{lanes.begin, lanes.count},
          among_all{centers.begin + lanes.begin, lanes.count};
      const WidthTangent varied = width_at(among_all);
      V shrink{};  // -sigma times the gradient in sigma
      with_radial(args_.pairs.radial, [&](auto radial) SHALLOW_INLINE_LAMBDA {
        for (int64_t i = 0; i < rows.count; ++i) {
          T* place = first_tile[i] + span.at;
          const V d2 = load(place), incoming = span.load(grad[i]);
          PairDerivatives<T, tangents> pair{higher_at<decltype(radial)::value, T>(d2, varied.width),
                                            overlaps[i]};
          // A growing width acts as a tangent of x towards the centre would, and then scales each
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
  const PartialSums<T>& sigma_sums_;
  const Tiling tiling_;
  const int64_t features_;
  const BlockReader<T> x_, centers_, grad_;
  const typename BlockSums<T>::Writer grad_x_, grad_centers_;
  const Scratch<T> still_;  // a row of zeros, for the points that have no tangent
  const Buffer<Overlaps<T>> overlaps_;
  const Scratch<T> tiles_;
  std::optional<DirectPanel<T>> panels_[1 + kMostTangents];
};

template <class T>
void rbf_directional(const RbfDirectional<T>& args, const StoredTensors& stored) {
  const int64_t per_center = args.pairs.features * (1 + args.tangents) + 2;
  const Partition partition(args.pairs, 2 * per_center + 20, true,
                            PanelNeeds::of(args.pairs, stored, args.grads).grad_x);
  const Tiling tiling = DirectPanel<T>::tiling(per_center, partition);
  const PairSums<T> sums(args.pairs, stored, args.grads, partition, tiling);
  run_workers(partition.threads, partition.count(), [&](TaskQueue& queue) {
    DirectionalWorker<T> worker(args, stored, sums, tiling);
    for (int64_t task; queue.take(task);) worker.run(partition[task]);
  });
  sums.combine();
}

}  // namespace
}  // namespace shallow_ext::cpu
