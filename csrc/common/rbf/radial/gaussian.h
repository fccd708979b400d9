// The Gaussian.
#pragma once

#include "common/rbf/radial/formula.h"

namespace shallow_ext::radials {
namespace {

// exp(-u² / 2)
struct gaussian {
  static constexpr Tail kTail = Tail::vanishes;

  SHALLOW_FORMULA Point<V> point(V d2, const Width<V>& w) {
    const V d2_per_sigma = d2 * w.inv_sigma;
    const V value = M::exp2_negative(d2_per_sigma * (w.inv_sigma * (kLog2E<T> / -2)));
    const V slope = value * w.inv_sigma;
    return {value, -slope * (w.inv_sigma * w.scale),
            slope * at_most<M>(d2_per_sigma * w.inv_sigma, kFar)};
  }
  SHALLOW_FORMULA Point<V> log_point(V d2, const Width<V>& w) {
    const V u2 = d2 * w.inv_sigma * w.inv_sigma;
    return {u2 * T(-0.5), -w.inv_sigma * (w.inv_sigma * w.scale), u2 * w.inv_sigma};
  }
  SHALLOW_FORMULA Higher<V> higher(V, const Width<V>& w, V coeff) {
    return by_ratios<M>(coeff == T(0) ? V{} : w.inv_sigma * w.inv_sigma, coeff, -0.5, 0);
  }
};

}  // namespace
}  // namespace shallow_ext::radials
