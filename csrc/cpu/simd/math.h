// Elementary functions on SIMD vectors: the arithmetic that the formulas in common/ ask for.
#pragma once

#include "cpu/simd/vector.h"

namespace shallow_ext::cpu {
namespace {

template <class Scalar>
struct Math {
  using T = Scalar;
  using V = Vec<T>;
  using Unsigned = Vec<std::make_unsigned_t<Bits<T>>>;

  static constexpr bool kSingle = sizeof(T) == 4;
  static constexpr int kFractionBits = kSingle ? 23 : 52;
  static constexpr int kBias = kSingle ? 127 : 1023;
  static constexpr double kLn2 = 0.6931471805599453;
  // A small integer added to this lands in the lowest bits, rounded to nearest.
  static constexpr T kShifter = T(1.5) * T(int64_t(1) << kFractionBits);

  static SHALLOW_INLINE V splat(T value) {
    V vector = cpu::splat(value);
#ifdef __x86_64__
    asm("" : "+v"(vector));  // GCC finds no min or max instruction for a bound that it can see
#endif
    return vector;
  }

  static SHALLOW_INLINE V add(V a, V b) { return in_register(a) + in_register(b); }
  static SHALLOW_INLINE V reciprocal(V v) { return T(1) / v; }

  static SHALLOW_INLINE V sqrt(V v) {
#if SHALLOW_VECTOR_BYTES == 64
    if constexpr (kSingle) return _mm512_maskz_sqrt_ps(0xFFFF, v);
    if constexpr (!kSingle) return _mm512_maskz_sqrt_pd(0xFF, v);
#elif SHALLOW_VECTOR_BYTES == 32
    if constexpr (kSingle) return _mm256_sqrt_ps(v);
    if constexpr (!kSingle) return _mm256_sqrt_pd(v);
#else
    for (int lane = 0; lane < kLanes<T>; ++lane) v[lane] = std::sqrt(v[lane]);
    return v;
#endif
  }

  static SHALLOW_INLINE V exp2_negative(V t) {
    const V lowest = splat(-kBias);
    t = t < lowest ? lowest : t;
#if SHALLOW_VECTOR_BYTES == 64
    if constexpr (kSingle) {  // relies on FlushToZero for the lowest exponent
      const V fraction = _mm512_maskz_reduce_ps(0xFFFF, t, _MM_FROUND_TO_NEAREST_INT);
      return _mm512_maskz_scalef_ps(0xFFFF, exp2_series<0>(fraction), t - fraction);
    }
#endif
    const V shifted = t + (kShifter + kBias);
    const V fraction = t - (shifted - (kShifter + kBias));
    // The lowest exponent gives all bits clear, so that what would underflow is 0.
    return exp2_series<0>(fraction) * V(Unsigned(shifted) << kFractionBits);
  }

  static SHALLOW_INLINE V log(V v) {
    // v = 2^exponent * m with m in [√½, √2), and ln m = 2 atanh((m - 1) / (m + 1)).
    const Unsigned root_half = Unsigned(splat(T(0.7071067811865476)));
    const Unsigned one = Unsigned(splat(1));
    const Unsigned biased = (Unsigned(v) + (one - root_half)) >> kFractionBits;
    const V m = V(Unsigned(v) - (biased << kFractionBits) + one);
    const V exponent = V(biased + Unsigned(splat(kShifter))) - (kShifter + kBias);
    const V z = (m - T(1)) / (m + T(1));
    return v < kInfinity<T> ? exponent * T(kLn2) + z * atanh_series<1>(z * z) : v;
  }

 private:
  static constexpr double exp2_coefficient(int power) {
    return power == 0 ? 1 : exp2_coefficient(power - 1) * kLn2 / power;
  }

  // On [-½, ½] these many terms reach the last bit.
  template <int power>
  static SHALLOW_INLINE V exp2_series(V f) {
    constexpr T coefficient = T(exp2_coefficient(power));
    if constexpr (power == (kSingle ? 6 : 12)) {
      return cpu::splat(coefficient);
    } else {
      // Two terms a step, which halves the chain of dependent operations.
      constexpr T next = T(exp2_coefficient(power + 1));
      return (coefficient + next * f) + (f * f) * exp2_series<power + 2>(f);
    }
  }

  template <int power>
  static SHALLOW_INLINE V atanh_series(V z2) {
    if constexpr (power == (kSingle ? 9 : 21)) {
      return splat(T(2) / power);
    } else {
      return T(2) / power + z2 * atanh_series<power + 2>(z2);
    }
  }
};

}  // namespace
}  // namespace shallow_ext::cpu
