// The Gibbs chain at the cost of the rated entries. A few rows take all their steps at once, while
// the weights of their items stay in cache.
#pragma once

#include "cpu/rbm/kept_logits.h"

namespace shallow_ext::cpu {
namespace {

template <class T>
T sum_of(const T* values, int64_t count) {
  constexpr int kChains = 8;
  Vec<T> sums[kChains] = {};
  int64_t at = 0;
  for (; at + kChains * kLanes<T> <= count; at += kChains * kLanes<T>) {
    SHALLOW_UNROLL
    for (int i = 0; i < kChains; ++i) sums[i] += load(values + at + i * kLanes<T>);
  }
  Vec<T> total{};
  for_spans<T>(count - at,
               [&](auto span) SHALLOW_INLINE_LAMBDA { total += span.load(values + at); });
  SHALLOW_UNROLL
  for (int i = 0; i < kChains; ++i) total += sums[i];
  return sum_lanes<T>(total);
}

// The hidden logits of a row with nothing rated: a + missing_as * the sum of W over all items.
template <class T, class Unit>
Scratch<T> unrated_logits(const Chain<T, Unit>& args, const ItemWeights<T>& by_item) {
  const int64_t hidden = args.hidden;
  Scratch<T> logits(1, hidden);
  copy_padded<T>({args.model.a, 0}, 1, hidden, logits);
  // A dense batch pays for this even at missing_as = 0, so that a NaN weight shows as in a product.
  if (args.missing_as == 0 && args.v0.is_compressed()) return logits;
  const int64_t threads = threads_for(2.0 * args.visible * hidden / kLanes<T>);
  if (by_item.only) {  // the others are only in the hidden-major W
    for_pieces(threads, hidden, ceil_div(hidden, threads), [&](int64_t begin, int64_t end) {
      for (int64_t j = begin; j < end; ++j) {
        logits.data[j] += args.missing_as * sum_of(args.model.W + j * args.visible, args.visible);
      }
    });
    return logits;
  }
  const int64_t piece = round_up(ceil_div(args.visible, 64), 4 * kItemRun);
  const Scratch<T> sums(ceil_div(args.visible, piece), hidden);
  for_pieces(threads, args.visible, piece, [&](int64_t begin, int64_t end) {
    int32_t run[kItemRun];
    T weights[kItemRun];
    std::iota(run, run + kItemRun, 0);
    std::fill_n(weights, kItemRun, args.missing_as);
    std::fill_n(sums[begin / piece], sums.pitch, T(0));
    for (int64_t item = begin; item < end; item += kItemRun) {
      add_weighted_rows<T>(by_item.W.at(item, 0), hidden, run, weights,
                           std::min<int64_t>(kItemRun, end - item), sums[begin / piece]);
    }
  });
  add_scaled<T>(sums, ceil_div(args.visible, piece), hidden, 1, {logits.data, 0});
  return logits;
}

// Short rows wait to run as a group, so that they share batches of draws and the processor overlaps
// their steps. A row's results do not depend on its group.
template <class T, class Unit>
class SparseChain {
 public:
  SparseChain(const Chain<T, Unit>& args, const ItemWeights<T>& weights, const T* unrated)
      : args_(args),
        weights_(weights),
        unrated_(unrated),
        most_members_(std::min<int64_t>(kMostMembers, args.v0.rows)),
        full_(std::max<int64_t>(kGroupBytes / sizeof(T) / padded<T>(args.hidden), 1)),
        logits_(most_members_, room_to_draw(args.hidden)),
        h_(most_members_, room_to_draw(args.hidden)),
        items_(args.v0.is_compressed() ? 0 : full_ + args.visible + kLanes<int32_t>),
        values_(args.v0.is_compressed() ? 0 : full_ + args.visible),
        numbers_(weights.only ? full_ + (args.v0.is_compressed() ? args.v0.entries : args.visible)
                              : 0) {
    clear<T>(logits_, most_members_, logits_.pitch);
  }

  // False if the row holds a value above 1. Its outputs are complete only after `finish`.
  bool add(int64_t row) {
    if (++added_ % kMostMembers == 0) stop_if_interrupted();
    Member& member = members_[count_];
    member.row = row;
    args_.v0.is_compressed() ? find_compressed(member) : gather_dense(member);
    member.places = member.items;
    if (weights_.only) renumber(member);
    if (args_.masked && any_too_high<Unit>(member.values, member.count)) return false;
    if (member.count == 0 && args_.steps) {
      stand_still(member);
    } else if (member.count >= full_) {
      run({count_, 1});  // alone, so that its weights have the cache to themselves
    } else {
      entries_ += member.count;
      if (++count_ == most_members_ || entries_ >= full_) finish();
    }
    return true;
  }

  void finish() {
    if (count_) run({0, count_});
    count_ = entries_ = 0;
  }

