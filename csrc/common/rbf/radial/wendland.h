// Wendland's C² function, which is 0 from u = 1 on.
#pragma once

#include "common/rbf/radial/formula.h"

namespace shallow_ext::radials {
namespace {

// (1 - u)⁴ (4u + 1)
struct wendland {
  static constexpr Tail kTail = Tail::vanishes;

  SHALLOW_FORMULA Point<V> point(V d2, const Width<V>& w) {
    const V u = capped_u<M>(d2, w, 1, 1);
    const V t = T(1) - u;
    const V cube = t * t * t;
    const V slope = cube * w.inv_sigma;
    return {cube * t * (T(4) * u + T(1)), T(-20) * slope * (w.inv_sigma * w.scale),
            slope * u * u * T(20)};
  }
  SHALLOW_FORMULA Point<V> log_point(V d2, const Width<V>& w) {
    const V u = capped_u<M>(d2, w, 1, 1), t = M::add(-u, M::splat(1)),
            linear = M::add(T(4) * u, M::splat(1));
    const V slope = T(20) * M::reciprocal(t * linear);
    return {t == T(0) ? M::splat(-kInfinity<T>) : M::log(t * t * (t * t) * linear),
            -slope * (w.inv_sigma * w.scale) * w.inv_sigma, slope * u * u * w.inv_sigma};
  }
  SHALLOW_FORMULA Higher<V> higher(V d2, const Width<V>& w, V coeff) {
    const V u = capped_u<M>(d2, w, 1, 1), factor = u == T(1) ? V{} : w.inv_sigma * w.inv_sigma;
    return by_series<M>(d2, coeff, factor, u, {false, 0, {-20, 60, -60, 20}});
  }
};

}  // namespace
}  // namespace shallow_ext::radials
