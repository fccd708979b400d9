// A metric turns the differences x - c into the squared distance that the radial function sees.
#pragma once

#include "common/rbf/arguments.h"

namespace shallow_ext {
namespace {

// |x - c|². The width is a number for each centre, which the radial function applies.
struct Isotropic {
  static SHALLOW_INLINE int64_t size(int64_t) { return 1; }

  // One feature's share of the squared distance.
  template <class V>
  static SHALLOW_INLINE V term(V x, V center) {
    return (x - center) * (x - center);
  }

  // The product form |x|² + |c|² - 2 x·c, on centred data and summed in runs of kSummedRun, is
  // accurate enough only where this holds. Other pairs, and NaN, are recomputed from differences.
  template <class T, class V>
  static SHALLOW_INLINE auto product_form_holds(V d2, V summed_norms) {
    return d2 > summed_norms * T(0.25);
  }
};

// The others are |A (x - c)|², at a width of 1. Each centre has `size(features)` numbers of A,
// whose row f has terms(f) entries that end on the diagonal. Entry (f, g) stands at place(f, g,
// features).
struct Diagonal {
  static constexpr int kMostTerms = 1;
  static SHALLOW_INLINE int64_t size(int64_t features) { return features; }
  static SHALLOW_INLINE int terms(int64_t) { return 1; }
  static SHALLOW_INLINE int64_t place(int64_t f, int64_t, int64_t) { return f; }
};

struct Triangular {
  static constexpr int kMostTerms = 4;  // and so features
  static SHALLOW_INLINE int64_t size(int64_t features) { return features * features; }
  static SHALLOW_INLINE int terms(int64_t f) { return int(f) + 1; }
  static SHALLOW_INLINE int64_t place(int64_t f, int64_t g, int64_t features) {
    return f * features + g;
  }
};

// How many of `sigmas` each centre has.
template <class T>
SHALLOW_INLINE int64_t widths_per_center(const Pairs<T>& pairs) {
  return pairs.metric == Metric::isotropic  ? Isotropic::size(pairs.features)
         : pairs.metric == Metric::diagonal ? Diagonal::size(pairs.features)
                                            : Triangular::size(pairs.features);
}

}  // namespace
}  // namespace shallow_ext
