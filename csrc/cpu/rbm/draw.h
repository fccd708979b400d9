// Probabilities and draws for a run of units.
#pragma once

#include "common/rbm/philox.h"
#include "common/rbm/units.h"
#include "cpu/simd/math.h"
#include "cpu/simd/matrix.h"

namespace shallow_ext::cpu {
namespace {

struct VectorWords {
  using Word = Vec<uint64_t>;
  static SHALLOW_INLINE Word multiply(Word a, uint32_t b) {
#if SHALLOW_VECTOR_BYTES == 64
    return Word(_mm512_maskz_mul_epu32(0xFF, __m512i(a), _mm512_set1_epi64(b)));
#elif SHALLOW_VECTOR_BYTES == 32
    return Word(_mm256_mul_epu32(__m256i(a), _mm256_set1_epi64x(b)));
#elif defined(__x86_64__)
    return Word(_mm_mul_epu32(__m128i(a), _mm_set1_epi64x(b)));
#else
    return (a & 0xFFFFFFFFu) * uint64_t(b);
#endif
  }
};

// Lanes of a and b by turns, from their first halves or their second.
template <int lanes, bool second>
struct Zip {
  static constexpr int at(int lane) {
    return lane % 2 * lanes + lane / 2 + (second ? lanes / 2 : 0);
  }
};

// Units drawn together. Philox and the sigmoid are long chains of dependent operations, and a batch
// gives the processor several to overlap. Each slot of a batch holds consecutive units of one row.
constexpr int kDrawSlot = kLanes<float>, kDrawSlots = 4, kDrawBatch = kDrawSlots * kDrawSlot;

// How many units it is quickest to draw when `count` are wanted and there is room for more. Most of
// a batch is drawn sooner as a whole one than by waiting for other rows.
constexpr int64_t room_to_draw(int64_t count) {
  return round_up(count, count % kDrawBatch > kDrawBatch / 2 ? kDrawBatch : kDrawSlot);
}

// The uniforms of two slots, from their Philox blocks.
template <class T>
SHALLOW_INLINE void store_uniforms(const PhiloxBlock<VectorWords>& block, T* to) {
  using Words = Vec<uint32_t>;
  using Pairs = Vec<uint64_t>;
  using Uniforms = typename VectorOf<T, kDrawSlot * sizeof(T)>::unaligned;
  using LowHalves = AlternateBlocks<kLanes<uint32_t>, 1, false>;
  const auto front =
      Pairs(shuffle<uint32_t, LowHalves>(Words(block.word[0]), Words(block.word[1])));
  const auto back = Pairs(shuffle<uint32_t, LowHalves>(Words(block.word[2]), Words(block.word[3])));
  for (const Pairs in_order : {shuffle<uint64_t, Zip<kLanes<uint64_t>, false>>(front, back),
                               shuffle<uint64_t, Zip<kLanes<uint64_t>, true>>(front, back)}) {
    const auto top = Vec<int32_t>(Words(in_order) >> kDiscardedBits);
    *reinterpret_cast<Uniforms*>(to) = __builtin_convertvector(top, Uniforms) * T(kUniformStep);
    to += kDrawSlot;
  }
}

// `blocks(pair)` gives the Philox blocks of the first or the second pair of slots.
// `probabilities` may be null; either output may be `logits`.
template <class Unit, class T, class Blocks>
SHALLOW_INLINE void draw_batch(const Blocks& blocks, const T* logits, T* probabilities, T* sample) {
  constexpr int kVectors = kDrawBatch / kLanes<T>;
  alignas(64) T uniforms[kDrawBatch];
  Vec<T> chances[kVectors];
  SHALLOW_UNROLL
  for (int i = 0; i < kVectors; ++i)
    chances[i] = Unit::template mean<Math<T>>(load(logits + i * kLanes<T>));
  store_uniforms(blocks(0), uniforms);
  store_uniforms(blocks(1), uniforms + 2 * kDrawSlot);
  SHALLOW_UNROLL
  for (int i = 0; i < kVectors; ++i) {
    store(sample + i * kLanes<T>,
          Unit::template draw<Math<T>>(chances[i], load(uniforms + i * kLanes<T>)));
  }
  for (int i = 0; probabilities && i < kVectors; ++i)
    store(probabilities + i * kLanes<T>, chances[i]);
}

// Draws one layer at one step, for any rows. What does not fill a batch waits for other rows to
// share it, so outputs are complete only after `finish`.
template <class T, class Unit>
class LayerDraw {
 public:
  LayerDraw(const Noise& noise, int64_t step, Layer layer)
      : key_(*noise.key), row_ids_(noise.row_ids), step_(step), layer_(layer) {}

