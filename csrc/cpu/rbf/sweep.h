// The loop over all pairs that every RBF kernel shares: distances, then the kernel's own stage,
// then, in a backward pass, the gradients in x and in the centres.
#pragma once

#include "cpu/rbf/method.h"
#include "cpu/rbf/pairwise_panel.h"
#include "cpu/rbf/product_panel.h"
#include "cpu/rbf/tall_panel.h"
#include "cpu/rbf/widths.h"

namespace shallow_ext::cpu {
namespace {

// A few rows of a tile. `tile` holds their squared distances; a backward stage leaves pulls there.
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
  const Partition partition;

  // `outputs` is the width of a fused output layer, or 0.
  Sweep(const Pairs<T>& pairs, const StoredPoints& points, int64_t outputs, bool backward,
        const PairGradients<T>& grads = {})
      : partition(pairs, outputs, backward, grads.x || (outputs && !backward)),
        pairs_(pairs),
        points_(points),
        outputs_(outputs),
        wanted_(grads),
        needs_{pairs.features, !pairs.distances, grads.x != nullptr, grads.positions != nullptr},
        // The gradient of a squared distance does not depend on the distance.
        ignores_distances_(backward && pairs.radial == Radial::squared_distance),
        scale_(backward ? pull_scale_of(pairs) : 1),
        method_(choose_method()),
        kept_pulls_(method_ == Method::by_features ? pairs.rows : 0, pairs.centers),
        sums_(pairs, kept_pulls_.data ? PairGradients<T>{nullptr, nullptr, grads.sigmas} : grads,
              partition) {}

  // `make_stage(tiling)` is called once on each thread.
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
    if (kept_pulls_.data) pull_by_features();
    sums_.combine();
  }

 private:
  // What one thread works with, beside its panel and its stage.
  struct Workspace {
    Tiling tiling;
    BlockReader<T> x, positions;
    PanelWidths<T> widths;
    Scratch<T> tile;
  };

  Method choose_method() {
    if (product_form_pays(pairs_, needs_)) {
      if (origin_.emplace(pairs_, points_).suits()) return Method::product;
    }
    return exact_method(pairs_, needs_, partition);
  }

  template <class Panel, class MakeStage, class... Extra>
  void run_with(const MakeStage& make_stage, Extra... extra) const {
    const Tiling tiling = Panel::tiling(pairs_.features + outputs_ + 2, partition);
    run_workers(partition.threads, partition.count(), [&](TaskQueue& queue) {
      Panel panel(needs_, tiling, extra...);
      Workspace space{tiling,
                      {points_.x, tiling.tile_rows, pairs_.features},
                      {points_.positions, tiling.panel, pairs_.features},
                      {pairs_, tiling, scale_},
                      {tiling.tile_rows, tiling.tile_columns, tiling.packed}};
      auto stage = make_stage(tiling);
      for (int64_t task; queue.take(task);) run_part(partition[task], space, panel, stage);
    });
  }

  template <class Panel, class Stage>
  void run_part(const Part& part, Workspace& space, Panel& panel, Stage& stage) const {
    const Tiling tiling = space.tiling;
    const Range features{0, pairs_.features};
    const Rows<T> grad_x = sums_.x[part.center_part];
    const Rows<T> grad_positions = sums_.positions[part.row_part];
    for_ranges(part.centers, tiling.panel, [&](Range centers) {
      panel.begin_panel({space.positions(centers, features),
                         centers.count,
                         grad_positions.at(centers.begin, 0),
                         {1 / scale_, false}});
      space.widths.begin_panel(centers);
      stage.begin_panel(centers);
      for_ranges(part.rows, tiling.tile_rows, [&](Range rows) {
        panel.begin_rows({space.x(rows, features),
                          rows.count,
                          grad_x.at(rows.begin, 0),
                          {1 / scale_, centers.begin != part.centers.begin}});
        for_ranges({0, centers.count}, tiling.tile_columns, [&](Range columns) {
          const Range these{centers.begin + columns.begin, columns.count};
          const Rows<T> tile = stage.place(rows, these, Rows<T>(space.tile));
          fill_distances(panel, rows, these, columns, tile);
          for_ranges(rows, tiling.strip_rows(), [&](Range strip) {
            stage(Strip<T>{part, strip, these, columns, tile.at(strip.begin - rows.begin, 0),
                           space.widths});
          });
          if (grad_x.data || grad_positions.data) panel.pull(columns, tile);
          if (kept_pulls_.data) {
            copy_padded<T>(tile, rows.count, these.count, kept_pulls_.at(rows.begin, these.begin));
          }
        });
        if (grad_x.data) panel.end_rows();
      });
      if (grad_positions.data) panel.end_panel();
      if (wanted_.sigmas) space.widths.end_panel(centers, sums_.sigmas[part.row_part].data);
      stage.end_panel(part, centers);
    });
  }

  template <class Panel>
  void fill_distances(Panel& panel, Range rows, Range centers, Range columns, Rows<T> tile) const {
    if (pairs_.distances) {
      const Rows<const T> known{pairs_.distances, pairs_.centers};
      read_block<T>({known.data, known.pitch, 1, Storage::native}, rows, centers, tile);
      panel.note_distances(columns, tile);
    } else if (!ignores_distances_ || method_ == Method::product) {
      panel.measure(columns, tile);
    }
  }

  // Each slice of the gradients has one writer, so no thread needs a copy of them.
  void pull_by_features() const {
    const Range rows{0, pairs_.rows}, centers{0, pairs_.centers};
    const int64_t features = pairs_.features;
    const int64_t slices = round_up(ceil_div(features, 4096 / sizeof(T)), partition.threads);
    const int64_t width = padded<T>(ceil_div(features, slices));
    const Scaled<T> put{1 / scale_, false};
    const Rows<T> grad_x{wanted_.x, features}, grad_positions{wanted_.positions, features};
    run_workers(partition.threads, ceil_div(features, width), [&](TaskQueue& queue) {
      const BlockReader<T> x(points_.x, rows.count, width);
      const BlockReader<T> positions(points_.positions, centers.count, width);
      for (int64_t task; queue.take(task);) {
        const Range slice{task * width, std::min(width, features - task * width)};
        pull_both<T>(
            {x(rows, slice), rows.count, grad_x.at(0, slice.begin), put},
            {positions(centers, slice), centers.count, grad_positions.at(0, slice.begin), put},
            kept_pulls_, slice.count);
      }
    });
  }

  const Pairs<T>& pairs_;
  const StoredPoints& points_;
  const int64_t outputs_;
  const PairGradients<T> wanted_;
  const PanelNeeds needs_;
  const bool ignores_distances_;
  const T scale_;
  std::optional<Origin<T>> origin_;
  const Method method_;
  const Scratch<T> kept_pulls_;
  const PairSums<T> sums_;
};

}  // namespace
}  // namespace shallow_ext::cpu
