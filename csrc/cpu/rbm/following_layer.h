// One layer's logits for a block of rows, kept from step to step. In a trained model few units
// change in a step, so a row adds only their weights. Rows in which many did wait, and take a fresh
// product together. Each row chooses for itself, so its results do not depend on its block.
#pragma once

#include "cpu/rbm/gather.h"
#include "cpu/rbm/rated.h"
#include "cpu/simd/multiply.h"

namespace shallow_ext::cpu {
namespace {

template <class T>
struct LayerWeights {
  Rows<const T> matrix;
  const int32_t* places;  // of each input among its rows
  bool in_order;          // whether those are 0, 1, 2, ..., which a product needs
  int64_t inputs, outputs;
};

enum class Sums {
  kept,
  fresh,
  whole,  // also over the inputs that are 0, so that a NaN weight shows
};

template <class T>
class FollowingLayer {
 public:
  FollowingLayer(const LayerWeights<T>& weights, int64_t rows)
      : weights_(weights),
        inputs_(rows, weights.inputs),
        logits_(rows, weights.outputs),
        waiting_inputs_(weights.in_order ? rows : 0, weights.inputs),
        waiting_logits_(weights.in_order ? rows : 0, weights.outputs),
        changes_(padded<T>(weights.inputs)),
        chosen_(padded<int32_t>(weights.inputs)),
        waiting_(rows) {}

  const T* logits(int64_t row) const { return logits_[row]; }

  // `inputs` is padded. The first call for a row must not keep its sums. The logits are complete
  // only after `finish`.
  SHALLOW_NOINLINE void take(int64_t row, const T* inputs, const T* bias, Sums sums) {
    T *const before = inputs_[row], *const changes = changes_;
    for (int64_t j = 0; j < weights_.inputs; j += kLanes<T>) {
      const Vec<T> now = load(inputs + j);
      store(changes + j, sums == Sums::kept ? now - load(before + j) : now);
      store(before + j, now);
    }
    const int64_t changed = keep_nonzero(weights_.places, weights_.inputs, changes, +chosen_);
    // Reading a row of weights for one use costs four times what it does in a product.
    if (weights_.in_order && (sums == Sums::whole || 4 * changed > weights_.inputs)) {
      copy_padded<T>({inputs, 0}, 1, weights_.inputs, waiting_inputs_.at(count_, 0));
      copy_padded<T>({bias, 0}, 1, weights_.outputs, waiting_logits_.at(count_, 0));
      waiting_[count_++] = row;
      return;
    }
    if (sums != Sums::kept) copy_padded<T>({bias, 0}, 1, weights_.outputs, logits_.at(row, 0));
    add_weighted_rows<T>(weights_.matrix, weights_.outputs, chosen_, changes, changed,
                         logits_[row]);
  }

  void finish() {
    if (count_ == 0) return;
    for_ranges({0, weights_.outputs}, 256, [&](Range outputs) {  // blocks that stay in the cache
      const Rows<T> sums = waiting_logits_.at(0, outputs.begin);
      for_ranges({0, weights_.inputs}, kSummedRun, [&](Range inputs) {
        multiply<Term::product, T>(by_rows(waiting_inputs_.at(0, inputs.begin)),
                                   weights_.matrix.at(inputs.begin, outputs.begin), sums, count_,
                                   outputs.count, inputs.count, sums);
      });
    });
    for (int64_t n = 0; n < count_; ++n) {
      std::copy_n(waiting_logits_[n], padded<T>(weights_.outputs), logits_[waiting_[n]]);
    }
    count_ = 0;
  }

 private:
  const LayerWeights<T> weights_;
  const Scratch<T> inputs_, logits_, waiting_inputs_, waiting_logits_;
  const Buffer<T> changes_;
  const Buffer<int32_t> chosen_;
  const Buffer<int64_t> waiting_;
  int64_t count_ = 0;
};

}  // namespace
}  // namespace shallow_ext::cpu
