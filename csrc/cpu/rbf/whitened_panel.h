// DirectPanel for the metrics |A (x - c)|². Each row f of A gives one coordinate z of the whitened
// difference. With t = grad_coeff z, the gradient in x[g] is t A[f][g], and in A[f][g] it is
// t (x - c)[g].
#pragma once

#include "cpu/rbf/direct_panel.h"

namespace shallow_ext::cpu {
namespace {

template <class T, class Metric>
class WhitenedPanel final : public DirectPanel<T> {
 public:
  WhitenedPanel(PanelNeeds needs, Tiling tiling, const T* matrices)
      : Base({needs.features, true, needs.grad_x, needs.point_gradients()}, tiling),
        size_(Metric::size(features_)),
        given_(matrices),
        matrices_(size_, tiling.panel),
        matrix_sums_(center_sums_.data ? size_ : 0, tiling.panel) {}

  void begin_panel(const Block<T>& centers) override {
    Base::begin_panel(centers);
    by_lanes<T>({given_ + centers.first * size_, size_}, centers.count, size_, matrices_);
    clear<T>(matrix_sums_, size_, matrix_sums_.pitch);
  }

  void measure(Range columns, Rows<T> tile) override {
    if (features_ <= kFew) {
      with_constant<kFew>(
          features_, [&](auto features) { measure_few<decltype(features)::value>(columns, tile); });
    } else if constexpr (Metric::kMostTerms == 1) {
      for_ranges({0, features_}, kSummedRun, [&](Range run) {
        for_tiles<kRegisters / 4, 2>(
            rows_.count, ceil_div(columns.count, kLanes<T>),
            [&](int64_t row, int64_t vector, auto height, auto width) SHALLOW_INLINE_LAMBDA {
              const int64_t at = vector * kLanes<T>;
              measure_diagonal<decltype(height)::value, decltype(width)::value>(
                  row, columns.begin + at, run, tile.at(row, at));
            });
      });
    }
  }

  void add_gradients(Range columns, Rows<T> grad_coeffs) override {
    for (int64_t f = 0; f < features_; ++f) {
      with_constant<Metric::kMostTerms>(Metric::terms(f), [&](auto terms) {
        constexpr int kTerms = decltype(terms)::value;
        row_sums_.data ? add_gradients<kTerms, true>(f, columns, grad_coeffs)
                       : add_gradients<kTerms, false>(f, columns, grad_coeffs);
      });
    }
  }

  void write_metric_gradient(T* grad) const override {
    transpose<T>(matrix_sums_, size_, centers_.count, {grad + centers_.first * size_, size_});
  }

 private:
  using Base = DirectPanel<T>;
  using V = Vec<T>;
  using Base::center_sums_, Base::centers_, Base::centers_by_feature_, Base::features_,
      Base::row_sums_, Base::rows_;
  static constexpr int kFew = Triangular::kMostTerms;

  // A vector of centres and their A stay in registers.
  template <int features>
  SHALLOW_NOINLINE void measure_few(Range columns, const Rows<T> tile) const {
    const Rows<const T> x = rows_.points;
    const int64_t rows = rows_.count;
    for (int64_t j = 0; j < columns.count; j += kLanes<T>) {
      V centers[features], entries[features][features];
      SHALLOW_UNROLL
      for (int f = 0; f < features; ++f) {
        centers[f] = load(centers_by_feature_[f] + columns.begin + j);
        SHALLOW_UNROLL
        for (int g = f + 1 - Metric::terms(f); g <= f; ++g)
          entries[f][g] = load(matrices_[Metric::place(f, g, features)] + columns.begin + j);
      }
      for (int64_t i = 0; i < rows; ++i) {
        V sum{};
        SHALLOW_UNROLL
        for (int f = 0; f < features; ++f) {
          V z = entries[f][f] * (x[i][f] - centers[f]);
          SHALLOW_UNROLL
          for (int g = f + 1 - Metric::terms(f); g < f; ++g)
            z += entries[f][g] * (x[i][g] - centers[g]);
          sum += z * z;
        }
        store(tile[i] + j, sum);
      }
    }
  }

