// The loop over all pairs that every RBF kernel shares: distances, then the kernel's own stage,
// then, in a backward pass, the gradients in x and in the centres.
#pragma once

#include "cpu/rbf/method.h"
#include "cpu/rbf/pairwise_panel.h"
#include "cpu/rbf/product_panel.h"
#include "cpu/rbf/sums.h"
#include "cpu/rbf/tall_panel.h"
#include "cpu/rbf/widths.h"

namespace shallow_ext::cpu {
namespace {

// A few rows of a tile. `tile` holds their squared distances; a backward stage leaves coefficients
// there.
template <class T>
struct Strip {
  const Part& part;
  Range rows, centers;
  Range columns;  // `centers`, counted from the panel's first
  Rows<T> tile;
  PanelWidths<T>& widths;
};

// A kernel's stage hides the hooks that it needs, and has `void operator()(const Strip<T>&)`.
struct StageHooks {
  void begin_panel(Range) {}
  // Where the distances of some rows and centres should go.
  template <class T>
  Rows<T> place(Range, Range, Rows<T> tile) const {
    return tile;
  }
  void end_panel(const Part&, Range) {}
};

template <class T>
class Sweep {
 public:
  const PanelNeeds needs;
  const Partition partition;

  // `outputs` is the width of a fused output layer, or 0.
  Sweep(const Pairs<T>& pairs, const StoredTensors& stored, int64_t outputs, bool backward,
        const PairGradients<T>& grads = {})
      : needs(PanelNeeds::of(pairs, stored, grads)),
        partition(pairs, outputs, backward, needs.grad_x || (outputs && !backward)),
        pairs_(pairs),
        stored_(stored),
        outputs_(outputs),
        grads_(grads),
        // The gradient of a squared distance does not depend on the distance.
        ignores_distances_(backward && pairs.radial == Radial::squared_distance),
        scale_(backward ? coeff_scale_of(pairs) : 1),
        method_(choose_method()),
        tiling_(choose_tiling()),
        kept_coeffs_(method_ == Method::by_features ? pairs.rows : 0, pairs.num_centers) {}

  Tiling tiling() const { return tiling_; }

  // `make_stage()` is called once on each thread.
  template <class MakeStage>
  void run(const MakeStage& make_stage) const {
    if (method_ == Method::direct) {
      run_with<DirectPanel<T>>(make_stage);
    } else if (method_ == Method::tall) {
      run_with<TallPanel<T>>(make_stage);
    } else if (method_ == Method::product) {
      run_with<ProductPanel<T>>(make_stage, origin_->data());
    } else {
      run_with<PairwisePanel<T>>(make_stage);
    }
    if (kept_coeffs_.data) gradients_by_features();
  }

 private:
  using Writer = typename BlockSums<T>::Writer;

  // What one thread works with, beside its panel and its stage.
  struct Workspace {
    BlockReader<T> x, centers;
    Writer grad_x, grad_centers;
    const PartialSums<T>& grad_sigmas;
    PanelWidths<T> widths;
    Scratch<T> tile;
  };

  Method choose_method() {
    if (product_form_pays(pairs_, needs)) {
      if (origin_.emplace(pairs_, stored_).suits()) return Method::product;
    }
    return exact_method(pairs_, needs, partition);
  }

  Tiling choose_tiling() const {
    const int64_t per_center = pairs_.features + outputs_ + 2;
    if (method_ == Method::direct) return DirectPanel<T>::tiling(per_center, partition);
    if (method_ == Method::tall) return TallPanel<T>::tiling(per_center, partition);
    if (method_ == Method::product) return ProductPanel<T>::tiling(partition);
    return PairwisePanel<T>::tiling(partition);
  }

  template <class Panel, class MakeStage, class... Extra>
  void run_with(const MakeStage& make_stage, Extra... extra) const {
    const Tiling tiling = tiling_;
    const bool later =
        kept_coeffs_.data;  // the points' gradients are left to gradients_by_features
    const PairSums<T> sums(pairs_, later ? StoredTensors{} : stored_,
                           later ? PairGradients<T>{nullptr, nullptr, grads_.sigmas} : grads_,
                           partition, tiling);
    run_workers(partition.threads, partition.count(), [&](TaskQueue& queue) {
      Panel panel(needs, tiling, extra...);
      Workspace space{{stored_.x, tiling.tile_rows, pairs_.features},
                      {stored_.centers, tiling.panel, pairs_.features},
                      {sums.x, tiling.tile_rows, pairs_.features},
                      {sums.centers, tiling.panel, pairs_.features},
                      sums.sigmas,
                      {pairs_, tiling, scale_},
                      {tiling.tile_rows, tiling.tile_columns, tiling.packed}};
      auto stage = make_stage();
      for (int64_t task; queue.take(task);) run_part(partition[task], space, panel, stage);
    });
    sums.combine();
  }

