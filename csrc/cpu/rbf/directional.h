// Higher derivatives in one pass over the pairs. See `RbfDirectional` in kernels.h.
#pragma once

#include "common/rbf/directional.h"
#include "cpu/rbf/few_tangents.h"
#include "cpu/rbf/items.h"
#include "cpu/rbf/tangent_panels.h"
#include "cpu/simd/dot.h"
#include "cpu/simd/math.h"

namespace shallow_ext::cpu {
namespace {

// Turns one thread's tiles of distances and projections into gradient coefficients.
template <class T>
class DirectionalWorker {
 public:
  DirectionalWorker(const RbfDirectional<T>& args, PanelNeeds needs, TangentPanels<T>& panels,
                    const LayerSums<T>& sums, Tiling tiling)
      : args_(args),
        needs_(needs),
        panels_(panels),
        sums_(sums),
        grad_(args.grad, tiling.tile_rows, args.outputs ? args.outputs : tiling.tile_columns),
        tile_(2 * args.tangents * tiling.tile_rows, tiling.tile_columns),
        pairs_(args.outputs ? tiling.tile_rows : 0, tiling.tile_columns) {}

  void begin_panel(const Part& part, Range centers) const {
    clear<T>(sums_.sigmas[part.row_part].at(0, centers.begin), 1, centers.count);
  }

  void take(const Tile& at) const {
    panels_.project(at.columns, tile_);
    if (projections_suffice()) return write_doubled_projections(at.rows, at.centers);
    panels_.measure(at.columns, tile_);
    args_.outputs ? through_output_layer(at)
                  : find_coeffs(at, grad_(at.rows, at.centers), derivative(at.rows, at.centers));
    if (needs_.point_gradients()) panels_.add_gradients(at.columns, tile_);
  }

  void end_panel(const Part&, Range) const {}

 private:
  using M = Math<T>;
  using V = Vec<T>;

  Rows<T> derivative(Range rows, Range centers) const {
    return Rows<T>{args_.derivative, args_.pairs.num_centers}.at(rows.begin, centers.begin);
  }

  // Whether all that is wanted is the squared distances' derivative along one tangent.
  bool projections_suffice() const {
    return args_.pairs.radial == Radial::squared_distance && args_.tangents == 1 &&
           !needs_.point_gradients() && !args_.grads.sigmas && !args_.outputs;
  }

  void write_doubled_projections(Range rows, Range centers) const {
    const Rows<T> out = derivative(rows, centers);
    for (int64_t i = 0; i < rows.count; ++i) {
      for_spans<T>(centers.count,
                   [&, projections = panels_.layer(tile_, 1)[i]](auto span) SHALLOW_INLINE_LAMBDA {
                     span.store(out[i], T(2) * load(projections + span.at));
                   });
    }
  }

  // `pairs_` holds the gradient in the activations' derivative, and then that derivative.
  void through_output_layer(const Tile& at) const {
    const int64_t rows = at.rows.count, columns = at.centers.count, outputs = args_.outputs;
    const Rows<const T> grad = grad_(at.rows, {0, outputs}),
                        weight{args_.weight + at.centers.begin, args_.pairs.num_centers};
    multiply<Term::product, T>(by_rows(grad), weight, pairs_, rows, columns, outputs);
    find_coeffs(at, pairs_, pairs_);
    if (const Rows<T> sums = sums_.weights[at.part.row_part].at(0, at.centers.begin); sums.data) {
      multiply<Term::product, T>(by_columns(grad), pairs_, sums, outputs, columns, rows,
                                 at.rows.begin == at.part.rows.begin ? Rows<T>{} : sums);
    }
    if (const Rows<T> sums = sums_.outputs[at.part.center_part].at(at.rows.begin, 0); sums.data) {
      dot<Term::product, T>(pairs_, weight, sums, rows, outputs, columns,
                            at.centers.begin == at.part.centers.begin ? Rows<T>{} : sums);
    }
  }

  void find_coeffs(const Tile& at, Rows<const T> grad, Rows<T> out) const {
    with_constant<kMostTangents>(args_.tangents, [&](auto tangents) {
      find_coeffs<decltype(tangents)::value>(at.rows.count, at.centers, grad, out,
                                             sums_.sigmas[at.part.row_part].data);
    });
  }

