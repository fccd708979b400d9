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
    for_ranges({0, features_}, kSummedRun, [&](Range run) {
      for_tiles<kRegisters / 4, 2>(rows_.count, ceil_div(columns.count, kLanes<T>),
                                   [&](int64_t row, int64_t vector, auto height, auto width)
                                       SHALLOW_INLINE_LAMBDA {
                                         const int64_t at = vector * kLanes<T>;
                                         measure<decltype(height)::value, decltype(width)::value>(
                                             row, columns.begin + at, run, tile.at(row, at));
                                       });
    });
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

  // One vector of centres, and their row f of A. Its first entry is for feature f + 1 - terms.
  template <int terms>
  struct MatrixRow {
    V centers[terms], entries[terms];

    SHALLOW_INLINE V whiten(const T* x, V* differences) const {
      V z{};  // from 0, or the compiler may choose which product to fuse
      SHALLOW_UNROLL
      for (int g = 0; g < terms; ++g) {
        differences[g] = x[g] - centers[g];
        z = terms == 1 ? entries[g] * differences[g] : z + entries[g] * differences[g];
      }
      return z;
    }
  };

  template <int terms>
  static SHALLOW_INLINE MatrixRow<terms> matrix_row(Rows<const T> centers, Rows<const T> entries,
                                                    int64_t at) {
    MatrixRow<terms> row;
    SHALLOW_UNROLL
    for (int g = 0; g < terms; ++g)
      row.centers[g] = load(centers[g] + at), row.entries[g] = load(entries[g] + at);
    return row;
  }

  template <int rows, int vectors>
  SHALLOW_INLINE void measure(int64_t row, int64_t column, Range run, Rows<T> out) const {
    V sums[rows * vectors] = {};
    const Rows<const T> x = rows_.points.at(row, 0);
    for (int64_t f = run.begin; f < run.end(); ++f) {
      with_constant<Metric::kMostTerms>(Metric::terms(f), [&](auto terms) SHALLOW_INLINE_LAMBDA {
        const int64_t first = f + 1 - terms;
        SHALLOW_UNROLL
        for (int v = 0; v < vectors; ++v) {
          const auto matrix = matrix_row<decltype(terms)::value>(
              {centers_by_feature_[first], matrices_.pitch},
              {matrices_[Metric::place(f, first, features_)], matrices_.pitch},
              column + v * kLanes<T>);
          SHALLOW_UNROLL
          for (int i = 0; i < rows; ++i) {
            V differences[decltype(terms)::value];
            const V z = matrix.whiten(x[i] + first, differences);
            sums[i * vectors + v] += z * z;
          }
        }
      });
    }
    SHALLOW_UNROLL
    for (int i = 0; i < rows * vectors; ++i) {
      T* place = out[i / vectors] + i % vectors * kLanes<T>;
      store(place, run.begin ? load(place) + sums[i] : sums[i]);
    }
  }

  template <int terms, bool for_x>
  SHALLOW_NOINLINE void add_gradients(int64_t f, Range columns, Rows<const T> grad_coeffs) const {
    const int64_t first = f + 1 - terms, place = Metric::place(f, first, features_);
    const Rows<const T> centers = centers_by_feature_.at(first, columns.begin),
                        entries = matrices_.at(place, columns.begin);
    const Rows<T> center_sums = center_sums_.at(first, columns.begin),
                  matrix_sums = matrix_sums_.at(place, columns.begin);
    constexpr int kRows = terms == 1 ? kGroupRows : kGroupRows / 3;
    for_row_groups<kRows, 1>(
        rows_.count, [&](int64_t row, int64_t groups, auto height) SHALLOW_INLINE_LAMBDA {
          constexpr int kHeight = decltype(height)::value;
          for (; groups > 0; --groups, row += kHeight) {
            const Rows<const T> x = rows_.points.at(row, first), coeffs = grad_coeffs.at(row, 0);
            V row_sums[terms][kHeight] = {};
            for (int64_t j = 0; j < columns.count; j += kLanes<T>) {
              const auto matrix = matrix_row<terms>(centers, entries, j);
              V total{}, moments[terms] = {};
              SHALLOW_UNROLL
              for (int i = 0; i < kHeight; ++i) {
                V differences[terms];
                const V t = load(coeffs[i] + j) * matrix.whiten(x[i], differences);
                total += t;
                SHALLOW_UNROLL
                for (int g = 0; g < terms; ++g) {
                  moments[g] += t * differences[g];
                  if constexpr (for_x) row_sums[g][i] += t * matrix.entries[g];
                }
              }
              SHALLOW_UNROLL
              for (int g = 0; g < terms; ++g) {
                add_to(center_sums[g] + j, total * matrix.entries[g]);
                add_to(matrix_sums[g] + j, moments[g]);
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
