// The contrastive-divergence gradient of dense batches, as one tiled product.
#pragma once

#include "cpu/rbm/rated.h"
#include "cpu/simd/multiply.h"

namespace shallow_ext::cpu {
namespace {

// False, with nothing changed, if a masked value is above 1.
template <class T, class Unit>
bool dense_update(const DenseUpdate<T, Unit>& args) {
  const int64_t visible = args.visible, hidden = args.hidden;
  const int64_t depth = args.positive.rows + args.negative.rows;
  const Phase<T> phases[] = {args.positive, args.negative};
  // Both phases' hidden probabilities, one above the other, times rate and -rate.
  const Scratch<T> stacked(depth, hidden);
  clear<T>(stacked, depth, stacked.pitch);
  for (int64_t side = 0, row = 0; side < 2; row += phases[side++].rows) {
    const Phase<T>& phase = phases[side];
    if (args.masked && any_too_high<Unit>(phase.v, phase.rows * visible)) return false;
    add_scaled<T>({phase.h, hidden}, phase.rows, hidden, side ? -args.rate : args.rate,
                  stacked.at(row, 0));
  }
  const Scratch<T> total(1, hidden);
  clear<T>(total, 1, total.pitch);
  add_scaled<T>(stacked, depth, padded<T>(hidden), 1, {total.data, 0});
  if (args.fresh) std::fill_n(args.targets.a, hidden, T(0));
  add_scaled<T>(total, 1, hidden, 1, {args.targets.a, 0});

  const int64_t items = args.hidden_major ? 64 : 48;  // whole tiles of the product
  const int64_t threads = threads_for(0.5 * (depth + 4) * visible * padded<T>(hidden) / kLanes<T>);
  run_workers(threads, ceil_div(visible, items), [&](TaskQueue& queue) {
    const Scratch<T> filled(depth, items);
    const Scratch<T> gradient(args.hidden_major ? hidden : items,
                              args.hidden_major ? items : hidden);
    for (int64_t task; queue.take(task);) {
      const int64_t first = task * items, count = std::min(items, visible - first);
      for_spans<T>(count, [&](auto span) SHALLOW_INLINE_LAMBDA {
        Vec<T> sums[2] = {};
        for (int64_t side = 0, row = 0; side < 2; ++side) {
          for (int64_t i = 0; i < phases[side].rows; ++i, ++row) {
            Vec<T> value = span.load(phases[side].v + i * visible + first);
            if (args.masked) value = Unit::is_missing(value) ? splat(args.missing_as) : value;
            store(filled[row] + span.at, value);
            sums[side] += value;
          }
        }
        if (!args.fresh) span.add_to(args.targets.b + first, args.rate * (sums[0] - sums[1]));
      });
      // W's share is leftᵀ right, as W lies.
      const Rows<T> W = args.hidden_major ? Rows<T>{args.targets.W + first, visible}
                                          : Rows<T>{args.targets.W + first * hidden, hidden};
      const Rows<T> left = args.hidden_major ? stacked : filled;
      const Rows<T> right = args.hidden_major ? filled : stacked;
      const int64_t height = args.hidden_major ? hidden : count;
      const int64_t width = args.hidden_major ? count : hidden;
      if (args.fresh) {
        multiply<Term::product, T>(by_columns<T>(left), right, W, height, width, depth);
        continue;
      }
      multiply<Term::product, T>(by_columns<T>(left), right, gradient, height, padded<T>(width),
                                 depth);
      add_scaled<T>(gradient, height, width, 1, W);
    }
  });
  return true;
}

}  // namespace
}  // namespace shallow_ext::cpu
