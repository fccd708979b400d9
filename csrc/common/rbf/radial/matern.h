// The Matérn functions of order 1/2, 3/2 and 5/2.
#pragma once

#include "common/rbf/radial/formula.h"

namespace shallow_ext::radials {
namespace {

// Beside an a this large, the logarithm of its polynomial no longer counts.
constexpr double kHuge = 1e18;

// exp(-u)
struct exponential {
  static constexpr Tail kTail = Tail::vanishes;

  SHALLOW_FORMULA Point<V> point(V d2, const Width<V>& w) {
    const V r = M::sqrt(d2);
    const V u = at_most<M>(r * w.inv_sigma, kFar);
    const V value = decay<M>(u);
    return {value, -value * (w.inv_sigma * w.scale) * M::reciprocal(r), value * u * w.inv_sigma};
  }
  SHALLOW_FORMULA Point<V> log_point(V d2, const Width<V>& w) {
    const V r = M::sqrt(d2), u = r * w.inv_sigma;
    return {-u, -(w.inv_sigma * w.scale) * M::reciprocal(r), u * w.inv_sigma};
  }
  SHALLOW_FORMULA Higher<V> higher(V d2, const Width<V>& w, V coeff) {
    coeff = on_centre<M>(d2, 0, coeff);
    return by_series<M>(d2, coeff, coeff, capped_u<M>(d2, w, 1, kFar), {true, -1, {1}});
  }
};

// (1 + a) exp(-a), with a = √3 u
struct matern32 {
  static constexpr Tail kTail = Tail::vanishes;
  static constexpr double kRate = 1.7320508075688772;

  SHALLOW_FORMULA Point<V> point(V d2, const Width<V>& w) {
    const V a = capped_u<M>(d2, w, T(kRate), kFar), e = decay<M>(a);
    const V slope = e * w.inv_sigma;
    return {e + a * e, T(-3) * slope * (w.inv_sigma * w.scale), slope * a * a};
  }
  SHALLOW_FORMULA Point<V> log_point(V d2, const Width<V>& w) {
    const V a = M::sqrt(d2) * w.inv_sigma * T(kRate), b = at_most<M>(a, T(kHuge));
    const V factor = M::add(b, M::splat(1)), t = M::reciprocal(factor);
    return {M::add(M::log(factor), -a), T(-3) * t * (w.inv_sigma * w.scale) * w.inv_sigma,
            b * t * a * w.inv_sigma};
  }
  SHALLOW_FORMULA Higher<V> higher(V d2, const Width<V>& w, V coeff) {
    const V a = capped_u<M>(d2, w, T(kRate), kFar);
    return by_series<M>(d2, coeff, decay<M>(a) * w.inv_sigma * w.inv_sigma, a, {true, 0, {-3}});
  }
};

// (1 + a + a² / 3) exp(-a), with a = √5 u
struct matern52 {
  static constexpr Tail kTail = Tail::vanishes;
  static constexpr double kRate = 2.23606797749979;

  SHALLOW_FORMULA Point<V> point(V d2, const Width<V>& w) {
    const V a = capped_u<M>(d2, w, T(kRate), kFar), e = decay<M>(a);
    const V slope = (e + a * e) * (w.inv_sigma * T(1.0 / 3));
    return {e + a * e * (T(1) + a * T(1.0 / 3)), T(-5) * slope * (w.inv_sigma * w.scale),
            slope * a * a};
  }
  SHALLOW_FORMULA Point<V> log_point(V d2, const Width<V>& w) {
    const V a = M::sqrt(d2) * w.inv_sigma * T(kRate), b = at_most<M>(a, T(kHuge));
    const V linear = M::add(b, M::splat(1)), factor = M::add(linear, b * b * T(1.0 / 3));
    const V t = linear * M::reciprocal(T(3) * factor);
    return {M::add(M::log(factor), -a), T(-5) * t * (w.inv_sigma * w.scale) * w.inv_sigma,
            b * t * a * w.inv_sigma};
  }
  SHALLOW_FORMULA Higher<V> higher(V d2, const Width<V>& w, V coeff) {
    const V a = capped_u<M>(d2, w, T(kRate), kFar),
            factor = decay<M>(a) * w.inv_sigma * w.inv_sigma;
    Higher<V> higher = by_series<M>(d2, coeff, factor, a, {true, 0, {T(-5) / 3, T(-5) / 3}});
    // Its fourth derivative exists on the centre.
    higher.per_unit = d2 == T(0) ? w.inv_sigma * w.inv_sigma : higher.per_unit;
    higher.terms[1] = d2 == T(0) ? coeff * T(-2.5) : higher.terms[1];
    return higher;
  }
};

}  // namespace
}  // namespace shallow_ext::radials
