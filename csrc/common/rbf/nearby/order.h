// Whether to order the points in space, judged from a sample, and the keys that order them. The
// order affects only the speed: any order gives the right result.
#pragma once

#include "common/rbf/nearby/bounds.h"

namespace shallow_ext {
namespace {

constexpr int kSampled = 32;  // of each side

// By the golden ratio, since even steps could fall in one column of an image.
SHALLOW_INLINE int64_t sampled_point(int index, int64_t points) {
  return int64_t((uint32_t(index + 1) * 2654435769u) * 0x1p-32 * double(points));
}

// How many of the sampled centres matter to one of the sampled rows.
template <class T>
SHALLOW_INLINE int sampled_neighbours(const Scene<T>& scene, int index, const Bounds<T>* centers) {
  const Radial radial = scene.batch.pairs.radial;
  Bounds<T> row = scene.bounds(Side::rows, sampled_point(index, scene.count(Side::rows)));
  if (row.level == -kInfinity<T>) {
    row.level = kLargest<T>;
    for (int n = 0; n < kSampled; ++n) {
      row.level = lesser(row.level, -assured_maximum(radial, row, centers[n]));
    }
  }
  int count = 0;
  for (int n = 0; n < kSampled; ++n) count += may_matter(radial, row, centers[n]);
  return count;
}

// The share of the pairs that remains when `rows` and `centers` at a time are taken or left
// together, given the sum of `sampled_neighbours`.
template <class T>
SHALLOW_INLINE float kept_share(const Pairs<T>& pairs, int neighbours, int64_t rows,
                                int64_t centers) {
  const auto side = [&](float share) { return std::pow(share, 1.f / pairs.features); };
  return std::pow(side(float(neighbours) / (kSampled * kSampled)) + side(float(rows) / pairs.rows) +
                      side(float(centers) / pairs.num_centers),
                  float(pairs.features));
}

// A cube of cells around the bulk of the points. Strays fall in its outermost cells.
struct Cells {
  double middle[kNearFeatures], per_unit;
  int features, bits;  // along each axis

  Cells() = default;

  template <class T>
  SHALLOW_INLINE Cells(const Scene<T>& scene, Side side)
      : middle{}, features(int(scene.batch.pairs.features)), bits(lesser(30, 60 / features)) {
    double widest = 0;
    for (int f = 0; f < features; ++f) {
      const double high = third_highest(scene, side, f, 1),
                   low = -third_highest(scene, side, f, -1);
      middle[f] = high / 2 + low / 2;
      widest = greater(widest, high - low);
    }
    per_unit = (1 << bits) / (4 * widest);
  }

  SHALLOW_INLINE uint32_t cell(double coordinate, int f) const {
    const double place = (coordinate - middle[f]) * per_unit + (1 << (bits - 1));
    return uint32_t(int32_t(lesser(greater(0.0, place), double((1 << bits) - 1))));
  }

 private:
  template <class T>
  static SHALLOW_INLINE double third_highest(const Scene<T>& scene, Side side, int f, int sign) {
    T first = -kLargest<T>, second = first, third = first;
    for (int n = 0; n < kSampled; ++n) {
      const T value = sign * scene.position(side, sampled_point(n, scene.count(side)))[f];
      if (!(std::abs(value) <= kLargest<T>)) continue;
      third = greater(third, lesser(second, value));
      second = greater(second, lesser(first, value));
      first = greater(first, value);
    }
    return third;
  }
};

// The cell's place along a Hilbert curve (Skilling 2004), of at most 60 bits. Unlike a Morton curve
// it never jumps, so any run of points has a small box. U holds one or more uint32_t.
template <class U>
SHALLOW_INLINE void hilbert_index(const Cells& cells, U (&cell)[kNearFeatures], U& high, U& low) {
  U parity{};
  high = low = U{};
  for (int bit = cells.bits - 1; bit >= 0; --bit) {
    const uint32_t below = (1u << bit) - 1;
    SHALLOW_UNROLL
    for (int f = 0; f < kNearFeatures; ++f) {
      if (f >= cells.features) continue;
      const U is_set = cell[f] >> bit & 1u, mask = 0u - is_set;
      parity ^= is_set;
      high = high << 1 | low >> 31, low = low << 1 | parity;
      // The lower bits are mirrored in axis 0 if the bit is set, and else traded with that axis.
      const U traded = (cell[0] ^ cell[f]) & ~mask & below;
      cell[f] ^= traded;
      cell[0] ^= traded | (mask & below);
    }
  }
}

// The three bits above that index. Centres go by their breadth first, in steps of four times, or a
// few broad ones would widen the bounds of many leaves.
template <class T>
SHALLOW_INLINE uint64_t breadth_class(const Bounds<T>& center) {
  T sharpest = 0;
  for (int f = 0; f < kNearFeatures; ++f) sharpest = greater(sharpest, center.least_scale[f]);
  int exponent = 0;
  std::frexp(sharpest, &exponent);
  return uint64_t(sharpest > 0 ? unsigned(exponent) / 2 % 7 : 7) << 60;
}

}  // namespace
}  // namespace shallow_ext
