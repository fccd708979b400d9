// One direction of an RBM as a tiled product, for blocks of rows and of items.
#pragma once

#include "common/rbm/arguments.h"
#include "common/rbm/philox.h"
#include "cpu/simd/dot.h"
#include "cpu/simd/transpose.h"

namespace shallow_ext::cpu {
namespace {

constexpr int64_t kMostBlockRows = 96;

// Blocks that share the rows evenly among threads.
inline int64_t dense_block_rows(int64_t rows, int64_t threads) {
  return ceil_div(rows, round_up(ceil_div(rows, kMostBlockRows), threads));
}

// It takes W as it lies or transposed, whichever is cheaper for `passes` passes over `rows` rows.
// Items come in runs that start at multiples of `run`.
template <class T>
class DenseLayer {
 public:
  // `args` is a `Chain` or a `VisibleDraw`.
  template <class Args>
  DenseLayer(Layer to, const Args& args, int64_t rows, int64_t passes, int64_t run)
      : to_(to),
        hidden_(args.hidden),
        run_(run),
        hidden_major_(args.hidden_major),
        W_{args.model.W, hidden_major_ ? args.visible : args.hidden} {
    const int64_t visible = args.visible, hidden = args.hidden;
    const bool up = to == Layer::hidden;
    const int64_t inputs = up ? visible : hidden, outputs = up ? hidden : visible;
    // A copy that outgrows the cache also costs page faults, and each block must fetch it.
    const double copies = visible * hidden * sizeof(T) > 512 * 1024
                              ? 3 + 0.5 * passes * ceil_div(rows, kMostBlockRows)
                              : 1;
    const double copying = copies * transpose_cost<T>(visible, hidden);
    const bool dots_copy = up != hidden_major_;  // dots need a row of W for each output
    by_dots_ = dot_cost<T>(passes * rows, outputs, inputs) + (dots_copy ? copying : 0) <
               multiply_cost<T>(passes * rows, outputs, inputs) + (dots_copy ? 0 : copying);
    if (by_dots_ != dots_copy) return;
    hidden_major_ ? transposed_.emplace(visible, hidden)
                  : transposed_.emplace(ceil_div(visible, run) * hidden, std::min(run, visible));
    for_pieces(threads_for(0.5 * visible * hidden), visible, run, [&](int64_t begin, int64_t end) {
      hidden_major_ ? transpose<T>(given(begin), hidden, end - begin, copied(begin))
                    : transpose<T>(given(begin), end - begin, hidden, copied(begin));
    });
  }

  // logits = start + the share of `items`, which are the inputs going up and the outputs going
  // down.
  void apply(Rows<const T> in, int64_t rows, Range items, Rows<const T> start,
             Rows<T> logits) const {
    const Rows<const T> weights = transposed_ ? copied(items.begin) : given(items.begin);
    const int64_t inputs = to_ == Layer::hidden ? items.count : hidden_;
    const int64_t outputs = to_ == Layer::hidden ? hidden_ : items.count;
    if (by_dots_) {
      dot<Term::product, T>(in, weights, logits, rows, outputs, inputs, start);
    } else {
      multiply<Term::product, T>(by_rows(in), weights, logits, rows, outputs, inputs, start);
    }
  }

 private:
  // The weights of the run that starts at `item`.
  Rows<const T> given(int64_t item) const {
    return hidden_major_ ? W_.at(0, item) : W_.at(item, 0);
  }
  Rows<T> copied(int64_t item) const {
    return transposed_->at(hidden_major_ ? item : item / run_ * hidden_, 0);
  }

  const Layer to_;
  const int64_t hidden_, run_;
  const bool hidden_major_;
  const Rows<const T> W_;
  bool by_dots_;
  std::optional<Scratch<T>> transposed_;  // each run of items by itself
};

}  // namespace
}  // namespace shallow_ext::cpu