 private:
  static constexpr int kMostMembers = 16;
  static constexpr int64_t kGroupBytes = 16 * 1024;
  static constexpr int64_t kStepsPerSum = 16, kStepsPerPoll = 8;

  // One row of the group, as its rated entries.
  struct Member {
    int64_t row, count;
    const int32_t *places, *items;  // in the batch, and in the weights
    const T* values;                // v0, and after the first step vk
    T* vk;
    std::optional<KeptLogits<T>> kept;  // while it runs
  };

  // Some entries of one member, and their logits and then their draws.
  struct Run {
    int64_t member;
    Range entries;
    T* drawn;
  };

  void run(Range group) {
    for (int64_t i = group.begin; i < group.end(); ++i) {
      Member& member = members_[i];
      if (KeptLogits<T>::pays(args_, member.count)) {
        member.kept.emplace(args_.hidden, weights_, member.items, member.count);
      }
    }
    for (int64_t step = 0;; ++step) {
      // A step adds only what its draws changed. A fresh sum now and then keeps rounding from
      // building up.
      for (int64_t i = group.begin; step % kStepsPerSum == 0 && i < group.end(); ++i) {
        sum_logits(members_[i], logits_[i]);
      }
      const auto row_of = [&](int64_t i) { return members_[group.begin + i].row; };
      settle_hidden<T>(args_, step, group.count, row_of, logits_.at(group.begin, 0),
                       h_.at(group.begin, 0));
      if (step == args_.steps) break;
      if (step % kStepsPerPoll == kStepsPerPoll - 1) stop_if_interrupted();
      draw_rated(group, step);
    }
    for (int64_t i = group.end() - 1; i >= group.begin; --i) {  // scratch memory is a stack
      members_[i].kept.reset();
      if (args_.steps && !args_.v0.is_compressed()) scatter_dense(members_[i]);
    }
  }

  // With nothing rated, no draw can change the row.
  void stand_still(const Member& member) const {
    const int64_t first = member.row * args_.hidden;
    for_spans<T>(args_.hidden, [&](auto span) SHALLOW_INLINE_LAMBDA {
      const Vec<T> chance = Binary::mean<Math<T>>(load(unrated_ + span.at));
      span.store(args_.ph0 + first, chance);
      span.store(args_.phk + first, chance);
    });
    if (!args_.v0.is_compressed()) scatter_dense(member);
  }

  void find_compressed(Member& member) const {
    const Batch<T>& v0 = args_.v0;
    const int64_t first = v0.offsets[member.row] - v0.offsets[0];
    member.count = v0.offsets[member.row + 1] - v0.offsets[member.row];
    member.items = v0.items + first;
    member.values = v0.values + first;
    member.vk = args_.vk ? args_.vk + first : nullptr;
  }

  void gather_dense(Member& member) const {
    const T* dense = args_.v0.values + member.row * args_.visible;
    int32_t* items = items_ + entries_;
    T* values = values_ + entries_;
    const int64_t count =
        args_.masked ? list_rated<Unit>(dense, args_.visible, items) : args_.visible;
    if (!args_.masked) std::iota(items, items + count, 0);
    for (int64_t n = 0; n < count; ++n) values[n] = dense[items[n]];
    member.count = count;
    member.items = items;
    member.values = member.vk = values;
  }

  void renumber(Member& member) const {
    int32_t* numbers = numbers_ + entries_;
    for (int64_t n = 0; n < member.count; ++n)
      numbers[n] = weights_.only->number_of(member.places[n]);
    member.items = numbers;
  }

  void scatter_dense(const Member& member) const {
    T* vk = args_.vk + member.row * args_.visible;
    std::copy_n(args_.v0.values + member.row * args_.visible, args_.visible, vk);
    for (int64_t n = 0; n < member.count; ++n) vk[member.places[n]] = member.vk[n];
  }

  void sum_logits(const Member& member, T* logits) const {
    const int64_t hidden = args_.hidden;
    for (int64_t j = 0; j < hidden; j += kLanes<T>) store(logits + j, load(unrated_ + j));
    for_ranges({0, member.count}, kItemRun, [&](Range run) SHALLOW_INLINE_LAMBDA {
      alignas(64) T factors[kItemRun];
      for_spans<T>(run.count, [&](auto span) SHALLOW_INLINE_LAMBDA {
        store(factors + span.at, span.load(member.values + run.begin) - args_.missing_as);
      });
      add_weighted_rows<T>(weights_.W, hidden, member.items + run.begin, factors, run.count,
                           logits);
      if (!args_.model.is_conditional()) return;
      std::fill_n(factors, kItemRun, T(1));
      add_weighted_rows<T>(weights_.U, hidden, member.items + run.begin, factors, run.count,
                           logits);
    });
  }

