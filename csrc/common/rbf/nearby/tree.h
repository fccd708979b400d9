// Bounds over ordered points, in levels: a leaf for each few points, a node for each 8 leaves, and
// so on. It has no pointers, and is searched with no stack.
#pragma once

#include "common/rbf/nearby/bounds.h"

namespace shallow_ext {
namespace {

template <class T>
struct BoundsTree {
  static constexpr int kBits = 3, kChildren = 1 << kBits, kMostLevels = 14;
  Bounds<T>* nodes = nullptr;
  int levels = 0;
  int64_t starts[kMostLevels + 1] = {};  // of each level among the nodes

  BoundsTree() = default;
  explicit BoundsTree(int64_t leaves) {
    for (int64_t count = leaves;; count = ceil_div(count, kChildren)) {
      starts[levels + 1] = starts[levels] + count;
      if (++levels == kMostLevels || count <= kChildren) break;
    }
  }

  SHALLOW_INLINE int64_t size() const { return starts[levels]; }
  SHALLOW_INLINE int64_t count(int level) const { return starts[level + 1] - starts[level]; }
  SHALLOW_INLINE Bounds<T>& at(int level, int64_t index) const {
    return nodes[starts[level] + index];
  }

  // Once the level below is done.
  SHALLOW_INLINE void build(int level, int64_t index) const {
    const int64_t end = lesser((index + 1) * kChildren, count(level - 1));
    Bounds<T> all = at(level - 1, index * kChildren);
    for (int64_t child = index * kChildren + 1; child < end; ++child)
      all.merge(at(level - 1, child));
    at(level, index) = all;
  }

  // The first leaf from `leaf` on that passes the test, as did the nodes above it that start there.
  // It is `end` or more if there is none.
  template <class Test>
  SHALLOW_INLINE int64_t next(int64_t leaf, int64_t end, const Test& test) const {
    for (int level = highest_starting_at(leaf); leaf < end;) {
      const int64_t index = leaf >> kBits * level;
      if (!test(at(level, index))) {
        leaf = (index + 1) << kBits * level;
        level = highest_starting_at(leaf);
      } else if (level-- == 0) {
        break;
      }
    }
    return leaf;
  }

  // In a tree of centres: `rows`, with a level that holds for their maxima, which are not yet
  // known. The search ends after `most_leaves` that matter, since any of them give a valid level.
  SHALLOW_INLINE Bounds<T> with_maxima(Radial radial, Bounds<T> rows,
                                       int64_t most_leaves = INT64_MAX) const {
    if (rows.level == kInfinity<T>) return rows;
    rows.level = kLargest<T>;
    const auto lowers_level = [&](const Bounds<T>& centers) {
      const T before = rows.level;
      rows.level = lesser(before, -assured_maximum(radial, rows, centers));
      return rows.level < before;
    };
    // A greedy descent first, so that the full search has little left to look at.
    int64_t best = 0;
    for (int level = levels - 1; level >= 0; --level) {
      const int64_t first = best *= kChildren;
      for (int64_t n = first; n < lesser(first + kChildren, count(level)); ++n) {
        if (lowers_level(at(level, n))) best = n;
      }
    }
    const auto search = [&](const Bounds<T>& centers) {
      return lowers_level(centers), may_matter(radial, rows, centers);
    };
    for (int64_t leaf = 0; leaf < count(0) && most_leaves--; ++leaf)
      leaf = next(leaf, count(0), search);
    return rows;
  }

 private:
  SHALLOW_INLINE int highest_starting_at(int64_t leaf) const {
    int level = 0;
    for (; level + 1 < levels && leaf % kChildren == 0; leaf >>= kBits) ++level;
    return level;
  }
};

}  // namespace
}  // namespace shallow_ext
