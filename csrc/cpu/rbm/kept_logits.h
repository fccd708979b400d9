// The visible logits of one row's rated items, kept from step to step.
//
// Hidden units are 0 or 1, and most keep their value. So a step adds the weights of the few that
// flipped, from a copy with one row for each hidden unit.
#pragma once

#include "cpu/rbm/draw.h"
#include "cpu/rbm/gather.h"
#include "cpu/rbm/item_major.h"

namespace shallow_ext::cpu {
namespace {

template <class T>
class KeptLogits {
 public:
  // Whether the steps repay the copy. It depends on the row alone, so that its results do too.
  template <class Unit>
  static bool pays(const Chain<T, Unit>& args, int64_t count) {
    const int64_t fewest_steps = args.hidden <= kLanes<T> ? 3 : 5;
    return args.steps >= fewest_steps && count >= 32 && count * args.hidden <= kMostWeights;
  }

  KeptLogits(int64_t hidden, const ItemWeights<T>& weights, const int32_t* items, int64_t count)
      : hidden_(hidden),
        count_(count),
        room_(round_up(count, kDrawBatch)),
        by_hidden_(hidden_, count),
        numbers_(2 * room_ + padded<T>(hidden_)) {
    transpose_rows<T>(weights.W, hidden_, items, count, by_hidden_);
    for (int64_t n = 0; n < count; ++n) biases()[n] = weights.b[items[n]];
    std::fill(biases() + count, biases() + room_, T(0));
  }

  // Padded to whole batches of draws.
  T* logits() const { return numbers_; }

  // `h` is padded. The first call must start `afresh`.
  SHALLOW_NOINLINE void follow(const T* h, bool afresh) const {
    if (afresh) {
      std::copy_n(biases(), room_, logits());
      std::fill_n(last_h(), padded<T>(hidden_), T(0));
    }
    for_ranges({0, hidden_}, kUnitRun, [&](Range units) SHALLOW_INLINE_LAMBDA {
      alignas(64) T flips[kUnitRun];
      int32_t chosen[kUnitRun];
      for (int64_t j = 0; j < units.count; j += kLanes<T>) {
        const Vec<T> now = load(h + units.begin + j);
        store(flips + j, now - load(last_h() + units.begin + j));
        store(last_h() + units.begin + j, now);
      }
      const int64_t flipped = keep_nonzero(kInOrder.data(), units.count, flips, chosen);
      add_weighted_rows<T>(by_hidden_.at(units.begin, 0), padded<T>(count_), chosen, flips, flipped,
                           logits());
    });
  }

 private:
  static constexpr int64_t kMostWeights = (4 << 20) / sizeof(T);
  static constexpr int kUnitRun = 256;
  static constexpr auto kInOrder = [] {
    std::array<int32_t, kUnitRun> places{};
    for (int n = 0; n < kUnitRun; ++n) places[n] = n;
    return places;
  }();

  T* biases() const { return numbers_ + room_; }
  T* last_h() const { return numbers_ + 2 * room_; }

  const int64_t hidden_, count_, room_;
  const Scratch<T> by_hidden_;
  const Buffer<T> numbers_;
};

}  // namespace
}  // namespace shallow_ext::cpu
