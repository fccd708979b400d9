// One direction of an RBM as a tiled product, for blocks of rows and of items.
#pragma once

#include "common/philox.h"
#include "common/rbm_args.h"
#include "cpu/simd/dot.h"
#include "cpu/simd/transpose.h"

namespace shallow_ext::cpu {
namespace {

// Blocks that share the rows evenly among threads.
inline int64_t dense_block_rows(int64_t rows, int64_t threads) {
  return ceil_div(rows, round_up(ceil_div(rows, 96), threads));
}

// It takes W as it lies or as a copy, whichever is cheaper for the `rows` that it will see in all.
template <class T>
class DenseLayer {
 public:
  DenseLayer(Layer to, const T* W, int64_t visible, int64_t hidden, int64_t rows)
      : to_(to), hidden_(hidden), weights_{W, hidden} {
    const bool up = to == Layer::hidden;
    const int64_t inputs = up ? visible : hidden, outputs = up ? hidden : visible;
    // A copy that outgrows the cache also costs page faults.
    const double copying =
        transpose_cost<T>(visible, hidden) * (visible * hidden > 1 << 17 ? 3 : 1);
    by_dots_ = dot_cost<T>(rows, outputs, inputs) + (up ? copying : 0) <
               multiply_cost<T>(rows, outputs, inputs) + (up ? 0 : copying);
    if (by_dots_ == up) {
      transpose_on_threads<T>(weights_, visible, hidden, copy_.emplace(hidden, visible));
      weights_ = *copy_;
    }
  }

  // logits = start + the share of `items`, which are the inputs going up and the outputs going
  // down.
  void apply(Rows<const T> in, int64_t rows, Range items, Rows<const T> start,
             Rows<T> logits) const {
    const Rows<const T> weights = copy_ ? weights_.at(0, items.begin) : weights_.at(items.begin, 0);
    const int64_t inputs = to_ == Layer::hidden ? items.count : hidden_;
    const int64_t outputs = to_ == Layer::hidden ? hidden_ : items.count;
    if (by_dots_) {
      dot<Term::product, T>(in, weights, logits, rows, outputs, inputs, start);
    } else {
      multiply<Term::product, T>(by_rows(in), weights, logits, rows, outputs, inputs, start);
    }
  }

 private:
  const Layer to_;
  const int64_t hidden_;
  Rows<const T> weights_;
  bool by_dots_;
  std::optional<Scratch<T>> copy_;
};

}  // namespace
}  // namespace shallow_ext::cpu
