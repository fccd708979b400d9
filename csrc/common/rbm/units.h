// The kinds of unit. Hidden units are binary, and each kernel takes the kind of its visible ones.
// `M` is the arithmetic described in rbf/radial/formula.h.
#pragma once

#include "common/rbm/arguments.h"

namespace shallow_ext {

// 0 or 1, or a probability. A negative value is missing.
struct Binary {
  static constexpr int kHighest = 1;  // a masked batch may hold no more

  template <class V>
  static SHALLOW_INLINE auto is_missing(V value) {
    return value < 0;
  }

  SHALLOW_FORMULA V mean(V logit) {
    const V e = M::exp2_negative((logit < T(0) ? logit : -logit) * kLog2E<T>);
    return (logit < T(0) ? e : M::splat(1)) * M::reciprocal(T(1) + e);
  }

  // A NaN mean gives a NaN draw, so that a diverged model never looks like a row of zeros.
  SHALLOW_FORMULA V draw(V mean, V uniform) { return uniform < mean ? M::splat(1) : mean * T(0); }
};

}  // namespace shallow_ext
