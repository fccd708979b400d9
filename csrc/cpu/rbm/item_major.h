// The sparse chain reads one item's weights at a time. This gives it those from a hidden-major W.
#pragma once

#include <vector>

#include "cpu/rbm/rated.h"
#include "cpu/simd/transpose.h"

namespace shallow_ext::cpu {
namespace {

// The items that a batch has rated, numbered from 0 in their order.
class RatedItems {
 public:
  template <class T, class Unit>
  explicit RatedItems(const Chain<T, Unit>& args)
      : marks_(ceil_div(args.visible, 64)), before_(marks_.size()) {
    const Batch<T>& batch = args.v0;
    const int64_t visible = args.visible;
    for (int64_t n = 0; batch.is_compressed() && n < batch.entries; ++n) {
      marks_[batch.items[n] / 64] |= uint64_t(1) << batch.items[n] % 64;
    }
    for (int64_t row = 0; !batch.is_compressed() && row < batch.rows; ++row) {
      for_spans<T>(visible, [&](auto span) SHALLOW_INLINE_LAMBDA {
        marks_[span.at / 64] |= uint64_t(rated_lanes<Unit>(span, batch.values + row * visible))
                                << span.at % 64;
      });
    }
    for (size_t word = 0; word < marks_.size(); ++word) {
      before_[word] = int32_t(items_.size());
      for (uint64_t bits = marks_[word]; bits; bits &= bits - 1) {
        items_.push_back(int32_t(64 * word + __builtin_ctzll(bits)));
      }
    }
  }

  int64_t count() const { return items_.size(); }
  int32_t operator[](int64_t number) const { return items_[number]; }

  int32_t number_of(int32_t item) const {
    const uint64_t earlier = (uint64_t(1) << item % 64) - 1;
    return before_[item / 64] + __builtin_popcountll(marks_[item / 64] & earlier);
  }

 private:
  std::vector<uint64_t> marks_;
  std::vector<int32_t> before_, items_;
};

// The parameters that have a row or an entry for each item.
template <class T>
struct ItemWeights {
  Rows<const T> W, U;
  const T* b;
  const RatedItems* only;  // if not null, they are numbered among these
};

// Whether so few items are rated that their columns alone are quicker to copy than all.
template <class T, class Unit>
bool gathering_pays(const Chain<T, Unit>& args, double rated_entries) {
  return 2 * rated_entries < args.visible;
}

// An item-major copy of a chain's hidden-major weights, with aligned rows. Where that pays it holds
// only the rated items, so that a few rows cost what their ratings cost.
template <class T, class Unit>
class ItemMajorCopy {
 public:
  ItemMajorCopy(const Chain<T, Unit>& args, double rated_entries)
      : args_(args),
        rated_(gathering_pays(args, rated_entries) ? std::make_optional<RatedItems>(args)
                                                   : std::nullopt),
        count_(rated_ ? rated_->count() : args.visible),
        pitch_(args.hidden < 2 * kLanes<T> ? args.hidden : padded<T>(args.hidden)),
        memory_(count_ * (pitch_ * (args.model.is_conditional() ? 2 : 1) + 1) * sizeof(T)),
        W_{static_cast<T*>(memory_.data()), pitch_},
        U_{args.model.U ? W_[count_] : nullptr, pitch_},
        b_(W_[args.model.U ? 2 * count_ : count_]) {
    copy(args.model.W, W_);
    if (args.model.is_conditional()) copy(args.model.U, U_);
    for (int64_t n = 0; rated_ && args.model.b && n < count_; ++n)
      b_[n] = args.model.b[(*rated_)[n]];
  }

  ItemWeights<T> weights() const {
    return {W_, U_, rated_ ? b_ : args_.model.b, rated_ ? &*rated_ : nullptr};
  }

 private:
  void copy(const T* matrix, Rows<T> to) const {
    const int64_t hidden = args_.hidden;
    const Rows<const T> from{matrix, args_.visible};
    if (!rated_) return transpose_on_threads<T>(from, hidden, args_.visible, to);
    for_pieces(threads_for(4.0 * count_ * hidden), count_, 64, [&](int64_t begin, int64_t end) {
      for (int64_t j = 0; j < hidden; ++j) {
        for (int64_t n = begin; n < end; ++n) to[n][j] = from[j][(*rated_)[n]];
      }
    });
  }

  const Chain<T, Unit>& args_;
  const std::optional<RatedItems> rated_;
  const int64_t count_, pitch_;
  const LargeScratch memory_;
  const Rows<T> W_, U_;
  T* const b_;
};

}  // namespace
}  // namespace shallow_ext::cpu
