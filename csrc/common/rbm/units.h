// The kinds of unit. Hidden units are binary, and each kernel takes the kind of its visible ones.
// `M` is the arithmetic described in rbf/radial/formula.h. For a UnitChain each kind has:
//
//   is_missing(value)
//   input(value, state, sigma)     what that slot feeds the hidden units
//   sample(slots, beta, sigma, uniform)
//
// where slots.field(state) is b + hW, slots.states their number, and slots.room(state) holds a V.
#pragma once

#include <cmath>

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

  SHALLOW_FORMULA V input(V value, int64_t, V) { return value; }

  template <class M, class Slots, class T = typename M::T, class V = typename M::V>
  static SHALLOW_INLINE V sample(const Slots& slots, T beta, V, V uniform) {
    return draw<M>(mean<M>(beta * slots.field(0)), uniform);
  }
};

// Any real number. NaN is missing.
struct Gaussian {
  template <class V>
  static SHALLOW_INLINE auto is_missing(V value) {
    return value != value;
  }

  SHALLOW_FORMULA V input(V value, int64_t, V sigma) { return value / (sigma * sigma); }

  template <class M, class Slots, class T = typename M::T, class V = typename M::V>
  static SHALLOW_INLINE V sample(const Slots& slots, T beta, V sigma, V uniform) {
    return slots.field(0) +
           sigma * std::sqrt(2 / beta) * inverse_erf<M>(T(2) * uniform + T(0x1p-24 - 1));
  }

 private:
  // To float32's precision, by the polynomials of Giles (2010).
  SHALLOW_FORMULA V inverse_erf(V x) {
    constexpr float kMiddle[] = {2.81022636e-8f,  3.43273939e-7f, -3.5233877e-6f,
                                 -4.39150654e-6f, 2.1858087e-4f,  -1.25372503e-3f,
                                 -4.17768164e-3f, 0.246640727f,   1.50140941f};
    constexpr float kTail[] = {-2.00214257e-4f, 1.00950558e-4f, 1.34934322e-3f,
                               -3.67342844e-3f, 5.73950773e-3f, -7.6224613e-3f,
                               9.43887047e-3f,  1.00167406f,    2.83297682f};
    const V w = -M::log((T(1) - x) * (T(1) + x));
    const V near = w - T(2.5), far = M::sqrt(w) - T(3);
    V middle{}, tail{};
    SHALLOW_UNROLL
    for (int n = 0; n < 9; ++n)
      middle = middle * near + T(kMiddle[n]), tail = tail * far + T(kTail[n]);
    return x * (w < T(5) ? middle : tail);
  }
};

// A whole number from 0 to states - 1. A negative value is missing.
struct Categorical {
  template <class V>
  static SHALLOW_INLINE auto is_missing(V value) {
    return value < 0;
  }

  SHALLOW_FORMULA V input(V value, int64_t state, V) {
    return value == T(state) ? M::splat(1) : value * T(0);
  }

  // The first state whose running sum passes the uniform's share of the total.
  template <class M, class Slots, class T = typename M::T, class V = typename M::V>
  static SHALLOW_INLINE V sample(const Slots& slots, T beta, V, V uniform) {
    V highest = slots.field(0), total{};
    for (int64_t s = 1; s < slots.states; ++s)
      highest = slots.field(s) > highest ? slots.field(s) : highest;
    for (int64_t s = 0; s < slots.states; ++s) {
      slots.room(s) = total += M::exp2_negative((slots.field(s) - highest) * (beta * kLog2E<T>));
    }
    const V goal = uniform * total;
    V state = total * T(0);
    for (int64_t s = 0; s + 1 < slots.states; ++s)
      state += slots.room(s) <= goal ? M::splat(1) : V{};
    return state;
  }
};

template <class Body>
inline void with_unit(Visible kind, const Body& body) {
  kind == Visible::binary     ? body(Binary())
  : kind == Visible::gaussian ? body(Gaussian())
                              : body(Categorical());
}

// Logits are kept from step to step, and follow the units that changed. A fresh sum this often
// keeps their rounding from building up.
constexpr int kStepsPerFreshSum = 32;

}  // namespace shallow_ext
