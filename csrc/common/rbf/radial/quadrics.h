// Powers of 1 + u².
#pragma once

#include "common/rbf/radial/formula.h"

namespace shallow_ext::radials {
namespace {

// The logarithm of (1 + u²)^power.
SHALLOW_FORMULA Point<V> log_of_power(V d2, const Width<V>& w, typename M::T power) {
  const V u2 = d2 * w.inv_sigma * w.inv_sigma, base = M::add(u2, M::splat(1));
  const V slope = 2 * power * M::reciprocal(base);
  return {power * M::log(base), slope * (w.inv_sigma * w.scale) * w.inv_sigma,
          -slope * u2 * w.inv_sigma};
}

// 1 / (1 + u²)
struct inverse_quadratic {
  static constexpr Tail kTail = Tail::lingers;

  SHALLOW_FORMULA Point<V> point(V d2, const Width<V>& w) {
    const V t = M::reciprocal(w.size * w.size + d2);
    const V value = w.size * w.size * t;
    return {on_centre<M>(d2, 1, value), T(-2) * value * (t * w.scale),
            on_centre<M>(d2, 0, T(2) * (w.size * t) * (d2 * t))};
  }
  SHALLOW_FORMULA Point<V> log_point(V d2, const Width<V>& w) { return log_of_power<M>(d2, w, -1); }
  SHALLOW_FORMULA Higher<V> higher(V d2, const Width<V>& w, V coeff) {
    return by_ratios<M>(T(1) / (w.size * w.size + d2), coeff, -2, -1);
  }
};

// √(1 + u²)
struct multiquadric {
  static constexpr Tail kTail = Tail::grows;

  SHALLOW_FORMULA Point<V> point(V d2, const Width<V>& w) {
    const V root = M::sqrt(w.size * w.size + d2), inverse = w.uncapped_inv_sigma;
    const V t = M::reciprocal(root);
    return {on_centre<M>(d2, 1, root * inverse), t * (inverse * w.scale),
            on_centre<M>(d2, 0, -(d2 * t) * inverse * inverse)};
  }
  SHALLOW_FORMULA Higher<V> higher(V d2, const Width<V>& w, V coeff) {
    return by_ratios<M>(T(1) / (w.size * w.size + d2), coeff, -0.5, -1);
  }
};

// 1 / √(1 + u²)
struct inverse_multiquadric {
  static constexpr Tail kTail = Tail::lingers;

  SHALLOW_FORMULA Point<V> point(V d2, const Width<V>& w) {
    const V t = M::reciprocal(M::sqrt(w.size * w.size + d2));
    const V value = w.size * t;
    return {on_centre<M>(d2, 1, value), -value * (t * t * w.scale),
            on_centre<M>(d2, 0, d2 * t * t * t)};
  }
  SHALLOW_FORMULA Point<V> log_point(V d2, const Width<V>& w) {
    return log_of_power<M>(d2, w, -0.5);
  }
  SHALLOW_FORMULA Higher<V> higher(V d2, const Width<V>& w, V coeff) {
    return by_ratios<M>(T(1) / (w.size * w.size + d2), coeff, -1.5, -1);
  }
};

}  // namespace
}  // namespace shallow_ext::radials
