// Wide inputs as matrix products on centred data, which takes half the operations of differences.
// Pairs that are close beside their norms would lose digits, so they are done one by one.
#pragma once

#include "cpu/rbf/panel.h"
#include "cpu/simd/multiply.h"
#include "cpu/simd/stored.h"

namespace shallow_ext::cpu {
namespace {

// |a - b|². The differences go to `kept`, padded with zeros, unless that is null.
template <class T>
SHALLOW_INLINE T pair_distance(const T* a, const T* b, int64_t features, T* kept = nullptr) {
  constexpr int64_t kRun = kSummedRun * kLanes<T>;
  Vec<T> total{};
  for (int64_t at = 0; at < features; at += kRun) {
    Vec<T> sum{}, other{};  // swapped at each step: two chains hide the latency of the additions
    for_spans<T>(std::min(kRun, features - at), [&](auto span) SHALLOW_INLINE_LAMBDA {
      const Vec<T> difference = span.load(a + at) - span.load(b + at);
      if (kept) store(kept + at + span.at, difference);
      const Vec<T> next = sum + difference * difference;
      sum = other;
      other = next;
    });
    total += sum + other;
  }
  return sum_lanes<T>(total);
}

// The point from which norms are measured: the mean of a sample of the centres.
template <class T>
class Origin {
 public:
  Origin(const Pairs<T>& pairs, const StoredTensors& stored)
      : pairs_(pairs),
        x_(stored.x, 1, pairs.features),
        centers_(stored.centers, 1, pairs.features),
        mean_(1, pairs.features) {
    const int64_t count = std::min<int64_t>(pairs.num_centers, 32);
    clear<T>(mean_, 1, mean_.pitch);
    for (int64_t i = 0; i < count; ++i) {
      add_scaled<T>({point(centers_, i * pairs.num_centers / count), 0}, 1, pairs.features,
                    T(1) / count, mean_);
    }
  }

  const T* data() const { return mean_.data; }

  // Whether few enough pairs are close, judging by a sample. The result is right either way.
  bool suits() const {
    const int64_t features = pairs_.features;
    const uint64_t sample = std::clamp<int64_t>(pairs_.rows * pairs_.num_centers / 2048, 8, 128);
    uint64_t close = 0;
    for (uint64_t i = 1; i <= sample; ++i) {
      const T* x = point(x_, (i * 0x9E3779B97F4A7C15u >> 16) % pairs_.rows);
      const T* center = point(centers_, (i * 0xC2B2AE3D27D4EB4Fu >> 16) % pairs_.num_centers);
      const T norms = pair_distance(x, data(), features) + pair_distance(center, data(), features);
      close += !Isotropic::product_form_holds<T>(pair_distance(x, center, features), norms);
    }
    return 25 * close <= sample;
  }

 private:
  const T* point(const BlockReader<T>& points, int64_t index) const {
    return points({index, 1}, {0, pairs_.features}).data;
  }

  const Pairs<T>& pairs_;
  const BlockReader<T> x_, centers_;
  Scratch<T> mean_;
};

// The rows of a tile or the centres of a panel, measured from the origin.
//
// Their gradient, Σ grad_coeff (own - other), is own Σ grad_coeff - Σ grad_coeff other.
template <class T>
struct CentredBlock {
  const int64_t features;
  Block<T> given{};
  Scratch<T> points;
  Buffer<T> norms, grad_coeffs;  // `grad_coeffs` is Σ grad_coeff
  Scratch<T> products;           // Σ grad_coeff other
  bool has_products = false;

  CentredBlock(int64_t most, int64_t features, bool wants_gradient)
      : features(features),
        points(most, features),
        norms(padded<T>(most)),
        grad_coeffs(padded<T>(most)),
        products(wants_gradient ? most : 0, features) {}

  SHALLOW_NOINLINE void begin(const Block<T>& block, const T* origin) {
    given = block;
    has_products = false;
    for (int64_t i = 0; i < block.count; ++i) {
      norms[i] = pair_distance(block.points[i], origin, features, points[i]);
    }
    std::fill(norms + block.count, norms + padded<T>(block.count), T(0));
    std::fill_n(+grad_coeffs, padded<T>(block.count), T(0));
  }

  void add_products(Strided<T> weights, const CentredBlock& others) {
    if (!products.data) return;
    multiply<Term::product, T>(weights, others.points, products, given.count, padded<T>(features),
                               others.given.count, has_products ? products : Rows<T>{});
    has_products = true;
  }

  // Adds one pair's share of the gradient, from the points as given.
  void add_exactly(int64_t index, const T* other, T grad_coeff) const {
    if (!products.data) return;
    for_spans<T>(features, [&](auto span) SHALLOW_INLINE_LAMBDA {
      add_to(products[index] + span.at,
             grad_coeff * (span.load(other) - span.load(given.points[index])));
    });
  }

