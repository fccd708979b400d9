// The chain for any kind of unit, and for long dense chains of binary ones. A block of rows that
// have the same items takes all its steps at once. A compressed row is a block by itself.
#pragma once

#include "cpu/rbm/draw.h"
#include "cpu/rbm/following_layer.h"

namespace shallow_ext::cpu {
namespace {

// The parameters of some items. Their slots go state by state, so that a vector holds one state of
// several items. Spare lanes repeat the last item.
template <class T>
struct ItemTable {
  const int64_t count, pitch, slots;
  const Buffer<int32_t> places, in_order;  // of the slots in W; 0, 1, 2, ... for the hidden units
  const Buffer<T> b, sigma;
  const Scratch<T> by_hidden;

  // `items` is null for all of them.
  ItemTable(const UnitChain<T>& args, const int32_t* items, int64_t count)
      : count(count),
        pitch(padded<T>(count)),
        slots(pitch * args.states),
        places(slots),
        in_order(args.hidden),
        b(slots),
        sigma(pitch),
        by_hidden(args.hidden, slots) {
    std::iota(+in_order, in_order + args.hidden, 0);
    for (int64_t n = 0; n < pitch; ++n) {
      const int64_t item = items ? items[std::min(n, count - 1)] : std::min(n, count - 1);
      sigma[n] = args.sigma ? args.sigma[item] : 1;
      for (int64_t s = 0; s < args.states; ++s) {
        places[s * pitch + n] = int32_t(item * args.states + s);
        b[s * pitch + n] = args.b[item * args.states + s];
      }
    }
    const int64_t threads = items ? 1 : threads_for(0.5 * slots * args.hidden);
    for_pieces(threads, slots, 256, [&](int64_t begin, int64_t end) {
      transpose_rows<T>({args.W, args.hidden}, args.hidden, places + begin, end - begin,
                        by_hidden.at(0, begin));
    });
  }
};

// The first `count` of a stream, and more up to a whole batch.
template <class T>
SHALLOW_NOINLINE SHALLOW_INTERLEAVE void fill_uniforms(const NoiseStream stream, int64_t count,
                                                       T* to) {
  for (int64_t at = 0; at < count; at += kDrawBatch) {
    const VectorWords::Word indices = lane_numbers<uint64_t>() + uint64_t(at) / 4;
    const auto first = stream.block<VectorWords>(indices),
               second = stream.block<VectorWords>(indices + uint64_t(kLanes<uint64_t>));
    store_uniforms(first, to + at);
    store_uniforms(second, to + at + 2 * kDrawSlot);
  }
}

template <class T, class Unit>
class UnitBlock {
 public:
  UnitBlock(const UnitChain<T>& args, const ItemTable<T>& table, int64_t most_rows)
      : args_(args),
        table_(table),
        up_({{args.W, args.hidden},
             table.places,
             args.states == 1 && !args.v0.is_compressed(),
             args.states == 1 ? table.count : table.slots,
             args.hidden},
            most_rows),
        down_({table.by_hidden, table.in_order, true, args.hidden, table.slots}, most_rows),
        uniforms_(round_up(std::max(table.count, args.hidden), kDrawBatch) + kLanes<T>),
        values_(table.pitch),
        inputs_(std::max(table.slots, padded<T>(args.hidden))),
        room_(args.states * kLanes<T>),
        rated_(most_rows) {}

  // `first` is the place of the block's first entry.
  void run(Range rows, int64_t first) {
    for (int64_t i = 0; i < rows.count; ++i) {
      const T* v0 = args_.v0.values + first + i * table_.count;
      rated_[i] = args_.masked ? count_rated<Unit>(v0, table_.count) : table_.count;
    }
    for (int64_t step = 0; step <= args_.steps; ++step) {
      stop_if_interrupted();
      const Sums down = step == 0                  ? Sums::whole
                        : step % kStepsPerFreshSum ? Sums::kept
                                                   : Sums::fresh;
      const bool is_fresh = step == args_.steps || (step == 1 && args_.h0);
      const Sums up = step && is_fresh ? Sums::fresh : down;
      for (int64_t i = 0; (step || !args_.h0) && i < rows.count; ++i) {
        const int64_t row = rows.begin + i, entry = first + i * table_.count;
        if (step) draw_visible(i, row, entry, step - 1);
        if (!step) copy_padded<T>({args_.v0.values + entry, 0}, 1, table_.count, {values_, 0});
        if (step == args_.steps) std::copy_n(+values_, table_.count, args_.vk + entry);
        find_inputs(rated_[i] < table_.count ? args_.v0.values + entry : nullptr);
        up_.take(i, inputs_, args_.a + row * args_.a_stride, up);
      }
      up_.finish();
      for (int64_t i = 0; i < rows.count; ++i) {
        draw_hidden(i, rows.begin + i, step);
        if (step < args_.steps) down_.take(i, inputs_, table_.b, down);
      }
      down_.finish();
    }
  }

 private:
  using M = Math<T>;
  using V = Vec<T>;

  struct Slots {
    const T* fields;
    int64_t pitch, states;
    V* rooms;

    SHALLOW_INLINE V field(int64_t state) const { return load(fields + state * pitch); }
    SHALLOW_INLINE V& room(int64_t state) const { return rooms[state]; }
  };

  T beta_of(int64_t row) const { return args_.beta ? args_.beta[row] : 1; }

  void fill(int64_t row, int64_t step, Layer layer, int64_t count) const {
    const Noise& noise = args_.noise;
    fill_uniforms<T>({uint64_t(*noise.key), noise.row_ids ? noise.row_ids[row] : row, step, layer},
                     count, uniforms_);
  }

