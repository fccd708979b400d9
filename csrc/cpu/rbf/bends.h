// The higher derivatives of the radial functions: those of the pull, in s = r².
#pragma once

#include "common/radial.h"
#include "cpu/kernels.h"
#include "cpu/simd/math.h"

namespace shallow_ext::cpu {
namespace {

// The k-th derivative is terms[k] * per_unit^k. Each function picks a unit, a squared length, that
// keeps its terms within range. On the centre, a derivative that does not exist is 0.
template <class V>
struct Bends {
  V per_unit;
  V terms[kMostMoves + 1];
};

template <class T>
struct BendFormulas {
  using V = Vec<T>;
  using Formulas = RadialFormulas<Math<T>>;

  static SHALLOW_INLINE V per_d2(V d2) { return Formulas::on_centre(d2, 0, T(1) / d2); }

  // Each term is the last times first, first + step, first + 2 step and so on.
  static SHALLOW_INLINE Bends<V> by_ratios(V per_unit, V pull, T first, T step) {
    Bends<V> bends{per_unit, {pull}};
    SHALLOW_UNROLL
    for (int k = 0; k < kMostMoves; ++k) bends.terms[k + 1] = bends.terms[k] * (first + k * step);
    return bends;
  }

  // For a pull that goes as (sigma² + s)^power.
  static SHALLOW_INLINE Bends<V> shifted_power(V d2, const Width<V>& w, V pull, T power) {
    return by_ratios(T(1) / (w.size * w.size + d2), pull, power, -1);
  }

  // For a pull of factor * Σ c[j] a^(j + lowest), with a in proportion to r. If `decays`, the
  // factor goes as exp(-a), and otherwise it is constant. The unit is s, and s d/ds = a/2 d/da.
  static SHALLOW_INLINE Bends<V> polynomial(V d2, V pull, V factor, V a, bool decays, int lowest,
                                            std::array<T, kMostMoves + 4> c) {
    Bends<V> bends{per_d2(d2), {pull}};
    SHALLOW_UNROLL
    for (int k = 0; k < kMostMoves; ++k) {
      V sum{};
      bool started = false;  // the coefficients are constants, so their zeros cost nothing
      SHALLOW_UNROLL
      for (int j = kMostMoves + 3; j >= 0; --j) {
        c[j] = c[j] * (T(j + lowest) / 2 - k) - (decays && j > 0 ? c[j - 1] / 2 : 0);
        sum = started ? sum * a + c[j] : splat(c[j]);
        started |= c[j] != 0;
      }
      bends.terms[k + 1] = factor * sum;
    }
    return bends;
  }

  static SHALLOW_INLINE Bends<V> matern(V d2, const Width<V>& w, V pull, T rate, T size, T slope) {
    const V a = Formulas::capped_u(d2, w, rate, Formulas::kFar);
    return polynomial(d2, pull, Formulas::decay(a) * w.gain * w.gain, a, true, 0, {size, slope});
  }

  static SHALLOW_INLINE Bends<V> gaussian(V, const Width<V>& w, V pull) {
    return by_ratios(pull == T(0) ? V{} : w.gain * w.gain, pull, -0.5, 0);
  }

  static SHALLOW_INLINE Bends<V> linear(V d2, const Width<V>&, V pull) {
    return by_ratios(per_d2(d2), Formulas::on_centre(d2, 0, pull), -0.5, -1);
  }

  static SHALLOW_INLINE Bends<V> inverse_quadratic(V d2, const Width<V>& w, V pull) {
    return shifted_power(d2, w, pull, -2);
  }

  static SHALLOW_INLINE Bends<V> multiquadric(V d2, const Width<V>& w, V pull) {
    return shifted_power(d2, w, pull, -0.5);
  }

  static SHALLOW_INLINE Bends<V> inverse_multiquadric(V d2, const Width<V>& w, V pull) {
    return shifted_power(d2, w, pull, -1.5);
  }

  static SHALLOW_INLINE Bends<V> exponential(V d2, const Width<V>& w, V pull) {
    pull = Formulas::on_centre(d2, 0, pull);
    return polynomial(d2, pull, pull, Formulas::capped_u(d2, w, 1, Formulas::kFar), true, -1, {1});
  }

  static SHALLOW_INLINE Bends<V> matern32(V d2, const Width<V>& w, V pull) {
    return matern(d2, w, pull, std::sqrt(T(3)), -3, 0);
  }

  static SHALLOW_INLINE Bends<V> matern52(V d2, const Width<V>& w, V pull) {
    Bends<V> bends = matern(d2, w, pull, std::sqrt(T(5)), T(-5) / 3, T(-5) / 3);
    // Its fourth derivative exists on the centre.
    bends.per_unit = d2 == T(0) ? w.gain * w.gain : bends.per_unit;
    bends.terms[1] = d2 == T(0) ? pull * T(-2.5) : bends.terms[1];
    return bends;
  }

  static SHALLOW_INLINE Bends<V> thin_plate(V d2, const Width<V>& w, V pull) {
    Bends<V> bends{per_d2(d2), {Formulas::on_centre(d2, 0, pull), w.inverse * w.inverse}};
    SHALLOW_UNROLL
    for (int k = 1; k < kMostMoves; ++k) bends.terms[k + 1] = bends.terms[k] * T(-k);
    return bends;
  }

  static SHALLOW_INLINE Bends<V> cubic(V d2, const Width<V>&, V pull) {
    return by_ratios(per_d2(d2), pull, 0.5, -1);
  }

  static SHALLOW_INLINE Bends<V> wendland(V d2, const Width<V>& w, V pull) {
    const V u = Formulas::capped_u(d2, w, 1, 1);
    const V factor = u == T(1) ? V{} : w.gain * w.gain;
    return polynomial(d2, pull, factor, u, false, 0, {-20, 60, -60, 20});
  }

  static SHALLOW_INLINE Bends<V> squared_distance(V, const Width<V>&, V pull) {
    return by_ratios(V{}, pull, 0, 0);
  }

  static SHALLOW_INLINE Bends<V> scaled_distance(V d2, const Width<V>& w, V pull) {
    return linear(d2, w, pull);
  }
};

// The width's scale must be 1.
template <Radial radial, class T>
SHALLOW_INLINE Bends<Vec<T>> bends_at(Vec<T> d2, const Width<Vec<T>>& width) {
#define SHALLOW_CHOOSE(name)                                                                \
  if constexpr (radial == Radial::name) {                                                   \
    return BendFormulas<T>::name(d2, width, RadialFormulas<Math<T>>::name(d2, width).pull); \
  }
  SHALLOW_RADIALS(SHALLOW_CHOOSE)
#undef SHALLOW_CHOOSE
  __builtin_unreachable();
}

}  // namespace
}  // namespace shallow_ext::cpu
