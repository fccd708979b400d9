// p(v|h) for every visible unit, and a draw from it.
#pragma once

#include "cpu/rbm/dense_layer.h"
#include "cpu/rbm/draw.h"

namespace shallow_ext::cpu {
namespace {

template <class T, class Unit>
void draw_visible(const VisibleDraw<T, Unit>& args) {
  const int64_t visible = args.visible, hidden = args.hidden, rows = args.rows;
  const int64_t threads = threads_for(0.5 * (rows + 2) * visible * (hidden + 64) / kLanes<T>);
  const int64_t width = std::min<int64_t>(visible, 256), across = ceil_div(visible, width);
  const int64_t height = dense_block_rows(rows, ceil_div(threads, across));
  const DenseLayer<T> down(Layer::visible, args, rows, 1, width);
  run_workers(threads, ceil_div(rows, height) * across, [&](TaskQueue& queue) {
    const Scratch<T> logits(height, width);
    LayerDraw<T, Unit> draw(args.noise, 0, Layer::visible);
    for (int64_t task; queue.take(task);) {
      const int64_t first = task / across * height, count = std::min(height, rows - first);
      const Range items{task % across * width, std::min(width, visible - task % across * width)};
      down.apply({args.h + first * hidden, hidden}, count, items, {args.model.b + items.begin, 0},
                 logits);
      for (int64_t i = 0; i < count; ++i) {
        const int64_t at = (first + i) * visible + items.begin;
        draw.add(first + i, items.begin, items.count, logits[i], args.probabilities + at,
                 args.sample + at);
      }
    }
    draw.finish();
  });
}

}  // namespace
}  // namespace shallow_ext::cpu