  template <class Panel, class Stage>
  void run_part(const Part& part, Workspace& space, Panel& panel, Stage& stage) const {
    const Tiling tiling = tiling_;
    const Range features{0, pairs_.features};
    for_ranges(part.centers, tiling.panel, [&](Range centers) {
      const Rows<T> grad_centers = space.grad_centers.open(part.row_part, centers, features);
      panel.begin_panel(
          {space.centers(centers, features), centers.count, grad_centers, {1 / scale_, false}});
      space.widths.begin_panel(centers);
      stage.begin_panel(centers);
      for_ranges(part.rows, tiling.tile_rows, [&](Range rows) {
        stop_if_interrupted();
        const Rows<T> grad_x = space.grad_x.open(part.center_part, rows, features);
        panel.begin_rows({space.x(rows, features),
                          rows.count,
                          grad_x,
                          {1 / scale_, centers.begin != part.centers.begin}});
        for_ranges({0, centers.count}, tiling.tile_columns, [&](Range columns) {
          const Range these{centers.begin + columns.begin, columns.count};
          const Rows<T> tile = stage.place(rows, these, Rows<T>(space.tile));
          fill_distances(panel, rows, these, columns, tile);
          for_ranges(rows, tiling.strip_rows(), [&](Range strip) {
            stage(Strip<T>{part, strip, these, columns, tile.at(strip.begin - rows.begin, 0),
                           space.widths});
          });
          if (grad_x.data || grad_centers.data) panel.add_gradients(columns, tile);
          if (kept_coeffs_.data) {
            copy_padded<T>(tile, rows.count, these.count, kept_coeffs_.at(rows.begin, these.begin));
          }
        });
        if (grad_x.data) panel.end_rows();
        space.grad_x.close(rows, features);
      });
      if (grad_centers.data) panel.end_panel();
      space.grad_centers.close(centers, features);
      if (grads_.sigmas) space.widths.end_panel(centers, space.grad_sigmas[part.row_part].data);
      stage.end_panel(part, centers);
    });
  }

  template <class Panel>
  void fill_distances(Panel& panel, Range rows, Range centers, Range columns, Rows<T> tile) const {
    if (pairs_.distances) {
      const Rows<const T> known{pairs_.distances, pairs_.num_centers};
      read_block<T>({known.data, known.pitch, 1, Storage::native}, rows, centers, tile);
      panel.note_distances(columns, tile);
    } else if (!ignores_distances_ || method_ == Method::product) {
      panel.measure(columns, tile);
    }
  }

  // Each slice of the gradients has one writer, so no thread needs a copy of them.
  void gradients_by_features() const {
    const Range rows{0, pairs_.rows}, centers{0, pairs_.num_centers};
    const int64_t features = pairs_.features;
    const int64_t slices = round_up(ceil_div(features, 4096 / sizeof(T)), partition.threads);
    const int64_t width = padded<T>(ceil_div(features, slices));
    const Scaled<T> put{1 / scale_, false};
    const BlockSums<T> x_sums(grads_.x, stored_.grad_x, rows.count, features, 1, true);
    const BlockSums<T> center_sums(grads_.centers, stored_.grad_centers, centers.count, features, 1,
                                   true);
    run_workers(partition.threads, ceil_div(features, width), [&](TaskQueue& queue) {
      const BlockReader<T> x(stored_.x, rows.count, width);
      const BlockReader<T> center_points(stored_.centers, centers.count, width);
      const Writer grad_x(x_sums, rows.count, width),
          grad_centers(center_sums, centers.count, width);
      for (int64_t task; queue.take(task);) {
        const Range slice{task * width, std::min(width, features - task * width)};
        both_gradients<T>({x(rows, slice), rows.count, grad_x.open(0, rows, slice), put},
                          {center_points(centers, slice), centers.count,
                           grad_centers.open(0, centers, slice), put},
                          kept_coeffs_, slice.count);
        grad_x.close(rows, slice);
        grad_centers.close(centers, slice);
      }
    });
  }

  const Pairs<T>& pairs_;
  const StoredTensors& stored_;
  const int64_t outputs_;
  const PairGradients<T> grads_;
  const bool ignores_distances_;
  const T scale_;
  std::optional<Origin<T>> origin_;
  const Method method_;
  const Tiling tiling_;
  const Scratch<T> kept_coeffs_;
};

}  // namespace
}  // namespace shallow_ext::cpu