  // Turns the tiles' distances and projections into coefficients. Spare lanes have no `grad`, and
  // get 0.
  template <int tangents>
  SHALLOW_NOINLINE SHALLOW_INTERLEAVE void find_coeffs(int64_t rows, Range centers,
                                                       Rows<const T> grad, Rows<T> out,
                                                       T* grad_sigmas) const {
    const bool centers_vary = args_.tangent_centers;
    const Overlaps<T>* overlaps = panels_.overlaps();
    const Rows<T> first_tile = tile_;
    const int64_t next_tile = panels_.layer(tile_, 1).data - first_tile.data;
    for_ranges({0, centers.count}, kLanes<T>, [&](Range lanes) SHALLOW_INLINE_LAMBDA {
      const Span<T, false> span{lanes.begin, lanes.count},
          among_all{centers.begin + lanes.begin, lanes.count};
      const auto varied = WidthTangent<V>::template of<M>(
          args_.pairs.radial,
          lane_numbers<T>() < T(span.count) ? among_all.load(args_.pairs.sigmas) : splat<T>(1),
          args_.tangent_sigmas ? among_all.load(args_.tangent_sigmas) : V{});
      V scaling{};
      with_radial(args_.pairs.radial, [&](auto radial) SHALLOW_INLINE_LAMBDA {
        for (int64_t i = 0; i < rows; ++i) {
          T* place = first_tile[i] + span.at;
          const V d2 = load(place), incoming = span.load(grad[i]);
          DirectionalPair<M, tangents> pair{higher_terms<decltype(radial), M>(d2, varied.width)};
          SHALLOW_UNROLL
          for (int m = 0; m < tangents; ++m) {
            pair.projections[m] = load(place + (m + 1) * next_tile);
            SHALLOW_UNROLL
            for (int n = 0; n < m; ++n) {
              pair.overlaps[n][m] = n == 0 && centers_vary
                                        ? load(place + (tangents + m) * next_tile)
                                        : splat(overlaps[i][n][m]);
            }
          }
          const auto terms = pair.terms(d2, varied.growth);
          store(place, incoming * terms.grad_coeff);
          SHALLOW_UNROLL
          for (int m = 0; m < tangents; ++m) {
            store(place + (m + 1) * next_tile, incoming * terms.tangent_coeffs[m]);
          }
          scaling += incoming * terms.scaling;
          if (out.data) span.store(out[i], terms.value);
        }
      });
      if (grad_sigmas) among_all.add_to(grad_sigmas, varied.template gradient<M>(scaling));
    });
  }

  const RbfDirectional<T>& args_;
  const PanelNeeds needs_;
  TangentPanels<T>& panels_;
  const LayerSums<T>& sums_;
  const BlockReader<T> grad_;
  const Scratch<T> tile_, pairs_;
};

template <class T>
void rbf_directional(const RbfDirectional<T>& args, const StoredTensors& stored) {
  const Pairs<T>& pairs = args.pairs;
  const int64_t per_center = pairs.features * (1 + args.tangents) + 2 + args.outputs;
  T* const layers_derivative = args.outputs ? args.derivative : nullptr;
  const PanelNeeds needs = PanelNeeds::of(pairs, stored, args.grads);
  const Partition partition(pairs, 2 * per_center + 20, true, needs.grad_x || layers_derivative);
  const bool is_few = FewTangents<T>::suits(args);
  const Tiling tiling =
      is_few ? FewTangents<T>::tiling(partition) : DirectPanel<T>::tiling(per_center, partition);
  const PairSums<T> sums(pairs, stored, args.grads, partition, tiling);
  const LayerSums<T> others{
      sums.sigmas,
      {args.grad_weight, args.outputs, pairs.num_centers, partition.row_parts},
      {layers_derivative, pairs.rows, args.outputs, partition.center_parts}};
  run_workers(partition.threads, partition.count(), [&](TaskQueue& queue) {
    const PanelLoop<T> loop(pairs, stored, sums, tiling, 1);
    if (is_few) {
      FewTangents<T> both(args, needs, others, tiling);
      for (int64_t task; queue.take(task);) loop.run(partition[task], both, both);
      return;
    }
    TangentPanels<T> panels(args, needs, tiling);
    const DirectionalWorker<T> worker(args, needs, panels, others, tiling);
    for (int64_t task; queue.take(task);) loop.run(partition[task], panels, worker);
  });
  sums.combine();
  others.weights.combine();
  others.outputs.combine();
}

template <class T>
void directional_item(const RbfLinearDirectional<T>& job) {
  const RbfBatch<T>& one = job.batch;
  const Tangents<T>& tangents = job.tangents;
  RbfDirectional<T> args{one.pairs,
                         {job.grad_out, one.outputs, 1, Storage::native},
                         tangents.count,
                         {},
                         tangents.centers,
                         tangents.sigmas,
                         job.grads,
                         job.derivative,
                         tangents.count * one.pairs.features,
                         one.outputs,
                         one.weight,
                         job.grad_weight};
  for (int m = 0; m < tangents.count; ++m) args.tangent_x[m] = tangents.x + m * one.pairs.features;
  rbf_directional(args, points_of(one.pairs));
}

}  // namespace
}  // namespace shallow_ext::cpu
