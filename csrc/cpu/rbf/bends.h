// The higher derivatives of the radial functions: those of the coefficient, in s = r².
#pragma once

#include "common/rbf/radial.h"
#include "cpu/kernels.h"
#include "cpu/simd/math.h"

namespace shallow_ext::cpu {
namespace {

// The k-th derivative is terms[k] * per_unit^k. Each function picks a unit, a squared length, that
// keeps its terms within range. On the centre, a derivative that does not exist is 0.
template <class V>
struct HigherDerivatives {
  V per_unit;
  V terms[kMostTangents + 1];
};

template <class T>
struct BendFormulas {
  using V = Vec<T>;
  using Formulas = RadialFormulas<Math<T>>;

  static SHALLOW_INLINE V per_d2(V d2) { return Formulas::on_centre(d2, 0, T(1) / d2); }

  // Each term is the last times first, first + step, first + 2 step and so on.
  static SHALLOW_INLINE HigherDerivatives<V> by_ratios(V per_unit, V grad_coeff, T first, T step) {
    HigherDerivatives<V> higher{per_unit, {grad_coeff}};
    SHALLOW_UNROLL
    for (int k = 0; k < kMostTangents; ++k)
      higher.terms[k + 1] = higher.terms[k] * (first + k * step);
    return higher;
  }

  // For a coefficient that goes as (sigma² + s)^power.
  static SHALLOW_INLINE HigherDerivatives<V> shifted_power(V d2, const Width<V>& w, V grad_coeff,
                                                           T power) {
    return by_ratios(T(1) / (w.size * w.size + d2), grad_coeff, power, -1);
  }

  // For a coefficient of factor * Σ c[j] a^(j + lowest), with a in proportion to r. If `decays`,
  // the factor goes as exp(-a), and otherwise it is constant. The unit is s, and s d/ds = a/2 d/da.
  static SHALLOW_INLINE HigherDerivatives<V> polynomial(V d2, V grad_coeff, V factor, V a,
                                                        bool decays, int lowest,
                                                        std::array<T, kMostTangents + 4> c) {
    HigherDerivatives<V> higher{per_d2(d2), {grad_coeff}};
    SHALLOW_UNROLL
    for (int k = 0; k < kMostTangents; ++k) {
      V sum{};
      bool started = false;  // the coefficients are constants, so their zeros cost nothing
      SHALLOW_UNROLL
      for (int j = kMostTangents + 3; j >= 0; --j) {
        c[j] = c[j] * (T(j + lowest) / 2 - k) - (decays && j > 0 ? c[j - 1] / 2 : 0);
        sum = started ? sum * a + c[j] : splat(c[j]);
        started |= c[j] != 0;
      }
      higher.terms[k + 1] = factor * sum;
    }
    return higher;
  }

  static SHALLOW_INLINE HigherDerivatives<V> matern(V d2, const Width<V>& w, V grad_coeff, T rate,
                                                    T size, T slope) {
    const V a = Formulas::capped_u(d2, w, rate, Formulas::kFar);
    return polynomial(d2, grad_coeff, Formulas::decay(a) * w.inv_sigma * w.inv_sigma, a, true, 0,
                      {size, slope});
  }

  static SHALLOW_INLINE HigherDerivatives<V> gaussian(V, const Width<V>& w, V grad_coeff) {
    return by_ratios(grad_coeff == T(0) ? V{} : w.inv_sigma * w.inv_sigma, grad_coeff, -0.5, 0);
  }

  static SHALLOW_INLINE HigherDerivatives<V> linear(V d2, const Width<V>&, V grad_coeff) {
    return by_ratios(per_d2(d2), Formulas::on_centre(d2, 0, grad_coeff), -0.5, -1);
  }

  static SHALLOW_INLINE HigherDerivatives<V> inverse_quadratic(V d2, const Width<V>& w,
                                                               V grad_coeff) {
    return shifted_power(d2, w, grad_coeff, -2);
  }

