// The optimizer's steps, for both devices.
#pragma once

#include "common/rbm/arguments.h"

namespace shallow_ext {
namespace {  // each instruction set gets a private copy

// One step of the rule in `Optimizer`; `push` is rate * gradient.
template <class V, class T>
SHALLOW_INLINE void momentum_step(V& weight, V& velocity, V push, T momentum, T shrink) {
  velocity = momentum * velocity + push - shrink * weight;
  weight += velocity;
}

// Steps with no gradient are linear in (weight, velocity), so any number of them is a 2 × 2 matrix.
struct IdleSteps {
  double ww, wv, vw, vv;

  SHALLOW_INLINE IdleSteps after(const IdleSteps& o) const {
    return {ww * o.ww + wv * o.vw, ww * o.wv + wv * o.vv, vw * o.ww + vv * o.vw,
            vw * o.wv + vv * o.vv};
  }

  static SHALLOW_INLINE IdleSteps of(int64_t count, double momentum, double shrink) {
    IdleSteps total{1, 0, 0, 1}, power{1 - shrink, momentum, -shrink, momentum};
    for (; count > 0; count >>= 1) {
      if (count & 1) total = total.after(power);
      power = power.after(power);
    }
    return total;
  }

  // Adds the change, since ww is often too close to 1 for float to hold the difference.
  template <class T, class V>
  SHALLOW_INLINE void apply(V& weight, V& velocity) const {
    const V change = T(ww - 1) * weight + T(wv) * velocity;
    velocity = T(vw) * weight + T(vv) * velocity;
    weight += change;
  }
};

}  // namespace
}  // namespace shallow_ext
