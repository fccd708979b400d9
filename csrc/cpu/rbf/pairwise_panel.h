// Distances and their gradients from plain differences, with one feature per lane. It reads the
// points and writes their gradients in place, so it suits wide inputs with few rows or centres.
#pragma once

#include "cpu/rbf/panel.h"
#include "cpu/simd/dot.h"

namespace shallow_ext::cpu {
namespace {

template <int rows, class T>
SHALLOW_NOINLINE void row_gradients(const Block<T>& own, int64_t row, const Block<T>& others,
                                    Strided<T> grad_coeffs, int64_t features) {
  const Rows<const T> points = own.points.at(row, 0), other_points = others.points;
  const Rows<T> grad = own.grad.at(row, 0);
  const Scaled<T> put = own.put;
  const int64_t count = others.count;
  constexpr int kVectors = kRegisters == 32 ? 3 : 2;
  for_stretches<T, kVectors>(features, [&](int64_t at, auto stretch) SHALLOW_INLINE_LAMBDA {
    constexpr int vectors = decltype(stretch)::vectors;
    Vec<T> held[rows][vectors], sums[rows][vectors];
    SHALLOW_UNROLL
    for (int i = 0; i < rows; ++i) {
      SHALLOW_UNROLL
      for (int v = 0; v < vectors; ++v)
        held[i][v] = stretch.load(points[i] + at, v), sums[i][v] = Vec<T>{};
    }
    const T *other = other_points.data + at,
            *grad_coeff = grad_coeffs.data + row * grad_coeffs.row_stride;
    int64_t remaining = count;
    do {
      Vec<T> across[vectors];
      SHALLOW_UNROLL
      for (int v = 0; v < vectors; ++v) across[v] = in_register(stretch.load(other, v));
      SHALLOW_UNROLL
      for (int i = 0; i < rows; ++i) {
        const Vec<T> weight = splat(grad_coeff[i * grad_coeffs.row_stride]);
        SHALLOW_UNROLL
        for (int v = 0; v < vectors; ++v) sums[i][v] += weight * (held[i][v] - across[v]);
      }
      other += other_points.pitch;
      grad_coeff += grad_coeffs.depth_stride;
    } while (--remaining);
    SHALLOW_UNROLL
    for (int i = 0; i < rows; ++i) {
      SHALLOW_UNROLL
      for (int v = 0; v < vectors; ++v) {
        sums[i][v] *= put.factor;
        if (put.add) sums[i][v] += stretch.load(grad[i] + at, v);
      }
    }
    SHALLOW_UNROLL
    for (int i = 0; i < rows; ++i) {
      SHALLOW_UNROLL
      for (int v = 0; v < vectors; ++v) stretch.store(grad[i] + at, v, sums[i][v]);
    }
  });
}

// The gradient of own[i] is the sum over j of grad_coeffs[i][j] (own[i] - others[j]).
template <class T>
void block_gradients(const Block<T>& own, const Block<T>& others, Strided<T> grad_coeffs,
                     int64_t features) {
  if (!own.grad.data) return;
  for_row_groups<kRegisters == 32 ? 4 : 3, 2, 1>(
      own.count, [&](int64_t row, int64_t groups, auto height) SHALLOW_INLINE_LAMBDA {
        for (; groups > 0; --groups, row += height) {
          row_gradients<decltype(height)::value>(own, row, others, grad_coeffs, features);
        }
      });
}

template <class T>
void both_gradients(const Block<T>& rows, const Block<T>& centers, ReadRows<T> grad_coeffs,
                    int64_t features) {
  block_gradients(rows, centers, by_rows(grad_coeffs), features);
  block_gradients(centers, rows, by_columns(grad_coeffs), features);
}

// A tile is as wide as the panel.
template <class T>
class PairwisePanel final : public Panel<T> {
 public:
  static Tiling tiling(const Partition& partition, bool may_pack) {
    const int64_t panel = std::min<int64_t>(64, partition.width());
    return {panel, std::min<int64_t>(4 * kStripRows, partition.height()), panel,
            may_pack && partition.center_parts == 1 && panel < kLanes<T>};
  }

  PairwisePanel(PanelNeeds needs, Tiling) : features_(needs.features) {}

  void begin_panel(const Block<T>& centers) override { centers_ = centers; }
  void begin_rows(const Block<T>& rows) override { rows_ = rows; }

  void measure(Range, Rows<T> tile) override {
    dot<Term::squared_difference, T>(rows_.points, centers_.points, tile, rows_.count,
                                     centers_.count, features_);
  }

  void add_gradients(Range, Rows<T> grad_coeffs) override {
    both_gradients<T>(rows_, centers_, grad_coeffs, features_);
    centers_.put.add = true;
  }

 private:
  const int64_t features_;
  Block<T> rows_{}, centers_{};
};

}  // namespace
}  // namespace shallow_ext::cpu
