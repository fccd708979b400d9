// A metric turns the differences x - c into the squared distance that the radial function sees.
#pragma once

#include "common/portable.h"

namespace shallow_ext {
namespace {

// |x - c|². The width is a number for each centre, which the radial function applies.
struct Isotropic {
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

}  // namespace
}  // namespace shallow_ext
