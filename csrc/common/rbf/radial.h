// The list of radial functions. radial/formula.h says what each of them provides.
#pragma once

#include <type_traits>

#include "common/rbf/radial/distances.h"
#include "common/rbf/radial/gaussian.h"
#include "common/rbf/radial/matern.h"
#include "common/rbf/radial/polyharmonic.h"
#include "common/rbf/radial/quadrics.h"
#include "common/rbf/radial/wendland.h"

// Each has a twin in shallow_ext/reference/radial.py.
#define SHALLOW_RADIAL_FUNCTIONS(X) \
  X(gaussian)                       \
  X(linear)                         \
  X(inverse_quadratic)              \
  X(multiquadric)                   \
  X(inverse_multiquadric)           \
  X(exponential) X(matern32) X(matern52) X(thin_plate) X(cubic) X(wendland) X(quintic)
#define SHALLOW_RADIALS(X) SHALLOW_RADIAL_FUNCTIONS(X) X(squared_distance) X(scaled_distance)

namespace shallow_ext {

enum class Radial {
#define SHALLOW_ENUMERATOR(name) name,
  SHALLOW_RADIALS(SHALLOW_ENUMERATOR)
#undef SHALLOW_ENUMERATOR
};

namespace {  // each instruction set gets a private copy

using radials::Tail;
using radials::Width;
using radials::width_of;

// Calls body(Function()). Put a whole tile in the body: the choice then costs nothing, and the code
// around it is compiled once instead of once per function.
template <class Body>
SHALLOW_INLINE void with_radial(Radial radial, const Body& body) {
  switch (radial) {
#define SHALLOW_CASE(name) \
  case Radial::name:       \
    return body(radials::name());
    SHALLOW_RADIALS(SHALLOW_CASE)
#undef SHALLOW_CASE
  }
}

template <Tail tail>
SHALLOW_INLINE bool has_tail(Radial radial) {
#define SHALLOW_MATCH(name) || (radials::name::kTail == tail && radial == Radial::name)
  return false SHALLOW_RADIALS(SHALLOW_MATCH);
#undef SHALLOW_MATCH
}

SHALLOW_INLINE bool uses_width(Radial radial) { return !has_tail<Tail::no_width>(radial); }

// Whether the radial function takes a width from `sigmas`.
template <class T>
SHALLOW_INLINE bool has_sigma(const Pairs<T>& pairs) {
  return pairs.metric == Metric::isotropic && uses_width(pairs.radial);
}

template <class Function>
constexpr bool kDecays = Function::kTail == Tail::vanishes || Function::kTail == Tail::lingers;

SHALLOW_INLINE bool decays(Radial radial) {
  return has_tail<Tail::vanishes>(radial) || has_tail<Tail::lingers>(radial);
}

// On the centre the gradient is 0, but the coefficient may be infinite, and inf * 0 is NaN.
template <class Function, class M, class V>
SHALLOW_INLINE radials::Point<V> safe_on_centre(V d2, radials::Point<V> point) {
  if constexpr (!std::is_same_v<Function, radials::squared_distance>) {
    point.grad_coeff = radials::on_centre<M>(d2, 0, point.grad_coeff);
  }
  return point;
}

// A grad_coeff is a gradient divided by a distance, so it can leave float32's range when the
// gradient does not. They are therefore multiplied by this scale, and their sums divided by it.
// `narrowest` is the least |sigma| among the centres that share the scale.
template <class T>
SHALLOW_INLINE T coeff_scale(Radial radial, T narrowest) {
  if (!uses_width(radial)) return 1;
  const bool grows = has_tail<Tail::grows>(radial), lingers = has_tail<Tail::lingers>(radial);
  const T scale = narrowest * T(grows ? 0x1p10 : lingers ? 0x1p56 : 0x1p40);
  const T least = T(grows ? 0x1p-40 : 1), most = T(0x1p50);
  return scale > most ? most : scale > least ? scale : least;
}

// The gradient in sigma, from the summed gradient in |sigma|.
template <class T>
SHALLOW_INLINE T signed_width_gradient(T d_sigma, T sigma) {
  return sigma < 0 ? -d_sigma : sigma == 0 ? d_sigma * 0 : d_sigma;
}

}  // namespace
}  // namespace shallow_ext
