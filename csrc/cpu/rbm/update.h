// The contrastive-divergence update at the cost of the rated entries.
#pragma once

#include "common/rbm/momentum.h"
#include "cpu/rbm/gather.h"

namespace shallow_ext::cpu {
namespace {

template <class T>
SHALLOW_INLINE void prefetch_item(const Optimizer<T>& state, int64_t item) {
  for (const T* matrix : {state.model.W, state.model.U, state.velocity.W, state.velocity.U}) {
    for (int64_t j = 0; matrix && j < std::min<int64_t>(state.hidden, 128); j += 64 / sizeof(T)) {
      __builtin_prefetch(matrix + item * state.hidden + j, 1);
    }
  }
}

template <class T>
SHALLOW_INLINE void idle_row(const IdleSteps steps, int64_t count, T* weights, T* velocities) {
  for_spans<T>(count, [&](auto span) SHALLOW_INLINE_LAMBDA {
    Vec<T> weight = span.load(weights), velocity = span.load(velocities);
    steps.apply<T>(weight, velocity);
    span.store(weights, weight);
    span.store(velocities, velocity);
  });
}

template <class T>
void catch_up(const CatchUp<T>& args) {
  const Optimizer<T>& state = args.optimizer;
  const int64_t hidden = state.hidden;
  struct Lag {
    int32_t item;
    int64_t steps;
  };
  // Setting last_step first leaves each item on the list once.
  const Buffer<Lag> lags(args.count);
  int64_t count = 0;
  for (int64_t n = 0; n < args.count; ++n) {
    const int32_t item = args.items ? args.items[n] : int32_t(n);
    lags[count] = {item, int64_t(state.step) - state.last_step[item]};
    count += lags[count].steps > 0;
    state.last_step[item] = state.step;
  }
  const int64_t threads = threads_for(count * (100 + 0.5 * hidden));
  for_pieces(threads, count, 128, [&](int64_t begin, int64_t end) {
    for (int64_t n = begin; n < end; ++n) {
      if (n + 2 < end) prefetch_item(state, lags[n + 2].item);
      const int64_t item = lags[n].item, at = item * hidden;
      const IdleSteps shrinking = IdleSteps::of(lags[n].steps, state.momentum, state.shrink);
      const IdleSteps coasting = IdleSteps::of(lags[n].steps, state.momentum, 0);
      idle_row(shrinking, hidden, state.model.W + at, state.velocity.W + at);
      if (state.model.is_conditional())
        idle_row(shrinking, hidden, state.model.U + at, state.velocity.U + at);
      coasting.apply<T>(state.model.b[item], state.velocity.b[item]);
    }
  });
}

// The entries of a batch grouped by item, each group in the order of the rows.
template <class T>
struct EntriesByItem {
  int64_t groups = 0;
  Buffer<int32_t> items;
  Buffer<int64_t> starts;  // groups + 1
  Buffer<int32_t> rows;
  Buffer<T> positive, negative;  // v0 - missing_as, and missing_as - vk

  // Items that the batch lacks get an empty group if `every_item`, and otherwise none.
  EntriesByItem(const Update<T>& args, bool every_item)
      : items(most_groups(args, every_item) + 1),
        starts(most_groups(args, every_item) + 1),
        rows(args.v0.entries),
        positive(args.v0.entries),
        negative(args.v0.entries) {
    const Batch<T>& v0 = args.v0;
    const int64_t visible = args.optimizer.visible;
    // Only the items in use are ever set or read, so a large catalogue costs one bit per item.
    const Buffer<int64_t> cursors(visible);
    std::vector<uint64_t> seen(ceil_div(visible, 64), every_item ? ~uint64_t(0) : 0);
    if (every_item) std::fill_n(+cursors, visible, 0);
    for (int64_t n = 0; n < v0.entries; ++n) cursors[v0.items[n]] = 0;
    for (int64_t n = 0; n < v0.entries; ++n) {
      ++cursors[v0.items[n]];
      seen[v0.items[n] / 64] |= uint64_t(1) << v0.items[n] % 64;
    }
    int64_t start = 0;
    for (size_t word = 0; word < seen.size(); ++word) {
      for (uint64_t bits = seen[word]; bits; bits &= bits - 1) {
        const int64_t item = 64 * word + __builtin_ctzll(bits);
        if (item >= visible) break;
        items[groups] = int32_t(item);
        starts[groups++] = start;
        start += std::exchange(cursors[item], start);
      }
    }
    starts[groups] = start;
    for (int64_t row = 0, n = 0; row < v0.rows; ++row) {
      for (const int64_t end = v0.offsets[row + 1] - v0.offsets[0]; n < end; ++n) {
        const int64_t place = cursors[v0.items[n]]++;
        rows[place] = int32_t(row);
        positive[place] = v0.values[n] - args.missing_as;
        negative[place] = args.missing_as - args.vk[n];
      }
    }
  }