  // Into `inputs_`.
  SHALLOW_NOINLINE SHALLOW_INTERLEAVE void draw_hidden(int64_t i, int64_t row, int64_t step) const {
    const int64_t hidden = args_.hidden, first = row * hidden;
    T* const h = inputs_;
    if (step == 0 && args_.h0) return copy_padded<T>({args_.h0 + first, 0}, 1, hidden, {h, 0});
    const T *logits = up_.logits(i), *uniforms = uniforms_, beta = beta_of(row);
    for (int64_t j = 0; j < hidden; j += kLanes<T>)
      store(h + j, Binary::mean<M>(beta * load(logits + j)));
    if (step == 0) std::copy_n(h, hidden, args_.ph0 + first);
    if (step == args_.steps) std::copy_n(h, hidden, args_.phk + first);
    if (step == args_.steps && !args_.hk) return;
    fill(row, step, Layer::hidden, hidden);
    for (int64_t j = 0; j < hidden; j += kLanes<T>)
      store(h + j, Binary::draw<M>(load(h + j), load(uniforms + j)));
    if (step == args_.steps) std::copy_n(h, hidden, args_.hk + first);
  }

  // Into `values_`. Draws are numbered among the rated entries.
  SHALLOW_NOINLINE SHALLOW_INTERLEAVE void draw_visible(int64_t i, int64_t row, int64_t entry,
                                                        int64_t step) const {
    const int64_t count = table_.count;
    const T *v0 = args_.v0.values + entry, *uniforms = uniforms_, *sigma = table_.sigma;
    T* const values = values_;
    const bool has_gaps = rated_[i] < count;
    fill(row, step, Layer::visible, rated_[i]);
    if (has_gaps) {
      for_spans<T>(count, [&](auto span) SHALLOW_INLINE_LAMBDA {
        const uint32_t rated = rated_lanes<Unit>(span, v0);
        store(values + span.at, expand<T>(load(uniforms), rated));
        uniforms += __builtin_popcount(rated);
      });
      uniforms = values;
    }
    const T beta = beta_of(row);
    Slots slots{down_.logits(i), table_.pitch, args_.states, reinterpret_cast<V*>(+room_)};
    for (int64_t n = 0; n < count; n += kLanes<T>, slots.fields += kLanes<T>) {
      store(values + n, Unit::template sample<M>(slots, beta, load(sigma + n), load(uniforms + n)));
    }
    if (has_gaps) {
      for_spans<T>(count, [&](auto span) SHALLOW_INLINE_LAMBDA {
        store(values + span.at,
              Unit::is_missing(span.load(v0)) ? span.load(v0) : load(values + span.at));
      });
    }
    if (!args_.clamp) return;
    const uint8_t* clamp = args_.clamp + entry;
    for (int64_t n = 0; n < count; ++n) {
      const T given = v0[n], drawn = values[n];
      values[n] = clamp[n] ? given : drawn;
    }
  }

  // From `values_`, into `inputs_`. `with_gaps` is the row of v0, if it has any.
  SHALLOW_NOINLINE void find_inputs(const T* with_gaps) const {
    const int64_t states = std::is_same_v<Unit, Categorical> ? args_.states : 1,
                  pitch = table_.pitch;
    const T *values = values_, *sigma = table_.sigma;
    T* const inputs = inputs_;
    const V marker = splat(args_.missing_as);
    for_spans<T>(table_.count, [&](auto span) SHALLOW_INLINE_LAMBDA {
      const V value = load(values + span.at);
      for (int64_t s = 0; s < states; ++s) {
        V input = Unit::template input<M>(value, s, load(sigma + span.at));
        if (with_gaps) input = Unit::is_missing(span.load(with_gaps)) ? marker : input;
        if (span.count < kLanes<T>) input = lane_numbers<T>() < T(span.count) ? input : V{};
        store(inputs + s * pitch + span.at, input);
      }
    });
  }

  const UnitChain<T>& args_;
  const ItemTable<T>& table_;
  FollowingLayer<T> up_, down_;
  const Buffer<T> uniforms_, values_, inputs_, room_;
  const Buffer<int64_t> rated_;
};

template <class T, class Unit>
void run_unit_chain(const UnitChain<T>& args) {
  const Batch<T>& v0 = args.v0;
  const int64_t threads = threads_for((v0.entries + 16.0 * v0.rows) * args.states *
                                      (args.steps + 0.5) * (4 + 0.5 * args.hidden / kLanes<T>));
  if (v0.is_compressed()) {
    return for_pieces(threads, v0.rows, 1, [&](int64_t row, int64_t) {
      const int64_t first = v0.offsets[row] - v0.offsets[0];
      const ItemTable<T> table(args, v0.items + first, v0.offsets[row + 1] - v0.offsets[row]);
      UnitBlock<T, Unit>(args, table, 1).run({row, 1}, first);
    });
  }
  // Each thread's share is cut into whole tiles of the product, bar its last block.
  const int64_t share = ceil_div(v0.rows, threads),
                height = std::min<int64_t>(share, 6 * kTileRows);
  const ItemTable<T> table(args, nullptr, args.visible);
  for_pieces(threads, v0.rows, share, [&](int64_t begin, int64_t end) {
    UnitBlock<T, Unit> block(args, table, height);
    for_ranges({begin, end - begin}, height,
               [&](Range rows) { block.run(rows, rows.begin * args.visible); });
  });
}

template <class T>
void unit_chain(const UnitChain<T>& args) {
  with_unit(args.kind, [&](auto unit) { run_unit_chain<T, decltype(unit)>(args); });
}

}  // namespace
}  // namespace shallow_ext::cpu