  template <int rows, int vectors>
  SHALLOW_NOINLINE void measure_diagonal(int64_t row, int64_t column, Range run,
                                         Rows<T> out) const {
    V sums[rows * vectors] = {};
    const Rows<const T> x = rows_.points.at(row, 0), centers = centers_by_feature_.at(0, column),
                        entries = matrices_.at(0, column);
    for (int64_t f = run.begin; f < run.end(); ++f) {
      SHALLOW_UNROLL
      for (int i = 0; i < rows * vectors; ++i) {
        const int at = i % vectors * kLanes<T>;
        const V z = load(entries[f] + at) * (x[i / vectors][f] - load(centers[f] + at));
        sums[i] += z * z;
      }
    }
    SHALLOW_UNROLL
    for (int i = 0; i < rows * vectors; ++i) {
      T* place = out[i / vectors] + i % vectors * kLanes<T>;
      store(place, run.begin ? load(place) + sums[i] : sums[i]);
    }
  }

  // For row f of A. If that has a single entry, it is kept out of t and applied to the sums.
  template <int terms, bool for_x>
  SHALLOW_NOINLINE void add_gradients(int64_t f, Range columns, Rows<const T> grad_coeffs) const {
    const int64_t first = f + 1 - terms, place = Metric::place(f, first, features_);
    const Rows<const T> all_centers = centers_by_feature_.at(first, columns.begin),
                        all_entries = matrices_.at(place, columns.begin);
    const Rows<T> center_sums = center_sums_.at(first, columns.begin),
                  matrix_sums = matrix_sums_.at(place, columns.begin);
    constexpr int kRows = terms == 1 ? kGroupRows : kGroupRows / 3;
    for_row_groups<kRows, 1>(
        rows_.count, [&](int64_t row, int64_t groups, auto height) SHALLOW_INLINE_LAMBDA {
          constexpr int kHeight = decltype(height)::value;
          for (; groups > 0; --groups, row += kHeight) {
            const Rows<const T> coeffs = grad_coeffs.at(row, 0);
            V row_sums[terms][kHeight] = {}, x[kHeight][terms];
            SHALLOW_UNROLL
            for (int i = 0; i < kHeight * terms; ++i)
              x[i / terms][i % terms] = splat(rows_.points[row + i / terms][first + i % terms]);
            for (int64_t j = 0; j < columns.count; j += kLanes<T>) {
              V centers[terms], entries[terms], total{}, moments[terms] = {};
              SHALLOW_UNROLL
              for (int g = 0; g < terms; ++g)
                centers[g] = load(all_centers[g] + j), entries[g] = load(all_entries[g] + j);
              if constexpr (terms == 1) entries[0] *= entries[0];
              SHALLOW_UNROLL
              for (int i = 0; i < kHeight; ++i) {
                V differences[terms], z{};
                SHALLOW_UNROLL
                for (int g = 0; g < terms; ++g) {
                  differences[g] = x[i][g] - centers[g];
                  z = terms == 1 ? differences[g] : z + entries[g] * differences[g];
                }
                const V t = in_register(load(coeffs[i] + j) * z);
                total = i ? total + t : t;
                SHALLOW_UNROLL
                for (int g = 0; g < terms; ++g) {
                  moments[g] = i ? moments[g] + t * differences[g] : t * differences[g];
                  if constexpr (for_x) row_sums[g][i] += t * entries[g];
                }
              }
              SHALLOW_UNROLL
              for (int g = 0; g < terms; ++g) {
                add_to(center_sums[g] + j, total * entries[g]);
                add_to(matrix_sums[g] + j,
                       terms == 1 ? moments[g] * load(all_entries[g] + j) : moments[g]);
              }
            }
            SHALLOW_UNROLL
            for (int g = 0; g < terms; ++g) {
              if constexpr (for_x) add_sums<T, kHeight>(row_sums[g], row_sums_[first + g] + row);
            }
          }
        });
  }

  const int64_t size_;
  const T* const given_;
  const Scratch<T> matrices_, matrix_sums_;  // each has one row per entry of A
};

}  // namespace
}  // namespace shallow_ext::cpu
