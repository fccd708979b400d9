// The radial function over strips of squared distances, for the widths of one panel of centres.
#pragma once

#include "cpu/rbf/plan.h"
#include "cpu/simd/math.h"

namespace shallow_ext::cpu {
namespace {

// For the reduction `Sum`. softmax.h has the other.
template <class T>
class PanelWidths {
 public:
  PanelWidths(const Pairs<T>& pairs, Tiling tiling, T scale)
      : pairs_(pairs),
        scale_(scale),
        period_(tiling.packed ? std::lcm<int64_t>(pairs.num_centers, kLanes<T>) : 0),
        table_(kTableRows, std::max(tiling.panel, period_)) {}

  virtual void begin_panel(Range centers) {
    const bool used = has_sigma(pairs_);
    const T* sigmas = used ? pairs_.sigmas + centers.begin : nullptr;
    if (used && period_) {
      T* repeated = table_[kSize];
      for (int64_t j = 0; j < period_; j += centers.count)
        std::copy_n(sigmas, centers.count, repeated + j);
      sigmas = repeated;
    }
    const int64_t count = period_ ? period_ : centers.count;
    for_spans<T>(count, [&](auto span) SHALLOW_INLINE_LAMBDA {
      const Vec<T> sigma = !used                               ? splat<T>(1)
                           : lane_numbers<T>() < T(span.count) ? span.load(sigmas)
                                                               : splat<T>(1);
      const auto width = width_of<Math<T>>(sigma, scale_);
      store(table_[kSize] + span.at, width.size);
      store(table_[kUncapped] + span.at, width.uncapped_inv_sigma);
      store(table_[kInvSigma] + span.at, width.inv_sigma);
      store(table_[kGradient] + span.at, Vec<T>{});
      store(table_[kStripGradient] + span.at, Vec<T>{});
    });
  }

  // `out` need not be padded, and may be `distances`. In this and the next method, `streamed` says
  // that the matrix is the caller's large one, whose next strip is worth fetching meanwhile.
  virtual void values(Range rows, Range columns, Rows<T> distances, Rows<T> out,
                      bool streamed = false) const {
    if (!period_) return find_values(rows.count, columns, distances, out, streamed);
    for_periods(rows.count, [&](int64_t at, int64_t periods, Range lanes) {
      find_values(periods, lanes, {distances.data + at, period_}, {out.data + at, period_}, false);
    });
  }

  // Replaces the distances in `tile` by coefficients times `grad`, and sums the gradients of the
  // widths. `grad` need not be padded. The values go to `values` unless that is null; it may be
  // `grad`.
  virtual void differentiate(Range rows, Range columns, Rows<const T> grad, Rows<T> tile,
                             Rows<T> values, bool streamed = false) {
    if (!period_) return find_coeffs(rows.count, columns, grad, tile, values, streamed);
    for_periods(rows.count, [&](int64_t at, int64_t periods, Range lanes) {
      find_coeffs(periods, lanes, {grad.data + at, period_}, {tile.data + at, period_},
                  {values.at(0, at).data, period_}, false);
    });
  }

  virtual void end_panel(const Part&, Range centers, T* grad_sigmas) const {
    if (!grad_sigmas) return;
    T* sums = table_[kGradient];
    for (int64_t j = period_ - 1; j >= centers.count; --j) sums[j - centers.count] += sums[j];
    const T* sigmas = pairs_.sigmas + centers.begin;
    for_spans<T>(centers.count, [&](auto span) SHALLOW_INLINE_LAMBDA {
      span.store(grad_sigmas + centers.begin,
                 signed_width_gradient(load(sums + span.at), span.load(sigmas)));
    });
  }

 protected:
  enum { kSize, kUncapped, kInvSigma, kGradient, kStripGradient, kTableRows };

  // Cuts `rows` packed rows into whole periods and a rest. Calls body(offset, rows, columns).
  template <class Body>
  SHALLOW_INLINE void for_periods(int64_t rows, const Body& body) const {
    const int64_t whole = rows * pairs_.num_centers / period_,
                  rest = rows * pairs_.num_centers % period_;
    if (whole) body(0, whole, Range{0, period_});
    if (rest) body(whole * period_, 1, Range{0, rest});
  }

