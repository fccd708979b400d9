// A reduction says what a pair adds to its row's result.
#pragma once

#include "common/rbf/radial.h"

namespace shallow_ext {
namespace {

// φ itself: kept for `rbf`, or weighted and summed for `rbf_linear`.
struct Sum {
  // Inlining drops the parts that a caller leaves unread.
  template <class Function, class M, class V>
  static SHALLOW_INLINE radials::Point<V> term(V d2, const Width<V>& width) {
    return safe_on_centre<Function, M>(d2, Function::template point<M>(d2, width));
  }
};

}  // namespace
}  // namespace shallow_ext
