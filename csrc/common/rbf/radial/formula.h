// What radial functions are written with. Each is a struct, for SIMD vectors and GPU threads alike:
//
//   kTail                      how it behaves far from the centre
//   point(d2, width)           its value and first derivatives at squared distance d2
//   log_point(d2, width)       the same of its logarithm, if it decays. The value adds only by
//   M::add. higher(d2, width, coeff)   its further derivatives, given `point`'s grad_coeff at a
//   scale of 1
//
// `M` supplies the arithmetic, and all of it passes NaN on:
//   M::T, M::V           the scalar type, and the type that holds one or more of them
//   M::splat(T)          T to V
//   M::exp2_negative(V)  2^t for t <= 0, -inf included; exactly 1 at 0
//   M::log(V)            for positive normal numbers and infinity
//   M::add(V, V)         never fused with a product, so that every kernel gets the same bits
//   M::sqrt(V), M::reciprocal(V)
//
// Distances and widths range from 1e-15 to 1e15, so u² can leave float32's range while the result
// stays inside it. So multiply a small factor by a large one before two of a kind meet, as in
// slope * (inv_sigma * scale). On the centre `value` and `d_sigma` must be right even at a width of
// 0, for which there is on_centre. The caller sees to `grad_coeff` there.
#pragma once

#include "common/rbf/arguments.h"

namespace shallow_ext::radials {
namespace {

enum class Tail {
  vanishes,  // exponentially, or to exactly 0
  lingers,   // as a negative power of u
  grows,
  no_width,  // it is a function of r, not of u
};

// What the formulas need of one centre's width.
template <class V>
struct Width {
  V size;  // |sigma|, capped so that its square is finite
  V uncapped_inv_sigma;
  V inv_sigma;  // capped, so that 0 * inv_sigma is 0 at width 0
  V scale;      // see coeff_scale in radial.h
};

template <class V>
struct Point {
  V value;
  V grad_coeff;  // scale * (d value / dr) / r: times (x - centre), the scaled gradient in x
  V d_sigma;     // d value / d|sigma|
};

// The k-th derivative of grad_coeff in s = r² is terms[k] * per_unit^k. Each function picks a unit,
// a squared length, that keeps its terms within range. On the centre, a derivative that does not
// exist is 0.
template <class V>
struct Higher {
  V per_unit;
  V terms[kMostTangents + 1];
};

// Far enough that exp(-u) is 0 in double, near enough that u² * 0 is not NaN.
constexpr int kFar = 4096;
// Where a width of 0 must give finite derivatives, narrower widths count as this one.
template <class T>
constexpr T kNarrowest = T(sizeof(T) == 4 ? 1e-17 : 1e-138);

SHALLOW_FORMULA V at_most(V v, typename M::T limit) {
  const V top = M::splat(limit);
  return top < v ? top : v;
}
SHALLOW_FORMULA V on_centre(V d2, typename M::T there, V elsewhere) {
  return d2 == T(0) ? M::splat(there) : elsewhere;
}
SHALLOW_FORMULA V decay(V u) { return M::exp2_negative(u * -kLog2E<T>); }
SHALLOW_FORMULA V capped_u(V d2, const Width<V>& w, typename M::T factor, typename M::T limit) {
  return at_most<M>(M::sqrt(d2) * w.inv_sigma * factor, limit);
}
SHALLOW_FORMULA V exact_u(V d2, const Width<V>& w) {
  return on_centre<M>(d2, 0, M::sqrt(d2) * w.uncapped_inv_sigma);
}
SHALLOW_FORMULA V per_d2(V d2) { return on_centre<M>(d2, 0, T(1) / d2); }

SHALLOW_FORMULA Width<V> width_of(V sigma, typename M::T scale) {
  const V size = sigma <= T(0) ? T(0) - sigma : sigma, inverse = T(1) / size;
  return {at_most<M>(size, T(sizeof(T) == 4 ? 1e18 : 1e153)), inverse,
          at_most<M>(inverse, kLargest<T>), M::splat(scale)};
}

// Each term is the last times first, first + step, first + 2 step and so on. For a coefficient that
// goes as (s + constant)^p, per_unit is 1 / (s + constant), `first` is p and `step` is -1.
SHALLOW_FORMULA Higher<V> by_ratios(V per_unit, V coeff, typename M::T first, typename M::T step) {
  Higher<V> higher{per_unit, {coeff}};
  SHALLOW_UNROLL
  for (int k = 0; k < kMostTangents; ++k)
    higher.terms[k + 1] = higher.terms[k] * (first + k * step);
  return higher;
}

template <class T>
struct Series {
  bool decays;
  int lowest;
  T c[kMostTangents + 4];
};

// For a coefficient of factor * Σ c[j] a^(j + lowest), with a in proportion to r. If it `decays`,
// the factor goes as exp(-a), and otherwise it is constant. The unit is s, and s d/ds = a/2 d/da.
SHALLOW_FORMULA Higher<V> by_series(V d2, V coeff, V factor, V a, Series<typename M::T> series) {
  auto& [decays, lowest, c] = series;
  Higher<V> higher{per_d2<M>(d2), {coeff}};
  SHALLOW_UNROLL
  for (int k = 0; k < kMostTangents; ++k) {
    V sum{};
    bool started = false;  // the coefficients are constants, so their zeros cost nothing
    SHALLOW_UNROLL
    for (int j = kMostTangents + 3; j >= 0; --j) {
      c[j] = c[j] * (T(j + lowest) / 2 - k) - (decays && j > 0 ? c[j - 1] / 2 : 0);
      sum = started ? sum * a + c[j] : c[j] - V{};
      started |= c[j] != 0;
    }
    higher.terms[k + 1] = factor * sum;
  }
  return higher;
}

}  // namespace
}  // namespace shallow_ext::radials
