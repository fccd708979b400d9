// One side's points, ordered so that neighbours in the list are neighbours in space.
#pragma once

#include "common/rbf/nearby/order.h"
#include "cpu/simd/matrix.h"

namespace shallow_ext::cpu {
namespace {

template <class T>
class Order {
 public:
  // Runs of `loose` points may be left in any order.
  Order(const Scene<T>& scene, Side side, int64_t loose)
      : loose_(loose), points_(scene.count(side)) {
    const int64_t count = scene.count(side), threads = threads_for(100.0 * count);
    const Cells cells(scene, side);
    for_pieces(threads, count, 1024, [&](int64_t begin, int64_t end) {
      for_ranges({begin, end - begin}, kLanes<uint32_t>,
                 [&](Range points) { write_keys(scene, side, cells, points); });
    });
    const Buffer<Keyed> spare(count);
    sort({0, count}, spare, threads);
  }

  int64_t operator[](int64_t place) const { return points_[place].point; }

 private:
  struct Keyed {
    uint64_t key;
    int64_t point;
  };

  void write_keys(const Scene<T>& scene, Side side, const Cells& cells, Range points) const {
    Vec<uint32_t> cell[kNearFeatures] = {}, high, low;
    for (int n = 0; n < points.count; ++n) {
      const T* position = scene.position(side, points.begin + n);
      for (int f = 0; f < cells.features; ++f) cell[f][n] = cells.cell(position[f], f);
    }
    hilbert_index(cells, cell, high, low);
    for (int n = 0; n < points.count; ++n) {
      const int64_t point = points.begin + n;
      const uint64_t breadth = side == Side::rows ? 0 : breadth_class(scene.bounds(side, point));
      points_[point] = {breadth | uint64_t(high[n]) << 32 | low[n], point};
    }
  }

  // A counting sort on the highest bits that differ, and then the same within each bucket. It
  // stops long before the last bit, and so takes a fifth of std::sort's time.
  void sort(Range range, Keyed* spare, int64_t threads) const {
    constexpr int kMostBits = 10;
    Keyed *const from = points_ + range.begin, *const to = spare + range.begin;
    uint64_t differing = 0;
    for (int64_t n = 0; n < range.count; ++n) differing |= from[n].key ^ from[0].key;
    if (!differing) return;
    const int bits = std::clamp(64 - __builtin_clzll(range.count / loose_), 2, kMostBits);
    const int shift = std::max(64 - __builtin_clzll(differing) - bits, 0), buckets = 1 << bits;
    int64_t ends[(1 << kMostBits) + 1];
    const auto bucket = [&](int64_t n) { return from[n].key >> shift & (buckets - 1); };
    std::fill_n(ends, buckets + 1, 0);
    for (int64_t n = 0; n < range.count; ++n) ++ends[bucket(n) + 1];
    std::partial_sum(ends, ends + buckets, ends);
    for (int64_t n = 0; n < range.count; ++n) to[ends[bucket(n)]++] = from[n];
    std::copy_n(to, range.count, from);
    const auto sort_buckets = [&](int64_t first, int64_t last) {
      for (int64_t n = first; n < last; ++n) {
        const int64_t begin = n ? ends[n - 1] : 0;
        if (ends[n] - begin > loose_) sort({range.begin + begin, ends[n] - begin}, spare, 1);
      }
    };
    threads > 1 ? for_pieces(threads, buckets, 1, sort_buckets) : sort_buckets(0, buckets);
  }

  const int64_t loose_;
  const Buffer<Keyed> points_;
};

}  // namespace
}  // namespace shallow_ext::cpu