  // Draws at most kItemRun entries at a time, and applies them while their weights are at hand.
  void draw_rated(Range group, int64_t step) {
    LayerDraw<T, Unit> draw(args_.noise, step, Layer::visible);
    alignas(64) T drawn[kItemRun] = {};
    Run waiting[kItemRun / kDrawSlot];
    int64_t runs = 0, filled = 0;
    const auto apply_waiting = [&]() SHALLOW_INLINE_LAMBDA {
      draw.finish();
      for (int64_t n = 0; n < runs; ++n) apply(waiting[n]);
      runs = filled = 0;
    };
    for (int64_t i = group.begin; i < group.end(); ++i) {
      const Member& member = members_[i];
      if (member.kept) member.kept->follow(h_[i], step % kStepsPerSum == 0);
      // Steps go backwards and forwards by turns, to start among the weights that were read last.
      const int64_t last = round_up(member.count, kItemRun) - kItemRun;
      for (int64_t passed = 0; passed <= last; passed += kItemRun) {
        const int64_t first = step % 2 ? passed : last - passed;
        const Range entries{first, std::min<int64_t>(kItemRun, member.count - first)};
        const bool alone = group.count == 1;  // no other row will fill the batch
        const int64_t room =
            alone ? round_up(entries.count, kDrawBatch) : room_to_draw(entries.count);
        if (filled + room > kItemRun) apply_waiting();
        T* sample = drawn + filled;
        T* logits = member.kept ? member.kept->logits() + first : sample;
        if (!member.kept) {
          dot_with_rows<T>(weights_.W, args_.hidden, member.items + first, entries.count, h_[i],
                           weights_.b, logits);
        }
        draw.add(member.row, first, room, logits, nullptr, sample);
        waiting[runs++] = {i, entries, sample};
        filled += room;
      }
    }
    apply_waiting();
    for (int64_t i = group.begin; i < group.end(); ++i) members_[i].values = members_[i].vk;
  }

  SHALLOW_INLINE void apply(const Run& run) const {
    const Member& member = members_[run.member];
    const int64_t first = run.entries.begin;
    const T *before = member.values + first, *after = run.drawn;
    T* vk = member.vk + first;
    alignas(64) T changes[kItemRun];
    for_spans<T>(run.entries.count, [&](auto span) SHALLOW_INLINE_LAMBDA {
      const Vec<T> drawn = load(after + span.at);
      store(changes + span.at, drawn - span.load(before));
      span.store(vk, drawn);
    });
    int32_t chosen[kItemRun];
    const int64_t changed = keep_nonzero(member.items + first, run.entries.count, changes, chosen);
    add_weighted_rows<T>(weights_.W, args_.hidden, chosen, changes, changed, logits_[run.member]);
  }

  const Chain<T, Unit>& args_;
  const ItemWeights<T> weights_;
  const T* unrated_;
  const int64_t most_members_;
  const int64_t full_;  // entries whose weights fill a group's share of the first-level cache
  Scratch<T> logits_, h_;
  Buffer<int32_t> items_;  // `items_` and `values_` are the dense rows' rated entries
  Buffer<T> values_;
  Buffer<int32_t> numbers_;
  Member members_[kMostMembers];
  int64_t count_ = 0, entries_ = 0;  // of the members that are waiting
  int64_t added_ = 0;
};

template <class T, class Unit>
bool sparse_chain(const Chain<T, Unit>& args, const ItemWeights<T>& weights, double rated_entries) {
  const Scratch<T> unrated = unrated_logits(args, weights);
  const int64_t rows = args.v0.rows;
  const double cycles = (rated_entries + 16.0 * rows) * (args.steps + 0.5) *
                        (4 + 2.0 * args.hidden / kLanes<T>)+0.25 * args.v0.entries;
  // Rows differ widely in cost, so threads take them a few at a time.
  const int64_t threads = threads_for(cycles),
                piece = ceil_div(
                    rows, int64_t(std::clamp<double>(cycles / 10000, threads, 64 * threads)));
  std::atomic<bool> valid{true};
  // Where the counts are known, a first pass takes the heavy rows, so that none is left for last.
  const int64_t* offsets = args.v0.offsets;
  const int64_t pieces = ceil_div(rows, piece), heavy = 2 * args.v0.entries / rows;
  run_workers(threads, offsets ? 2 * pieces : pieces, [&](TaskQueue& queue) {
    SparseChain<T, Unit> chain(args, weights, unrated.data);
    for (int64_t task; valid && queue.take(task);) {
      const bool first_pass = task < pieces;
      const int64_t first = (first_pass ? task : task - pieces) * piece;
      for (int64_t row = first; row < std::min(rows, first + piece); ++row) {
        if (offsets && (offsets[row + 1] - offsets[row] > heavy) != first_pass) continue;
        if (!chain.add(row)) valid = false;
      }
    }
    chain.finish();
  });
  return valid;
}

}  // namespace
}  // namespace shallow_ext::cpu
