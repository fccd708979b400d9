// How a rows × centres job is cut up: among threads into parts, and within a part into tiles.
#pragma once

#include "common/rbf/metrics.h"
#include "common/rbf/reductions.h"
#include "cpu/kernels.h"
#include "cpu/simd/transpose.h"

namespace shallow_ext::cpu {
namespace {

// Rows that go through the radial function together.
constexpr int kStripRows = 12;
// Rows whose sums over centres are held in registers together.
constexpr int kGroupRows = kRegisters == 32 ? 12 : 6;

struct Part {
  int64_t row_part, center_part;
  Range rows, centers;
};

// A grid of parts. It depends only on the sizes and the thread count, so sums keep their order.
class Partition {
 public:
  int64_t threads, row_parts = 1, center_parts = 1;

  template <class T>
  Partition(const Pairs<T>& pairs, int64_t outputs, bool sums_over_rows, bool sums_over_centers)
      : rows_(pairs.rows), centers_(pairs.num_centers) {
    const double per_vector = 10 + pairs.features + outputs;
    threads = threads_for(per_vector * (rows_ + 4) * (centers_ + 4) / kLanes<T>);
    // Each part prepares its own centres and sums for its own rows, so square parts are cheapest.
    // The gradient of a wide centre is also written and added up once for each.
    const double per_center = sums_over_rows && pairs.features + outputs >= 48 ? 48 : 16;
    double least = kLargest<double>;
    for (int64_t down = threads; down >= 1; --down) {
      if (threads % down) continue;
      const double height = ceil_div(rows_, down);
      const double width = round_up(ceil_div(centers_, threads / down), kCenterUnit);
      const double cost = (height + per_center) * (width + (down == threads ? 0 : 64));
      if (cost < least) least = cost, row_parts = down;
    }
    center_parts = threads / row_parts;
    // Long sums in float drift, so long parts are cut and their results added in double.
    if (sums_over_rows) row_parts *= ceil_div(rows_, row_parts * 2048 * kStripRows);
    if (sums_over_centers) center_parts *= ceil_div(centers_, center_parts * 2048 * 64);
    height_ = ceil_div(rows_, row_parts);
    width_ = round_up(ceil_div(centers_, center_parts), kCenterUnit);
    row_parts = ceil_div(rows_, height_);
    center_parts = ceil_div(centers_, width_);
  }

  int64_t count() const { return row_parts * center_parts; }
  int64_t height() const { return height_; }
  int64_t width() const { return std::min(width_, centers_); }

  Part operator[](int64_t index) const {
    const int64_t down = index / center_parts, across = index % center_parts;
    return {down,
            across,
            {down * height_, std::min(height_, rows_ - down * height_)},
            {across * width_, std::min(width_, centers_ - across * width_)}};
  }

 private:
  static constexpr int64_t kCenterUnit = 16;
  int64_t rows_, centers_, height_, width_;
};

// A part's centres are taken a panel at a time, which stays in the second-level cache while the
// part's rows pass by in tiles.
struct Tiling {
  int64_t panel, tile_rows, tile_columns;
  // A packed tile spans all the centres and has no gaps between its rows, so that few centres still
  // fill the lanes of the radial function. It is one strip.
  bool packed = false;

  int64_t strip_rows() const { return packed ? tile_rows : kStripRows; }
};

// How many columns of a tile to write: whole vectors, which is quicker, if its rows have room.
template <class T>
int64_t writable_columns(Rows<T> tile, int64_t columns) {
  return tile.pitch % kLanes<T> ? columns : padded<T>(columns);
}

}  // namespace
}  // namespace shallow_ext::cpu
