// Distances and their gradients from plain differences, with one centre per lane.
// Exact wherever the data lie, and the quickest way for narrow inputs.
#pragma once

#include "cpu/rbf/panel.h"
#include "cpu/simd/multiply.h"

namespace shallow_ext::cpu {
namespace {

// For one feature and `rows` rows: row_sums[i] += Σ_j grad_coeff (x - c), center_sums[j] += Σ_i the
// same.
template <int rows, bool for_x, bool for_centers, class T>
SHALLOW_INLINE void feature_gradients(const T* x, int64_t x_pitch, const T* centers,
                                      Rows<const T> grad_coeffs, int64_t columns, T* row_sums,
                                      T* center_sums) {
  Vec<T> sums[rows], xs[rows];
  SHALLOW_UNROLL
  for (int i = 0; i < rows; ++i) sums[i] = Vec<T>{}, xs[i] = splat(x[i * x_pitch]);
  for (int64_t j = 0; j < columns; j += kLanes<T>) {
    const Vec<T> center = load(centers + j);
    Vec<T> halves[2] = {};  // two chains hide the latency of the additions
    SHALLOW_UNROLL
    for (int i = 0; i < rows; ++i) {
      const Vec<T> grad_coeff = in_register(load(grad_coeffs[i] + j));
      const Vec<T> difference = xs[i] - center;
      if constexpr (for_x) sums[i] += grad_coeff * difference;
      if constexpr (for_centers) halves[kRegisters == 32 ? i % 2 : 0] += grad_coeff * difference;
    }
    if constexpr (for_centers)
      add_to(center_sums + j, kRegisters == 32 ? halves[0] + halves[1] : halves[0]);
  }
  if constexpr (for_x) add_sums<T, rows>(sums, row_sums);
}

// Rows of points, and centres with one row per feature.
template <class T>
struct PanelPoints {
  Rows<const T> x, centers;

  PanelPoints at(int64_t row, int64_t column) const {
    return {x.at(row, 0), centers.at(0, column)};
  }
};

// out[i][j] = (x[i] - c[j]) · (y[i] - d[j]), where y and d are the points of `tangents`.
template <int rows, int vectors, bool centers_vary, class T>
SHALLOW_INLINE void project_tile(PanelPoints<T> points, PanelPoints<T> tangents, int64_t features,
                                 Rows<T> out) {
  Vec<T> sums[rows][vectors] = {};
  for (int64_t d = 0; d < features; ++d) {
    SHALLOW_UNROLL
    for (int i = 0; i < rows; ++i) {
      const Vec<T> x = splat(points.x[i][d]), y = splat(tangents.x[i][d]);
      SHALLOW_UNROLL
      for (int v = 0; v < vectors; ++v) {
        const Vec<T> tangent = centers_vary ? y - load(tangents.centers[d] + v * kLanes<T>) : y;
        sums[i][v] += (x - load(points.centers[d] + v * kLanes<T>)) * tangent;
      }
    }
  }
  SHALLOW_UNROLL
  for (int i = 0; i < rows * vectors; ++i) {
    store(out[i / vectors] + i % vectors * kLanes<T>, sums[i / vectors][i % vectors]);
  }
}

// Gives each of `count` rows a lane. Spare lanes repeat the last, so they are finite wherever it
// is.
template <class T>
void by_lanes(Rows<const T> from, int64_t count, int64_t columns, Rows<T> to) {
  transpose<T>(from, count, columns, to);
  for (int64_t d = 0, rest = count % kLanes<T>; rest && d < columns; ++d) {
    store_first(to[d] + count, splat(from[count - 1][d]), kLanes<T> - rest);
  }
}

template <class T>
class DirectPanel : public Panel<T> {
 public:
  static Tiling tiling(int64_t per_center, const Partition& partition) {
    const int64_t fitting = std::max<int64_t>(128 * 1024 / sizeof(T) / per_center / 64, 1) * 64;
    const int64_t panel = std::min(fitting, partition.width());
    const int64_t columns = std::min<int64_t>(panel, 1024 / sizeof(T));
    // With few centres, a tile is tall instead.
    const int64_t strips =
        std::clamp<int64_t>(1024 / sizeof(T) / (padded<T>(columns) + per_center), 1, 8);
    return {panel, std::min(strips * kStripRows, partition.height()), columns};
  }

