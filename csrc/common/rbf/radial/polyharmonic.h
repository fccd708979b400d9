// The polyharmonic splines.
#pragma once

#include "common/rbf/radial/formula.h"

namespace shallow_ext::radials {
namespace {

// 1 - r
struct linear {
  static constexpr Tail kTail = Tail::no_width;

  SHALLOW_FORMULA Point<V> point(V d2, const Width<V>& w) {
    const V r = M::sqrt(d2);
    return {T(1) - r, -w.scale * M::reciprocal(r), M::splat(0)};
  }
  SHALLOW_FORMULA Higher<V> higher(V d2, const Width<V>&, V coeff) {
    return by_ratios<M>(per_d2<M>(d2), on_centre<M>(d2, 0, coeff), -0.5, -1);
  }
};

// u² ln u
struct thin_plate {
  static constexpr Tail kTail = Tail::grows;

  SHALLOW_FORMULA Point<V> point(V d2, const Width<V>& w) {
    const V u = exact_u<M>(d2, w), inverse = w.uncapped_inv_sigma;
    const V log = on_centre<M>(u, 0, M::log(u));
    const V slope = (T(2) * log + T(1)) * inverse;
    return {u * u * log, slope * (inverse * w.scale), on_centre<M>(d2, 0, -slope * u * u)};
  }
  SHALLOW_FORMULA Higher<V> higher(V d2, const Width<V>& w, V coeff) {
    const V inverse = w.uncapped_inv_sigma;
    Higher<V> higher{per_d2<M>(d2), {on_centre<M>(d2, 0, coeff), inverse * inverse}};
    SHALLOW_UNROLL
    for (int k = 1; k < kMostTangents; ++k) higher.terms[k + 1] = higher.terms[k] * T(-k);
    return higher;
  }
};

// u³
struct cubic {
  static constexpr Tail kTail = Tail::grows;

  SHALLOW_FORMULA Point<V> point(V d2, const Width<V>& w) {
    const V u = exact_u<M>(d2, w);
    const V slope = T(3) * u * w.inv_sigma;
    return {u * u * u, slope * (w.inv_sigma * w.scale), -slope * u * u};
  }
  SHALLOW_FORMULA Higher<V> higher(V d2, const Width<V>&, V coeff) {
    return by_ratios<M>(per_d2<M>(d2), coeff, 0.5, -1);
  }
};

// u⁵
struct quintic {
  static constexpr Tail kTail = Tail::grows;

  SHALLOW_FORMULA Point<V> point(V d2, const Width<V>& w) {
    const V u = exact_u<M>(d2, w), cube = u * u * u;
    const V slope = T(5) * cube * w.inv_sigma;
    return {cube * u * u, slope * (w.inv_sigma * w.scale), -slope * u * u};
  }
  SHALLOW_FORMULA Higher<V> higher(V d2, const Width<V>&, V coeff) {
    return by_ratios<M>(per_d2<M>(d2), coeff, 1.5, -1);
  }
};

}  // namespace
}  // namespace shallow_ext::radials
