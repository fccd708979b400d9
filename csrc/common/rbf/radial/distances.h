// Not kernels that users name. They let r² itself, and the u that a callable takes, share the code.
#pragma once

#include "common/rbf/radial/formula.h"

namespace shallow_ext::radials {
namespace {

// r²
struct squared_distance {
  static constexpr Tail kTail = Tail::no_width;

  SHALLOW_FORMULA Point<V> point(V d2, const Width<V>& w) {
    return {d2, T(2) * w.scale, M::splat(0)};
  }
  SHALLOW_FORMULA Higher<V> higher(V, const Width<V>&, V coeff) {
    return by_ratios<M>(V{}, coeff, 0, 0);
  }
};

// u
struct scaled_distance {
  static constexpr Tail kTail = Tail::grows;

  SHALLOW_FORMULA Point<V> point(V d2, const Width<V>& w) {
    const V r = M::sqrt(d2), inv_sigma = at_most<M>(w.inv_sigma, 1 / kNarrowest<T>);
    // Finite, for an incoming gradient of 0.
    const V slope = at_most<M>(r * inv_sigma * inv_sigma, kLargest<T>);
    return {r * inv_sigma, inv_sigma * w.scale * M::reciprocal(r),
            inv_sigma < w.inv_sigma ? M::splat(0) : -slope};
  }
  SHALLOW_FORMULA Higher<V> higher(V d2, const Width<V>&, V coeff) {
    return by_ratios<M>(per_d2<M>(d2), on_centre<M>(d2, 0, coeff), -0.5, -1);
  }
};

}  // namespace
}  // namespace shallow_ext::radials
