// Differences with one row per lane, for narrow inputs whose centres are too few to fill the lanes.
// Distances are symmetric, so this is DirectPanel with the rows and the centres swapped.
#pragma once

#include "cpu/rbf/direct_panel.h"

namespace shallow_ext::cpu {
namespace {

// A part must hold all the centres.
template <class T>
class TallPanel final : public Panel<T> {
 public:
  static Tiling tiling(int64_t per_center, const Partition& partition) {
    const int64_t centers = partition.width();
    const int64_t fitting = 16 * 1024 / sizeof(T) / (per_center + centers) / 64;
    const int64_t rows = std::clamp<int64_t>(fitting, 1, 8) * 64;
    return {centers, std::min(rows, partition.height()), centers, true};
  }

  TallPanel(PanelNeeds needs, Tiling tiling)
      : swapped_({needs.features, needs.distances, needs.grad_centers, needs.grad_x},
                 {tiling.tile_rows, tiling.panel, tiling.tile_rows}),
        by_center_(tiling.panel, tiling.tile_rows) {}

  void begin_panel(const Block<T>& centers) override { swapped_.begin_rows(centers); }

  void begin_rows(const Block<T>& rows) override {
    rows_ = rows.count;
    swapped_.begin_panel(rows);
  }

  void measure(Range columns, Rows<T> tile) override {
    swapped_.measure({0, rows_}, by_center_);
    transpose<T>(by_center_, columns.count, rows_, tile);
  }

  void add_gradients(Range columns, Rows<T> grad_coeffs) override {
    for (int64_t j = 0; j < columns.count; ++j) {
      store(by_center_[j] + padded<T>(rows_) - kLanes<T>, Vec<T>{});
    }
    transpose<T>(grad_coeffs, rows_, columns.count, by_center_);
    swapped_.add_gradients({0, rows_}, by_center_);
  }

  void end_rows() override { swapped_.end_panel(); }
  void end_panel() override { swapped_.end_rows(); }

 private:
  DirectPanel<T> swapped_;
  Scratch<T> by_center_;
  int64_t rows_ = 0;
};

}  // namespace
}  // namespace shallow_ext::cpu
