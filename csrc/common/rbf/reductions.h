// A reduction says what a pair adds to its row's result.
#pragma once

#include <cmath>

#include "common/rbf/radial.h"

namespace shallow_ext {
namespace {

// φ itself: kept for `rbf`, or weighted and summed for `rbf_linear`.
struct Sum {
  // Inlining drops the parts that a caller leaves unread.
  template <class Function, class M, class V>
  static SHALLOW_INLINE radials::Point<V> term(V d2, const Width<V>& width) {
    return safe_on_centre<Function, M>(d2, Function::template point<M>(d2, width));
  }
};

// With l = log φ + log weight, p = exp(l - maximum) / sum in the place of φ, and the logsumexp
// maximum + log(sum). A row's maximum runs along with its sum, as in flash attention. The two stay
// apart, since beside a huge maximum the sum's logarithm would round away.
//
// The gradient in l is p (incoming - expected), where `expected` is the row's Σ p incoming. For the
// logsumexp nothing comes in, and `expected` is minus its gradient.
struct Softmax {
  // Of a row with no terms, whose sum is 0. It is finite, so that -inf less it is not NaN.
  template <class T>
  static SHALLOW_INLINE T no_maximum() {
    return -kLargest<T>;
  }

  // l, which may be huge, so all passes must find the same bits.
  template <class Function, class M, class V>
  static SHALLOW_INLINE radials::Point<V> term(V d2, const Width<V>& width, V log_weight) {
    radials::Point<V> point{};
    if constexpr (kDecays<Function>) point = Function::template log_point<M>(d2, width);
    point.value = M::add(point.value, log_weight);
    return safe_on_centre<Function, M>(d2, point);
  }

  // exp(l - maximum). With an earlier maximum for l, it is what that one's sums must shrink by.
  SHALLOW_FORMULA V share(V l, V maximum) {
    return M::exp2_negative(radials::at_most<M>(l - maximum, 0) * kLog2E<T>);
  }

  template <class T>
  static SHALLOW_INLINE T inverse(T sum) {
    return sum == 0 ? 0 : 1 / sum;
  }

  // The p that leaves a row no gradient. There `expected` differs from `incoming` by rounding
  // alone, which a far row's slopes would magnify.
  template <class T>
  static SHALLOW_INLINE T saturation(Reduction reduction) {
    return reduction == Reduction::softmax ? 1 : -1;
  }

  SHALLOW_FORMULA V gradient(V p, V incoming, V expected, V saturation) {
    return p == saturation ? V{} : p * (incoming - expected);
  }

  // Where p is 0, a derivative of l may be infinite.
  SHALLOW_FORMULA V chain(V gradient, V derivative) {
    return gradient == T(0) ? V{} : gradient * derivative;
  }

  // A row's maximum and sum, from those of its parts, which lie `stride` apart.
  template <class T>
  struct Merged {
    T maximum = no_maximum<T>();
    double sum = 0;

    SHALLOW_INLINE Merged(const T* maxima, const T* sums, int64_t parts, int64_t stride) {
      for (int64_t n = 0; n < parts; ++n)
        maximum = maximum < maxima[n * stride] ? maxima[n * stride] : maximum;
      for (int64_t n = 0; n < parts; ++n) sum += shrink(maxima[n * stride]) * sums[n * stride];
    }
    SHALLOW_INLINE double shrink(T of_part) const {
      return of_part == maximum ? 1 : ::exp(double(of_part) - maximum);
    }
    SHALLOW_INLINE T logsumexp() const { return T(maximum + ::log(sum)); }
  };
};

}  // namespace
}  // namespace shallow_ext