  static SHALLOW_INLINE HigherDerivatives<V> multiquadric(V d2, const Width<V>& w, V grad_coeff) {
    return shifted_power(d2, w, grad_coeff, -0.5);
  }

  static SHALLOW_INLINE HigherDerivatives<V> inverse_multiquadric(V d2, const Width<V>& w,
                                                                  V grad_coeff) {
    return shifted_power(d2, w, grad_coeff, -1.5);
  }

  static SHALLOW_INLINE HigherDerivatives<V> exponential(V d2, const Width<V>& w, V grad_coeff) {
    grad_coeff = Formulas::on_centre(d2, 0, grad_coeff);
    return polynomial(d2, grad_coeff, grad_coeff, Formulas::capped_u(d2, w, 1, Formulas::kFar),
                      true, -1, {1});
  }

  static SHALLOW_INLINE HigherDerivatives<V> matern32(V d2, const Width<V>& w, V grad_coeff) {
    return matern(d2, w, grad_coeff, std::sqrt(T(3)), -3, 0);
  }

  static SHALLOW_INLINE HigherDerivatives<V> matern52(V d2, const Width<V>& w, V grad_coeff) {
    HigherDerivatives<V> higher = matern(d2, w, grad_coeff, std::sqrt(T(5)), T(-5) / 3, T(-5) / 3);
    // Its fourth derivative exists on the centre.
    higher.per_unit = d2 == T(0) ? w.inv_sigma * w.inv_sigma : higher.per_unit;
    higher.terms[1] = d2 == T(0) ? grad_coeff * T(-2.5) : higher.terms[1];
    return higher;
  }

  static SHALLOW_INLINE HigherDerivatives<V> thin_plate(V d2, const Width<V>& w, V grad_coeff) {
    HigherDerivatives<V> higher{
        per_d2(d2),
        {Formulas::on_centre(d2, 0, grad_coeff), w.uncapped_inv_sigma * w.uncapped_inv_sigma}};
    SHALLOW_UNROLL
    for (int k = 1; k < kMostTangents; ++k) higher.terms[k + 1] = higher.terms[k] * T(-k);
    return higher;
  }

  static SHALLOW_INLINE HigherDerivatives<V> cubic(V d2, const Width<V>&, V grad_coeff) {
    return by_ratios(per_d2(d2), grad_coeff, 0.5, -1);
  }

  static SHALLOW_INLINE HigherDerivatives<V> wendland(V d2, const Width<V>& w, V grad_coeff) {
    const V u = Formulas::capped_u(d2, w, 1, 1);
    const V factor = u == T(1) ? V{} : w.inv_sigma * w.inv_sigma;
    return polynomial(d2, grad_coeff, factor, u, false, 0, {-20, 60, -60, 20});
  }

  static SHALLOW_INLINE HigherDerivatives<V> squared_distance(V, const Width<V>&, V grad_coeff) {
    return by_ratios(V{}, grad_coeff, 0, 0);
  }

  static SHALLOW_INLINE HigherDerivatives<V> scaled_distance(V d2, const Width<V>& w,
                                                             V grad_coeff) {
    return linear(d2, w, grad_coeff);
  }
};

// The width's scale must be 1.
template <Radial radial, class T>
SHALLOW_INLINE HigherDerivatives<Vec<T>> higher_at(Vec<T> d2, const Width<Vec<T>>& width) {
#define SHALLOW_CHOOSE(name)                                                                      \
  if constexpr (radial == Radial::name) {                                                         \
    return BendFormulas<T>::name(d2, width, RadialFormulas<Math<T>>::name(d2, width).grad_coeff); \
  }
  SHALLOW_RADIALS(SHALLOW_CHOOSE)
#undef SHALLOW_CHOOSE
  __builtin_unreachable();
}

}  // namespace
}  // namespace shallow_ext::cpu