  DirectPanel(PanelNeeds needs, Tiling tiling)
      : features_(needs.features),
        centers_by_feature_(features_, tiling.panel),
        center_sums_(needs.grad_centers ? features_ : 0, tiling.panel),
        row_sums_(needs.grad_x ? features_ : 0, tiling.tile_rows + kLanes<T>) {}

  void begin_panel(const Block<T>& centers) override {
    centers_ = centers;
    by_lanes<T>(centers.points, centers.count, features_, centers_by_feature_);
    clear<T>(center_sums_, features_, center_sums_.pitch);
  }

  void begin_rows(const Block<T>& rows) override {
    rows_ = rows;
    clear<T>(row_sums_, features_, row_sums_.pitch);
  }

  void measure(Range columns, Rows<T> tile) override {
    multiply<Term::squared_difference, T>(
        by_rows(rows_.points), centers_by_feature_.at(0, columns.begin), tile, rows_.count,
        writable_columns(tile, columns.count), features_);
  }

  // Half the rate at which the squared distances change, if the points vary as `tangents` says.
  template <bool centers_vary>
  SHALLOW_NOINLINE void project(const DirectPanel& tangents, Range columns, Rows<T> tile) const {
    const PanelPoints<T> from{rows_.points, centers_by_feature_},
        by{tangents.rows_.points, tangents.centers_by_feature_};
    for_tiles<kRegisters == 32 ? 4 : 3, kTileVectors>(
        rows_.count, ceil_div(columns.count, kLanes<T>),
        [&](int64_t row, int64_t vector, auto height, auto width) SHALLOW_INLINE_LAMBDA {
          const int64_t at = vector * kLanes<T>;
          project_tile<decltype(height)::value, decltype(width)::value, centers_vary, T>(
              from.at(row, columns.begin + at), by.at(row, columns.begin + at), features_,
              tile.at(row, at));
        });
  }

  void add_gradients(Range columns, Rows<T> grad_coeffs) override {
    if (row_sums_.data && center_sums_.data) return add_gradients<true, true>(columns, grad_coeffs);
    row_sums_.data ? add_gradients<true, false>(columns, grad_coeffs)
                   : add_gradients<false, true>(columns, grad_coeffs);
  }

  void end_rows() override {
    transpose<T>(row_sums_, features_, rows_.count, rows_.grad, rows_.put);
  }

  void end_panel() override {
    transpose<T>(center_sums_, features_, centers_.count, centers_.grad,
                 Scaled<T>{-centers_.put.factor, centers_.put.add});
  }

 protected:
  template <bool for_x, bool for_centers>
  SHALLOW_NOINLINE void add_gradients(Range columns, Rows<T> grad_coeffs) {
    const Rows<const T> x = rows_.points;
    for_row_groups<kGroupRows, 4, 1>(rows_.count, [&](int64_t row, int64_t groups,
                                                      auto height) SHALLOW_INLINE_LAMBDA {
      for (; groups > 0; --groups, row += height) {
        for (int64_t d = 0; d < features_; ++d) {
          feature_gradients<decltype(height)::value, for_x, for_centers, T>(
              x[row] + d, x.pitch, centers_by_feature_[d] + columns.begin, grad_coeffs.at(row, 0),
              columns.count, row_sums_.at(d, row).data, center_sums_.at(d, columns.begin).data);
        }
      }
    });
  }

  const int64_t features_;
  Scratch<T> centers_by_feature_, center_sums_, row_sums_;  // each has one row per feature
  Block<T> rows_{}, centers_{};
};

}  // namespace
}  // namespace shallow_ext::cpu
