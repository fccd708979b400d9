// One pair's share of a derivative along several tangents, and of that derivative's gradients.
//
// A pair's first gradient in x is grad_coeff (x - c). If x varies by y and c by d, that changes by
//
//   (the change in grad_coeff) (x - c) + grad_coeff (y - d).
//
// Both terms have the form of a first gradient: one over the points, and one over their tangents.
// Only the first tangent may move the centres and the widths.
#pragma once

#include "common/rbf/radial.h"

namespace shallow_ext {
namespace {

// What a pair needs of its centre's width.
template <class V>
struct WidthTangent {
  Width<V> width;
  V per_sigma;  // 0 where nothing depends on the width
  V growth;     // its tangent, as a share of itself

  template <class M, class T = typename M::T>
  static SHALLOW_INLINE WidthTangent of(Radial radial, V sigma, V tangent) {
    constexpr T kNarrowest = radials::kNarrowest<T>;
    const auto narrow = (sigma < kNarrowest) & (sigma > -kNarrowest);
    const V per_sigma = !uses_width(radial) ? V{} : narrow ? V{} : T(1) / sigma;
    return {width_of<M>(narrow ? M::splat(kNarrowest) : sigma, 1), per_sigma, tangent * per_sigma};
  }

  // From the sum of its pairs' `scaling`.
  template <class M>
  SHALLOW_INLINE V gradient(V scaling) const {
    return per_sigma == typename M::T(0) ? V{} : -per_sigma * scaling;
  }
};

template <class Function, class M, class V>
SHALLOW_INLINE radials::Higher<V> higher_terms(V d2, const Width<V>& width) {
  return Function::template higher<M>(d2, width, Function::template point<M>(d2, width).grad_coeff);
}

template <class V, int tangents>
struct DirectionalTerms {
  V value;                     // the derivative of φ along all the tangents
  V grad_coeff;                // its gradient in x has this times x - c,
  V tangent_coeffs[tangents];  // and each of these times that tangent's y - d
  V scaling;                   // -sigma times its gradient in sigma
};

// The chain rule for a function of s = |x - c|². Its first derivative along a tangent is 2
// projection, its second along two is 2 overlap, and it has no third. A set of tangents is a bit
// for each.
template <class M, int tangents>
struct DirectionalPair {
  using T = typename M::T;
  using V = typename M::V;
  radials::Higher<V> higher;
  V projections[tangents];         // (x - c)·(y - d)
  V overlaps[tangents][tangents];  // [i][j], for i < j, is the product of those tangents' y - d

  template <bool grows = true>
  SHALLOW_INLINE DirectionalTerms<V, tangents> terms(V d2, V growth) const {
    // A growing width acts as moving x towards the centre would, and then scales each derivative by
    // a power of its order.
    DirectionalPair moved = *this;
    if constexpr (grows) {
      moved.projections[0] -= growth * d2;
      SHALLOW_UNROLL
      for (int m = 1; m < tangents; ++m) moved.overlaps[0][m] -= growth * projections[m];
    }
    DirectionalTerms<V, tangents> found;
    found.grad_coeff = moved.template grown_coeff<grows, kAll>(growth * T(tangents + 1));
    found.grad_coeff = d2 == T(0) ? V{} : found.grad_coeff;  // it may be infinite, and x - c is 0
    found.value = moved.template along<kAll, 0>(V{} + T(1));
    if constexpr (grows && tangents > 1) {
      found.value -= growth * T(tangents - 1) * moved.template along<kAll - 1, 0>(V{} + T(1));
    }
    moved.template find_tangent_coeffs<grows, 0>(growth * T(tangents), found.tangent_coeffs);
    // Scaling x - c and sigma alike scales the value by a known power, as in Euler's theorem.
    found.scaling = T(tangents) * found.value + found.grad_coeff * d2;
    SHALLOW_UNROLL
    for (int m = 0; m < tangents; ++m) found.scaling += found.tangent_coeffs[m] * projections[m];
    return found;
  }

 private:
  static constexpr int kAll = (1 << tangents) - 1;

  // The derivative along a set of tangents of higher.terms[k].
  template <int set, int k = 0>
  SHALLOW_INLINE V grad_coeff() const {
    if constexpr (set == 0) {
      return higher.terms[k];
    } else {
      return along<set, k + 1>(T(2) * higher.per_unit);
    }
  }

  template <bool grows, int set>
  SHALLOW_INLINE V grown_coeff(V rate) const {
    if constexpr (grows && set & 1) {
      return grad_coeff<set>() - rate * grad_coeff<set - 1>();
    } else {
      return grad_coeff<set>();
    }
  }

  template <bool grows, int m>
  SHALLOW_INLINE void find_tangent_coeffs(V rate, V* coeffs) const {
    coeffs[m] = grown_coeff<grows, kAll ^ (1 << m)>(rate);
    if constexpr (m + 1 < tangents) find_tangent_coeffs<grows, m + 1>(rate, coeffs);
  }

  // The set's first tangent acts alone, or together with one of the others below `limit`.
  template <int set, int k, int limit = tangents>
  SHALLOW_INLINE V along(V factor) const {
    constexpr int first = set & 1 ? 0 : set & 2 ? 1 : set & 4 ? 2 : 3, rest = set & (set - 1);
    static_assert(kMostTangents == 4);
    if constexpr (limit == 0) {
      return projections[first] * factor * grad_coeff<rest, k>();
    } else if constexpr (constexpr int other = limit - 1; rest >> other & 1) {
      return along<set, k, other>(factor) +
             overlaps[first][other] * factor * grad_coeff<rest ^ (1 << other), k>();
    } else {
      return along<set, k, other>(factor);
    }
  }
};

}  // namespace
}  // namespace shallow_ext
