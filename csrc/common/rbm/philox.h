// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011), and how the RBM kernels number their draws.
#pragma once

#include "common/portable.h"

namespace shallow_ext {
namespace {  // each instruction set gets a private copy

// Each 32-bit word sits in the low half of a 64-bit lane, whose high half is ignored: that is the
// form in which both SIMD units and GPUs multiply 32 by 32 bits into 64.
struct ScalarWords {
  using Word = uint64_t;
  static SHALLOW_INLINE Word multiply(Word a, uint32_t b) { return uint64_t(uint32_t(a)) * b; }
};

template <class Words>
struct PhiloxBlock {
  typename Words::Word word[4];
};

template <class Words>
SHALLOW_INLINE PhiloxBlock<Words> philox(PhiloxBlock<Words> block, uint64_t key) {
  uint32_t key0 = uint32_t(key), key1 = uint32_t(key >> 32);
  for (int round = 0; round < 10; ++round) {
    const auto first = Words::multiply(block.word[0], 0xD2511F53u);
    const auto second = Words::multiply(block.word[2], 0xCD9E8D57u);
    block = {{(second >> 32) ^ block.word[1] ^ uint64_t(key0), second,
              (first >> 32) ^ block.word[3] ^ uint64_t(key1), first}};
    key0 += 0x9E3779B9u;
    key1 += 0xBB67AE85u;
  }
  return block;
}

enum class Layer { hidden, visible };

// The draws of one layer of one row at one step of the chain. Position p, counted among the hidden
// units or among the row's rated entries, takes word p % 4 of block p / 4.
struct NoiseStream {
  uint64_t key;
  int64_t row, step;
  Layer layer;

  template <class Words>
  SHALLOW_INLINE PhiloxBlock<Words> block(typename Words::Word index) const {
    return block<Words>(index, typename Words::Word{} + uint64_t(row));
  }

  // For other rows than this stream's, which may differ from lane to lane.
  template <class Words>
  SHALLOW_INLINE PhiloxBlock<Words> block(typename Words::Word index,
                                          typename Words::Word rows) const {
    const auto turn = typename Words::Word{} + uint64_t(2 * step + int(layer));
    return philox<Words>({{index, turn, rows, rows >> 32}}, key);
  }
};

// A word's top 24 bits times 2^-24 is uniform on [0, 1), and exact in float and double alike.
constexpr int kDiscardedBits = 8;
constexpr float kUniformStep = 0x1p-24f;

}  // namespace
}  // namespace shallow_ext