  static int64_t most_groups(const Update<T>& args, bool every_item) {
    return every_item ? args.optimizer.visible : std::min(args.optimizer.visible, args.v0.entries);
  }
};

// One step for `count` weights from `at`; `gradient` is padded.
template <class T>
SHALLOW_INLINE void step_row(const Update<T>& args, const T* gradient, int64_t at, int64_t count,
                             T shrink, T* weights, T* velocities) {
  const T rate = args.rate, momentum = T(args.optimizer.momentum);
  for_spans<T>(count, [&](auto span) SHALLOW_INLINE_LAMBDA {
    Vec<T> weight = span.load(weights + at);
    Vec<T> velocity = velocities ? span.load(velocities + at) : Vec<T>{};
    momentum_step(weight, velocity, rate * span.load(gradient), momentum, shrink);
    span.store(weights + at, weight);
    if (velocities) span.store(velocities + at, velocity);
  });
}

// One step without momentum, for the columns of `count` rising items of hidden-major weights.
template <class T>
void step_columns(const Update<T>& args, ReadRows<T> gradients, const int32_t* items, int64_t count,
                  T* weights) {
  const int64_t hidden = args.optimizer.hidden;
  const Rows<T> matrix{weights, args.optimizer.visible};
  if (items[count - 1] - items[0] == count - 1) {
    return transpose<T>(gradients, count, hidden, matrix.at(0, items[0]),
                        Scaled<T>{args.rate, true});
  }
  for (int64_t j = 0; j < hidden; ++j) {
    for (int64_t n = 0; n < count; ++n) matrix[j][items[n]] += args.rate * gradients[n][j];
  }
}

template <class T>
void update(const Update<T>& args) {
  const Optimizer<T>& state = args.optimizer;
  const int64_t hidden = state.hidden, rows = args.v0.rows;
  const T shrink = T(state.shrink);
  const EntriesByItem<T> entries(args, args.missing_as != 0);

  // Aligned copies: each row is read once for every item that its user rated.
  const Scratch<T> ph0(rows, hidden), phk(rows, hidden), change(rows, hidden), total(1, hidden);
  copy_padded<T>({args.ph0, hidden}, rows, hidden, ph0);
  copy_padded<T>({args.phk, hidden}, rows, hidden, phk);
  copy_padded<T>(ph0, rows, hidden, change);
  add_scaled<T>(phk, rows, padded<T>(hidden), -1, change);
  clear<T>(total, 1, total.pitch);
  add_scaled<T>(change, rows, padded<T>(hidden), 1, {total.data, 0});

  const auto step_item = [&](const T* gradient, int64_t item, T* weights,
                             T* velocities) SHALLOW_INLINE_LAMBDA {
    if (!args.hidden_major)
      step_row(args, gradient, item * hidden, hidden, shrink, weights, velocities);
  };
  const int64_t piece = args.hidden_major ? 128 : 32;
  const std::vector<T> ones(state.model.is_conditional() ? args.v0.entries : 0, T(1));
  const double cycles = (args.v0.entries + 4.0 * entries.groups) * (4 + 2.0 * hidden / kLanes<T>);
  run_workers(threads_for(cycles), ceil_div(entries.groups, piece), [&](TaskQueue& queue) {
    // Hidden-major weights take a piece's gradients together, and others each at once.
    const int64_t kept = args.hidden_major ? piece : 1;
    const Scratch<T> for_W(kept, hidden), for_U(state.model.is_conditional() ? kept : 0, hidden);
    for (int64_t task; queue.take(task);) {
      const int64_t end = std::min(entries.groups, (task + 1) * piece);
      for (int64_t group = task * piece; group < end; ++group) {
        if (group + 2 < end && !args.hidden_major) prefetch_item(state, entries.items[group + 2]);
        const int64_t item = entries.items[group], first = entries.starts[group];
        const int64_t count = entries.starts[group + 1] - first;
        const int32_t* raters = entries.rows + first;
        const int64_t slot = args.hidden_major ? group - task * piece : 0;
        T* gradient = for_W[slot];
        for (int64_t j = 0; j < hidden; j += kLanes<T>) {
          store(gradient + j, args.missing_as * load(total.data + j));
        }
        add_weighted_rows<T>(ph0, hidden, raters, entries.positive + first, count, gradient);
        add_weighted_rows<T>(phk, hidden, raters, entries.negative + first, count, gradient);
        step_item(gradient, item, state.model.W, state.velocity.W);
        if (state.model.is_conditional()) {
          gradient = for_U[slot];
          for (int64_t j = 0; j < hidden; j += kLanes<T>) store(gradient + j, Vec<T>{});
          add_weighted_rows<T>(change, hidden, raters, ones.data(), count, gradient);
          step_item(gradient, item, state.model.U, state.velocity.U);
        }
        T surplus = 0, unused = 0;
        for (int64_t n = first; n < first + count; ++n) {
          surplus += entries.positive[n] + entries.negative[n];
        }
        momentum_step(state.model.b[item], state.has_velocities() ? state.velocity.b[item] : unused,
                      args.rate * surplus, T(state.momentum), T(0));
        if (state.has_velocities()) state.last_step[item] = state.step + 1;
      }
      if (!args.hidden_major) continue;
      const int32_t* items = entries.items + task * piece;
      step_columns<T>(args, for_W, items, end - task * piece, state.model.W);
      if (state.model.is_conditional())
        step_columns<T>(args, for_U, items, end - task * piece, state.model.U);
    }
  });
  step_row<T>(args, total.data, 0, hidden, 0, state.model.a, state.velocity.a);
}

}  // namespace
}  // namespace shallow_ext::cpu