  // The units of `row` from position `first`, a multiple of 4. The arrays are as for draw_batch,
  // and need not be padded.
  SHALLOW_INLINE void add(int64_t row, int64_t first, int64_t count, const T* logits,
                          T* probabilities, T* sample) {
    const int64_t id = row_ids_ ? row_ids_[row] : row;
    int64_t at = count - count % kDrawBatch;
    if (at) draw_whole({key_, id, step_, layer_}, first, at, logits, probabilities, sample);
    for (; at < count; at += kDrawSlot) {
      const int64_t units = std::min<int64_t>(kDrawSlot, count - at);
      SHALLOW_UNROLL
      for (int lane = 0; lane < kDrawSlot; lane += kLanes<T>) {
        const int64_t inside = std::min<int64_t>(units - lane, kLanes<T>);
        store(logits_ + waiting_ * kDrawSlot + lane,
              inside > 0 ? load_first(logits + at + lane, inside) : Vec<T>{});
      }
      slots_[waiting_] = {uint64_t(id), uint64_t(first + at) / 4, units,
                          probabilities ? probabilities + at : nullptr, sample + at};
      if (++waiting_ == kDrawSlots) draw_waiting();
    }
  }

  SHALLOW_INLINE void finish() {
    if (waiting_) draw_waiting();
  }

 private:
  using Word = VectorWords::Word;

  struct Slot {
    uint64_t row, block;
    int64_t units;
    T *probabilities, *sample;
  };

  static SHALLOW_NOINLINE SHALLOW_INTERLEAVE void draw_whole(const NoiseStream stream,
                                                             int64_t first, int64_t count,
                                                             const T* logits, T* probabilities,
                                                             T* sample) {
    for (int64_t at = 0; at < count; at += kDrawBatch) {
      const Word indices = lane_numbers<uint64_t>() + uint64_t(first + at) / 4;
      const auto blocks = [&](int pair) SHALLOW_INLINE_LAMBDA {
        return stream.block<VectorWords>(indices + uint64_t(pair * kLanes<uint64_t>));
      };
      draw_batch<Unit>(blocks, logits + at, probabilities ? probabilities + at : nullptr,
                       sample + at);
    }
  }

  SHALLOW_NOINLINE SHALLOW_INTERLEAVE void draw_waiting() {
    for (int slot = waiting_; slot < kDrawSlots; ++slot) {
      slots_[slot].row = slots_[slot].block = 0;
      SHALLOW_UNROLL
      for (int lane = 0; lane < kDrawSlot; lane += kLanes<T>)
        store(logits_ + slot * kDrawSlot + lane, Vec<T>{});
    }

    const auto blocks = [&](int pair) SHALLOW_INLINE_LAMBDA {
      constexpr uint64_t kHalf = kLanes<uint64_t> / 2;
      const Slot &low = slots_[2 * pair], &high = slots_[2 * pair + 1];
      const Word lanes = lane_numbers<uint64_t>();
      const Word index = lanes + (lanes < kHalf ? splat(low.block) : splat(high.block - kHalf));
      const Word row = lanes < kHalf ? splat(low.row) : splat(high.row);
      return NoiseStream{key_, 0, step_, layer_}.block<VectorWords>(index, row);
    };
    alignas(64) T chances[kDrawBatch], drawn[kDrawBatch];
    draw_batch<Unit, T>(blocks, logits_, chances, drawn);
    for (int n = 0; n < waiting_; ++n) {
      const Slot slot = slots_[n];
      SHALLOW_UNROLL
      for (int lane = 0; lane < kDrawSlot; lane += kLanes<T>) {
        if (lane >= slot.units) break;
        const Span<T, false> span{lane, std::min<int64_t>(slot.units - lane, kLanes<T>)};
        if (slot.probabilities)
          span.store(slot.probabilities, load(chances + n * kDrawSlot + lane));
        span.store(slot.sample, load(drawn + n * kDrawSlot + lane));
      }
    }
    waiting_ = 0;
  }

  alignas(64) T logits_[kDrawBatch];
  Slot slots_[kDrawSlots];
  int waiting_ = 0;
  const uint64_t key_;
  const int64_t* row_ids_;
  const int64_t step_;
  const Layer layer_;
};

// What the chain does with the hidden logits of some rows before step `step`: keeps the
// probabilities that are outputs, and draws `h` unless the chain is over. `row_of(i)` is the place
// in the batch of the i-th row. `logits` and `h` have room_to_draw(hidden) columns.
template <class T, class Unit, class RowOf>
void settle_hidden(const Chain<T, Unit>& args, int64_t step, int64_t rows, const RowOf& row_of,
                   ReadRows<T> logits, Rows<T> h) {
  const int64_t hidden = args.hidden;
  if (args.goal == ChainGoal::hidden_logits) {
    for (int64_t i = 0; i < rows; ++i)
      std::copy_n(logits[i], hidden, args.ph0 + row_of(i) * hidden);
    return;
  }
  LayerDraw<T, Binary> draw(args.noise, step, Layer::hidden);
  for (int64_t i = 0; i < rows; ++i) {
    const int64_t row = row_of(i), first = row * hidden;
    if (step == args.steps && args.goal == ChainGoal::chain) {
      for_spans<T>(hidden, [&](auto span) SHALLOW_INLINE_LAMBDA {
        span.store(args.phk + first, Binary::mean<Math<T>>(load(logits[i] + span.at)));
      });
    } else if (step == 0) {
      draw.add(row, 0, hidden, logits[i], args.ph0 + first,
               args.goal == ChainGoal::hidden_draw ? args.h0 + first : h[i]);
    } else {
      draw.add(row, 0, room_to_draw(hidden), logits[i], nullptr, h[i]);
    }
  }
  draw.finish();
}

}  // namespace
}  // namespace shallow_ext::cpu
