// The Gibbs chain for dense batches with little missing. A block of rows takes all its steps at
// once. Within a step, each run of items is drawn and fed back up while its weights are in cache.
#pragma once

#include "cpu/rbm/dense_layer.h"
#include "cpu/rbm/dense_visible.h"

namespace shallow_ext::cpu {
namespace {

template <class T, class Unit>
class DenseChain {
 public:
  explicit DenseChain(const Chain<T, Unit>& args)
      : args_(args),
        run_(items_per_run()),
        slice_(shares_items() ? round_up(ceil_div(args.visible, 8), run_) : args.visible),
        slices_(ceil_div(args.visible, slice_)),
        up_(layer(Layer::hidden, args.steps + 1)),
        down_(layer(Layer::visible, args.steps)) {}

  // False if the batch holds a value above 1.
  bool run() const {
    const int64_t rows = args_.v0.rows;
    const double pass = (rows + 2.0) * (args_.visible + 32) * (args_.hidden + 32) / kLanes<T>;
    if (slices_ > 1) return run_block({0, rows}, threads_for(pass));
    const int64_t threads = threads_for((args_.steps + 0.5) * pass);
    std::atomic<bool> valid{true};
    for_pieces(threads, rows, dense_block_rows(rows, threads), [&](int64_t begin, int64_t end) {
      if (valid && !run_block({begin, end - begin}, 1)) valid = false;
    });
    return valid;
  }

 private:
  static constexpr int64_t kFewRows = 24;

  // A run's weights and its visible units both stay in the second-level cache.
  int64_t items_per_run() const {
    const int64_t block = std::min(args_.v0.rows, kMostBlockRows);
    const int64_t fitting = (1 << 15) / std::max(args_.hidden, block) / 64;
    return 64 * std::clamp<int64_t>(fitting, args_.v0.rows > kFewRows ? 2 : 1, 16);
  }

  DenseLayer<T> layer(Layer to, int64_t passes) const {
    return {to, args_, args_.v0.rows, passes, run_};
  }

  // Few rows spend their time reading W, so threads share that instead of the rows. The slices do
  // not depend on the thread count, so neither do the sums.
  bool shares_items() const {
    return args_.v0.rows <= kFewRows && args_.visible * args_.hidden * sizeof(T) >= 512 * 1024;
  }

  Range slice(int64_t index) const {
    return {index * slice_, std::min(slice_, args_.visible - index * slice_)};
  }

  bool run_block(Range rows, int64_t threads) const {
    const int64_t visible = args_.visible, hidden = args_.hidden, count = rows.count;
    const Rows<const T> v0{args_.v0.values + rows.begin * visible, visible};
    if (args_.masked && any_too_high<Unit>(v0.data, count * visible)) return false;
    const Buffer<int64_t> rated_before(slices_ * count);  // each slice, in each row
    const Buffer<bool> complete(count);
    for (int64_t i = 0; args_.steps && i < count; ++i) {
      int64_t rated = 0;
      for (int64_t n = 0; n < slices_; ++n) {
        rated_before[n * count + i] = rated;
        rated += args_.masked ? count_rated<Unit>(v0[i] + slice(n).begin, slice(n).count)
                              : slice(n).count;
      }
      complete[i] = rated == visible;
    }
    const Scratch<T> h(count, room_to_draw(hidden)), logits(slices_ * count, room_to_draw(hidden));
    clear<T>(logits, slices_ * count, logits.pitch);
    for (int64_t step = 0; step <= args_.steps; ++step) {
      for_pieces(threads, slices_, ceil_div(slices_, threads), [&](int64_t begin, int64_t end) {
        for (int64_t n = begin; n < end; ++n) {
          feed_hidden(rows, slice(n), step, h, complete, rated_before + n * count,
                      logits.at(n * count, 0));
        }
      });
      for (int64_t n = 1; n < slices_; ++n) {
        add_scaled<T>(logits.at(n * count, 0), count, padded<T>(hidden), 1, logits);
      }
      settle_hidden<T>(args_, step, count, [&](int64_t i) { return rows.begin + i; }, logits, h);
    }
    return true;
  }

  // A slice's share of the hidden logits before step `step`, after drawing its items from `h`
  // unless that step is the first.
  void feed_hidden(Range rows, Range slice, int64_t step, Rows<const T> h, const bool* complete,
                   const int64_t* rated_before, Rows<T> logits) const {
    const DenseVisible<T, Unit> v(args_, rows, std::min(run_, slice.count));
    const Buffer<int64_t> positions(rows.count);
    if (step) std::copy_n(rated_before, rows.count, +positions);
    Rows<const T> start{slice.begin ? nullptr : args_.model.a, 0};
    for_ranges(slice, run_, [&](Range items) {
      stop_if_interrupted();
      if (step) {
        down_.apply(h, rows.count, items, {args_.model.b + items.begin, 0}, v.values());
        v.draw(step - 1, items, complete, positions);
        if (step == args_.steps) v.write_vk(items);
      }
      up_.apply(step ? v.values() : v.given(items), rows.count, items, start, logits);
      start = logits;
    });
  }

  const Chain<T, Unit>& args_;
  const int64_t run_, slice_, slices_;  // items in a run and in a slice, and the number of slices
  const DenseLayer<T> up_, down_;
};

}  // namespace
}  // namespace shallow_ext::cpu