  SHALLOW_NOINLINE SHALLOW_INTERLEAVE void find_values(int64_t rows, Range columns,
                                                       Rows<const T> distances, Rows<T> out,
                                                       bool streamed) const {
    const int64_t ahead = streamed ? kStripRows * out.pitch : 0;
    const Rows<T> table = table_.at(0, columns.begin);
    with_radial(pairs_.radial, [&](auto radial) SHALLOW_INLINE_LAMBDA {
      for_blocks(
          rows, columns.count, [&](int64_t row, auto height, auto span) SHALLOW_INLINE_LAMBDA {
            const auto width = width_at(table, span.at, 1);
            Vec<T> found[decltype(height)::value];
            SHALLOW_UNROLL
            for (int i = 0; i < decltype(height)::value; ++i) {
              found[i] =
                  Sum::term<decltype(radial), Math<T>>(span.load(distances[row + i]), width).value;
            }
            SHALLOW_UNROLL
            for (int i = 0; i < decltype(height)::value; ++i) {
              span.store(out[row + i], found[i]);
              prefetch(out[row + i], span.at + ahead);
            }
          });
    });
  }

  // Spare lanes count as distance 0 with no gradient, which leaves 0 in their coefficients.
  SHALLOW_NOINLINE SHALLOW_INTERLEAVE void find_coeffs(int64_t rows, Range columns,
                                                       Rows<const T> grad, Rows<T> tile,
                                                       Rows<T> values, bool streamed) {
    const int64_t ahead = streamed ? kStripRows * grad.pitch : 0;
    const Rows<T> table = table_.at(0, columns.begin);
    const T scale = scale_;
    with_radial(pairs_.radial, [&](auto radial) SHALLOW_INLINE_LAMBDA {
      for_blocks(
          rows, columns.count, [&](int64_t row, auto height, auto span) SHALLOW_INLINE_LAMBDA {
            const auto width = width_at(table, span.at, scale);
            Vec<T> d_sigma{}, grad_coeffs[decltype(height)::value], found[decltype(height)::value];
            SHALLOW_UNROLL
            for (int i = 0; i < decltype(height)::value; ++i) {
              const auto point =
                  Sum::term<decltype(radial), Math<T>>(span.load(tile[row + i]), width);
              const Vec<T> incoming = span.load(grad[row + i]);
              prefetch(grad[row + i], span.at + ahead);
              d_sigma += incoming * point.d_sigma;
              grad_coeffs[i] = incoming * point.grad_coeff;
              found[i] = point.value;
            }
            add_to(table[kStripGradient] + span.at, d_sigma);
            SHALLOW_UNROLL
            for (int i = 0; i < decltype(height)::value; ++i) {
              store(tile[row + i] + span.at, grad_coeffs[i]);
              if (values.data) store(values[row + i] + span.at, found[i]);
            }
          });
    });
    // By way of the strip's own sum, so that the long sum has few terms.
    for (int64_t j = 0; j < columns.count; j += kLanes<T>) {
      add_to(table[kGradient] + j, load(table[kStripGradient] + j));
      store(table[kStripGradient] + j, Vec<T>{});
    }
  }

  // Calls body(first row, rows, span). A radial function is one long chain of dependent operations,
  // so several rows go together, for the processor to overlap.
  template <class Body>
  static SHALLOW_INLINE void for_blocks(int64_t rows, int64_t columns, const Body& body) {
    constexpr int kHeight = kRegisters / 8;
    int64_t row = 0;
    for (; row + kHeight <= rows; row += kHeight) {
      for_spans<T>(columns, [&](auto span) SHALLOW_INLINE_LAMBDA {
        body(row, std::integral_constant<int, kHeight>(), span);
      });
    }
    for (; row < rows; ++row) {
      for (int64_t at = 0; at < columns; at += kLanes<T>) {
        body(row, std::integral_constant<int, 1>(),
             Span<T, false>{at, std::min<int64_t>(kLanes<T>, columns - at)});
      }
    }
  }

  static SHALLOW_INLINE Width<Vec<T>> width_at(Rows<T> table, int64_t j, T scale) {
    return {load(table[kSize] + j), load(table[kUncapped] + j), load(table[kInvSigma] + j),
            splat(scale)};
  }

  const Pairs<T>& pairs_;
  const T scale_;
  // In a packed tile, the widths under the lanes repeat after this many numbers. Otherwise 0.
  const int64_t period_;
  Scratch<T> table_;
};

template <class T>
T coeff_scale_of(const Pairs<T>& pairs) {
  if (!has_sigma(pairs)) return 1;
  Vec<T> least = splat(kLargest<T>);
  for_spans<T>(pairs.num_centers, [&](auto span) SHALLOW_INLINE_LAMBDA {
    const Vec<T> sigma = lane_numbers<T>() < T(span.count) ? span.load(pairs.sigmas) : least;
    const Vec<T> size = sigma < T(0) ? -sigma : sigma;
    least = size < least ? size : least;
  });
  T narrowest = least[0];
  for (int lane = 1; lane < kLanes<T>; ++lane) narrowest = std::min<T>(narrowest, least[lane]);
  return coeff_scale(pairs.radial, narrowest);
}

}  // namespace
}  // namespace shallow_ext::cpu