  SHALLOW_NOINLINE void finish() const {
    const Scaled<T> put = given.put;
    for (int64_t i = 0; i < given.count; ++i) {
      const T grad_coeff = grad_coeffs[i], *point = points[i], *product = products[i];
      T* grad = given.grad[i];
      for_spans<T>(features, [&](auto span) SHALLOW_INLINE_LAMBDA {
        put(span, grad, grad_coeff * load(point + span.at) - load(product + span.at));
      });
    }
  }
};

// A tile is as wide as the panel.
template <class T>
class ProductPanel final : public Panel<T> {
 public:
  static Tiling tiling(const Partition& partition) {
    const int64_t panels = ceil_div(partition.width(), 1024 / sizeof(T));
    const int64_t even = round_up(ceil_div(partition.width(), panels), kTileVectors * kLanes<T>);
    const int64_t panel = std::min(even, padded<T>(partition.width()));
    return {panel, std::min<int64_t>(8 * kStripRows, partition.height()), panel};
  }

  ProductPanel(PanelNeeds needs, Tiling tiling, const T* origin)
      : features_(needs.features),
        origin_(origin),
        rows_(tiling.tile_rows, features_, needs.grad_x),
        centers_(tiling.panel, features_, needs.grad_centers),
        centers_by_feature_(needs.distances ? features_ : 0, tiling.panel),
        close_(tiling.tile_rows * tiling.panel) {}

  void begin_panel(const Block<T>& centers) override {
    centers_.begin(centers, origin_);
    if (!centers_by_feature_.data) return;
    for (int64_t d = 0; centers.count % kLanes<T> && d < features_; ++d) {
      store(centers_by_feature_[d] + padded<T>(centers.count) - kLanes<T>, Vec<T>{});
    }
    transpose<T>(centers_.points, centers.count, features_, centers_by_feature_);
  }

  void begin_rows(const Block<T>& rows) override { rows_.begin(rows, origin_); }

  void measure(Range columns, Rows<T> tile) override {
    multiply<Term::product, T>(by_rows<T>(rows_.points), centers_by_feature_, tile,
                               rows_.given.count, writable_columns(tile, columns.count), features_);
    find_close<true>(columns.count, tile);
    for (int64_t n = 0; n < close_count_; ++n) {
      const ClosePair& pair = close_[n];
      tile[pair.row][pair.column] = pair_distance(x_of(pair), center_of(pair), features_);
    }
  }

  void note_distances(Range columns, Rows<T> tile) override {
    find_close<false>(columns.count, tile);
  }

  void add_gradients(Range columns, Rows<T> grad_coeffs) override {
    for (int64_t n = 0; n < close_count_; ++n) {
      close_[n].grad_coeff = std::exchange(grad_coeffs[close_[n].row][close_[n].column], T(0));
    }
    for (int64_t i = 0; i < rows_.given.count; ++i) {
      Vec<T> total{};
      for_spans<T>(columns.count, [&](auto span) SHALLOW_INLINE_LAMBDA {
        total += span.load(grad_coeffs[i]);
        add_to(centers_.grad_coeffs + span.at, span.load(grad_coeffs[i]));
      });
      rows_.grad_coeffs[i] = sum_lanes<T>(total);
    }
    rows_.add_products(by_rows(grad_coeffs), centers_);
    centers_.add_products(by_columns(grad_coeffs), rows_);
    for (int64_t n = 0; n < close_count_; ++n) {
      const ClosePair& pair = close_[n];
      rows_.add_exactly(pair.row, center_of(pair), pair.grad_coeff);
      centers_.add_exactly(pair.column, x_of(pair), pair.grad_coeff);
    }
  }

  void end_rows() override { rows_.finish(); }
  void end_panel() override { centers_.finish(); }

 private:
  struct ClosePair {
    uint16_t row, column;
    T grad_coeff;
  };

  const T* x_of(const ClosePair& pair) const { return rows_.given.points[pair.row]; }
  const T* center_of(const ClosePair& pair) const { return centers_.given.points[pair.column]; }

  // Lists the close pairs, after turning products into distances if the tile holds those.
  template <bool from_products>
  SHALLOW_NOINLINE void find_close(int64_t columns, Rows<T> tile) {
    int64_t count = 0;
    const T* center_norms = centers_.norms;
    for (int64_t i = 0; i < rows_.given.count; ++i) {
      const T x_norm = rows_.norms[i];
      T* row = tile[i];
      for_spans<T>(columns, [&](auto span) SHALLOW_INLINE_LAMBDA {
        const Vec<T> norms = x_norm + load(center_norms + span.at);
        Vec<T> d2 = span.load(row);
        if constexpr (from_products) span.store(row, d2 = norms - T(2) * d2);
        uint64_t close =
            ~lane_bits<T>(Isotropic::product_form_holds<T>(d2, norms)) & ((1u << span.count) - 1);
        for (; close; close &= close - 1) {
          close_[count++] = {uint16_t(i), uint16_t(span.at + __builtin_ctzll(close)), 0};
        }
      });
    }
    close_count_ = count;
  }

  const int64_t features_;
  const T* origin_;
  CentredBlock<T> rows_, centers_;
  Scratch<T> centers_by_feature_;
  Buffer<ClosePair> close_;
  int64_t close_count_ = 0;
};

}  // namespace
}  // namespace shallow_ext::cpu
