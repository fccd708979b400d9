// The radial functions and their first derivatives, written once for SIMD vectors and GPU threads.
//
// `M` supplies the arithmetic:
//   M::T, M::V           the scalar type, and the type that holds one or more of them
//   M::splat(T)          T to V
//   M::exp2_negative(V)  2^t for t <= 0, -inf included; exactly 1 at 0
//   M::log(V)            for positive normal numbers
//   M::sqrt(V), M::reciprocal(V)
// All of them pass NaN on.
//
// Distances and widths range from 1e-15 to 1e15, so u² can leave float32's range while the result
// stays inside it. The order of the products below is chosen for that.
#pragma once

#include "common/rbf/arguments.h"

namespace shallow_ext {
namespace {  // each instruction set gets a private copy

// What the formulas need of one centre's width.
template <class V>
struct Width {
  V size;                // |sigma|, capped so that its square is finite
  V uncapped_inv_sigma;  // 1 / |sigma|
  V inv_sigma;           // the same, capped, so that 0 * inv_sigma is 0 at width 0
  V scale;               // see coeff_scale
};

template <class V>
struct RadialPoint {
  V value;
  V grad_coeff;  // scale * (d value / dr) / r: times (x - centre), the scaled gradient in x
  V d_sigma;     // d value / d|sigma|
};

template <class M>
struct RadialFormulas {
  using T = typename M::T;
  using V = typename M::V;
  using Point = RadialPoint<V>;

  // Far enough that exp(-u) is 0 in double, near enough that u² * 0 is not NaN.
  static constexpr T kFar = 4096;
  // Where a width of 0 must give finite derivatives, narrower widths count as this one.
  static constexpr T kNarrowest = T(sizeof(T) == 4 ? 1e-17 : 1e-138);
  static constexpr T kLog2E = T(1.4426950408889634);

  static SHALLOW_INLINE V at_most(V v, T limit) {
    const V top = M::splat(limit);
    return top < v ? top : v;
  }
  static SHALLOW_INLINE V on_centre(V d2, T there, V elsewhere) {
    return d2 == T(0) ? M::splat(there) : elsewhere;
  }
  static SHALLOW_INLINE V decay(V u) { return M::exp2_negative(u * -kLog2E); }
  static SHALLOW_INLINE V capped_u(V d2, const Width<V>& w, T factor, T limit) {
    return at_most(M::sqrt(d2) * w.inv_sigma * factor, limit);
  }
  static SHALLOW_INLINE V exact_u(V d2, const Width<V>& w) {
    return on_centre(d2, 0, M::sqrt(d2) * w.uncapped_inv_sigma);
  }

  static SHALLOW_INLINE Width<V> width(V sigma, T scale) {
    const V size = sigma <= T(0) ? T(0) - sigma : sigma;
    const V uncapped_inv_sigma = T(1) / size;
    return {at_most(size, T(sizeof(T) == 4 ? 1e18 : 1e153)), uncapped_inv_sigma,
            at_most(uncapped_inv_sigma, kLargest<T>), M::splat(scale)};
  }

  static SHALLOW_INLINE Point gaussian(V d2, const Width<V>& w) {
    const V reach = d2 * w.inv_sigma;
    const V value = M::exp2_negative(reach * (w.inv_sigma * (kLog2E / -2)));
    const V slope = value * w.inv_sigma;
    return {value, -slope * (w.inv_sigma * w.scale), slope * at_most(reach * w.inv_sigma, kFar)};
  }

  static SHALLOW_INLINE Point linear(V d2, const Width<V>& w) {
    const V r = M::sqrt(d2);
    return {T(1) - r, -w.scale * M::reciprocal(r), M::splat(0)};
  }

  static SHALLOW_INLINE Point inverse_quadratic(V d2, const Width<V>& w) {
    const V t = M::reciprocal(w.size * w.size + d2);
    const V value = w.size * w.size * t;
    return {on_centre(d2, 1, value), T(-2) * value * (t * w.scale),
            on_centre(d2, 0, T(2) * (w.size * t) * (d2 * t))};
  }

  static SHALLOW_INLINE Point multiquadric(V d2, const Width<V>& w) {
    const V root = M::sqrt(w.size * w.size + d2);
    const V t = M::reciprocal(root);
    return {on_centre(d2, 1, root * w.uncapped_inv_sigma), t * (w.uncapped_inv_sigma * w.scale),
            on_centre(d2, 0, -(d2 * t) * w.uncapped_inv_sigma * w.uncapped_inv_sigma)};
  }

  static SHALLOW_INLINE Point inverse_multiquadric(V d2, const Width<V>& w) {
    const V t = M::reciprocal(M::sqrt(w.size * w.size + d2));
    const V value = w.size * t;
    return {on_centre(d2, 1, value), -value * (t * t * w.scale), on_centre(d2, 0, d2 * t * t * t)};
  }

  static SHALLOW_INLINE Point exponential(V d2, const Width<V>& w) {
    const V r = M::sqrt(d2);
    const V u = at_most(r * w.inv_sigma, kFar);
    const V value = decay(u);
    return {value, -value * (w.inv_sigma * w.scale) * M::reciprocal(r), value * u * w.inv_sigma};
  }

  static SHALLOW_INLINE Point matern32(V d2, const Width<V>& w) {
    const V a = capped_u(d2, w, T(1.7320508075688772), kFar);
    const V e = decay(a);
    const V slope = e * w.inv_sigma;
    return {e + a * e, T(-3) * slope * (w.inv_sigma * w.scale), slope * a * a};
  }

