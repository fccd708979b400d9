// How a rows × centres job is cut up: among threads into parts, and within a part into tiles.
#pragma once

#include "common/radial.h"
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
      : rows_(pairs.rows), centers_(pairs.centers) {
    const double per_vector = 10 + pairs.features + outputs;
    threads = threads_for(per_vector * (rows_ + 4) * (centers_ + 4) / kLanes<T>);
    // Each part prepares its own centres and sums for its own rows, so square parts are cheapest.
    double least = kLargest<double>;
    for (int64_t down = threads; down >= 1; --down) {
      if (threads % down) continue;
      const double height = ceil_div(rows_, down);
      const double width = round_up(ceil_div(centers_, threads / down), kCenterUnit);
      const double cost = (height + 16) * (width + (down == threads ? 0 : 64));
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

// An output that several parts add to. Each gets a copy of its own, the first the output itself.
template <class T>
class PartialSums {
 public:
  PartialSums(T* out, int64_t rows, int64_t columns, int64_t parts)
      : out_(out),
        columns_(columns),
        size_(rows * columns),
        others_(out ? parts - 1 : 0),
        copies_(others_ * size_) {
    if (out) prefer_huge_pages(out, size_ * sizeof(T));
  }

  Rows<T> operator[](int64_t part) const {
    return {part == 0 || !out_ ? out_ : copies_ + (part - 1) * size_, columns_};
  }

  void combine() const {
    if (others_ == 0) return;
    constexpr int64_t kPiece = 2048;
    for_pieces(threads_for(size_ * others_), size_, kPiece, [&](int64_t begin, int64_t end) {
      double totals[kPiece];
      for (int64_t i = begin; i < end; ++i) totals[i - begin] = out_[i];
      for (int64_t other = 0; other < others_; ++other) {
        const T* copy = copies_ + other * size_;
        for (int64_t i = begin; i < end; ++i) totals[i - begin] += copy[i];
      }
      for (int64_t i = begin; i < end; ++i) out_[i] = T(totals[i - begin]);
    });
  }

 private:
  T* out_;
  int64_t columns_, size_, others_;
  Buffer<T> copies_;
};

// The three gradients of a job, as its parts add to them.
template <class T>
struct PairSums {
  const PartialSums<T> x, positions, sigmas;

  PairSums(const Pairs<T>& pairs, PairGradients<T> grads, const Partition& partition)
      : x(grads.x, pairs.rows, pairs.features, partition.center_parts),
        positions(grads.positions, pairs.centers, pairs.features, partition.row_parts),
        sigmas(grads.sigmas, 1, pairs.centers, partition.row_parts) {}

  void combine() const {
    x.combine();
    positions.combine();
    sigmas.combine();
  }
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

// Some rows of x, or some centres, and where their gradient goes.
template <class T>
struct Block {
  Rows<const T> points;
  int64_t count;
  Rows<T> grad;  // null if not wanted
  Scaled<T> put;
};

// What a panel is asked to find.
struct PanelNeeds {
  int64_t features;
  bool distances, grad_x, grad_centers;

  bool pulls() const { return grad_x || grad_centers; }
};

}  // namespace
}  // namespace shallow_ext::cpu