  static SHALLOW_INLINE Point matern52(V d2, const Width<V>& w) {
    const V a = capped_u(d2, w, T(2.23606797749979), kFar);
    const V e = decay(a);
    const V slope = (e + a * e) * (w.inv_sigma * T(1.0 / 3));
    return {e + a * e * (T(1) + a * T(1.0 / 3)), T(-5) * slope * (w.inv_sigma * w.scale),
            slope * a * a};
  }

  static SHALLOW_INLINE Point thin_plate(V d2, const Width<V>& w) {
    const V u = exact_u(d2, w);
    const V log = on_centre(u, 0, M::log(u));
    const V slope = (T(2) * log + T(1)) * w.uncapped_inv_sigma;
    return {u * u * log, slope * (w.uncapped_inv_sigma * w.scale),
            on_centre(d2, 0, -slope * u * u)};
  }

  static SHALLOW_INLINE Point cubic(V d2, const Width<V>& w) {
    const V u = exact_u(d2, w);
    const V slope = T(3) * u * w.inv_sigma;
    return {u * u * u, slope * (w.inv_sigma * w.scale), -slope * u * u};
  }

  static SHALLOW_INLINE Point wendland(V d2, const Width<V>& w) {
    const V u = capped_u(d2, w, 1, 1);
    const V t = T(1) - u;
    const V cube = t * t * t;
    const V slope = cube * w.inv_sigma;
    return {cube * t * (T(4) * u + T(1)), T(-20) * slope * (w.inv_sigma * w.scale),
            slope * u * u * T(20)};
  }

  static SHALLOW_INLINE Point squared_distance(V d2, const Width<V>& w) {
    return {d2, T(2) * w.scale, M::splat(0)};
  }

  static SHALLOW_INLINE Point scaled_distance(V d2, const Width<V>& w) {
    const V r = M::sqrt(d2), inv_sigma = at_most(w.inv_sigma, 1 / kNarrowest);
    const V narrow =
        at_most(r * inv_sigma * inv_sigma, kLargest<T>);  // finite, for an incoming gradient of 0
    return {r * inv_sigma, inv_sigma * w.scale * M::reciprocal(r),
            inv_sigma < w.inv_sigma ? M::splat(0) : -narrow};
  }
};

// One radial function at squared distance d2. Inlining drops the parts that a caller leaves unread.
template <Radial radial, class M>
SHALLOW_INLINE RadialPoint<typename M::V> radial_point(typename M::V d2,
                                                       const Width<typename M::V>& width) {
  using Formulas = RadialFormulas<M>;
  RadialPoint<typename M::V> point = Formulas::squared_distance(d2, width);
#define SHALLOW_CHOOSE(name) \
  if constexpr (radial == Radial::name) point = Formulas::name(d2, width);
  SHALLOW_RADIALS(SHALLOW_CHOOSE)
#undef SHALLOW_CHOOSE
  // On the centre the gradient is 0, but the coefficient may be infinite, and inf * 0 is NaN.
  if constexpr (radial != Radial::squared_distance) {
    point.grad_coeff = Formulas::on_centre(d2, 0, point.grad_coeff);
  }
  return point;
}

template <Radial radial>
struct RadialTag {
  static constexpr Radial value = radial;
};

// Calls body(RadialTag<radial>()). Put a whole tile in the body: the choice then costs nothing, and
// the code around it is compiled once instead of once per function.
template <class Body>
SHALLOW_INLINE void with_radial(Radial radial, const Body& body) {
  switch (radial) {
#define SHALLOW_CASE(name) \
  case Radial::name:       \
    return body(RadialTag<Radial::name>());
    SHALLOW_RADIALS(SHALLOW_CASE)
#undef SHALLOW_CASE
  }
}

SHALLOW_INLINE bool uses_width(Radial radial) {
  return radial != Radial::linear && radial != Radial::squared_distance;
}

// A coefficient is a gradient divided by a distance, so it can leave float32's range when the
// gradient does not. Coefficients are therefore multiplied by this scale, and their sums divided by
// it. `narrowest` is the least |sigma| among the centres that share the scale.
template <class T>
SHALLOW_INLINE T coeff_scale(Radial radial, T narrowest) {
  if (!uses_width(radial)) return 1;
  const bool grows = radial == Radial::multiquadric || radial == Radial::thin_plate ||
                     radial == Radial::cubic || radial == Radial::scaled_distance;
  // The long tails of these two reach the smallest coefficients of all.
  const bool lingers =
      radial == Radial::inverse_quadratic || radial == Radial::inverse_multiquadric;
  const T scale = narrowest * T(grows ? 0x1p10 : lingers ? 0x1p56 : 0x1p40);
  const T least = T(grows ? 0x1p-40 : 1), most = T(0x1p50);
  return scale > most ? most : scale > least ? scale : least;
}

// The gradient in sigma, from the summed gradient in |sigma|.
template <class T>
SHALLOW_INLINE T signed_width_gradient(T d_sigma, T sigma) {
  return sigma < 0 ? -d_sigma : sigma == 0 ? d_sigma * 0 : d_sigma;
}

// The product form |x|² + |c|² - 2 x·c, on centred data and summed in runs of kSummedRun features,
// is accurate enough only where this holds. Other pairs, and NaN, are recomputed from differences.
constexpr int kSummedRun = 128;
template <class T, class V>
SHALLOW_INLINE auto product_form_holds(V d2, V summed_norms) {
  return d2 > summed_norms * T(0.25);
}

}  // namespace
}  // namespace shallow_ext
