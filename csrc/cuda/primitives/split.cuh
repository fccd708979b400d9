// float32 products on tensor cores. Each number is split into a high and a low part of 11 bits, and
// three of the four partial products are kept, which is about as accurate as float32 itself.
#pragma once

#include "cuda/primitives/quad.cuh"

namespace shallow_ext::cuda {

using Words = Quad<uint32_t>;

template <int kWords>
struct Split {
  uint32_t high[kWords], low[kWords];

  // One number in a word, with the whole range of float32.
  __device__ __forceinline__ void set_tf32(int word, float value) {
    high[word] = (__float_as_uint(value) + 0x1000u) & 0xFFFFE000u;
    low[word] = __float_as_uint(value - __uint_as_float(high[word]));
  }

  // Two numbers in a word, which multiply twice as fast. A HalfScale must bring them into range.
  __device__ __forceinline__ void set_f16(int word, float first, float second) {
    float rounded[2];
    high[word] = ptx::pack_halves(first, second);
    ptx::unpack_halves(high[word], rounded[0], rounded[1]);
    low[word] = ptx::pack_halves(first - rounded[0], second - rounded[1]);
  }

  __device__ __forceinline__ float get_f16(int word, int half) const {
    float highs[2], lows[2];
    ptx::unpack_halves(high[word], highs[0], highs[1]);
    ptx::unpack_halves(low[word], lows[0], lows[1]);
    return highs[half] + lows[half];
  }
};

// Powers of two. `down` takes the largest of some numbers to the top of float16's range, where the
// others lose less than 2^-39 of it, and `up` takes them back.
struct HalfScale {
  float down, up;

  __device__ __forceinline__ explicit HalfScale(float largest) {
    constexpr uint32_t kStep = 1u << 23;
    const uint32_t exponent = __float_as_uint(fmaxf(largest, 0x1p-112f)) & 0xFF * kStep;
    up = __uint_as_float(exponent - 14 * kStep);
    down = __uint_as_float((254 + 14) * kStep - exponent);
  }
};

// A 16 × 8 product, as ptx::multiply_tf32 lays it out. Tensor cores round toward zero, so the small
// products are summed apart, and callers keep the depth short.
class SplitProduct {
 public:
  __device__ __forceinline__ void add_tf32(const Split<4>& a, const Split<2>& b) {
    ptx::multiply_tf32(small_, a.low, b.high);
    ptx::multiply_tf32(large_, a.high, b.high);
    ptx::multiply_tf32(small_, a.high, b.low);
  }
  __device__ __forceinline__ void add_f16(const Split<4>& a, const Split<2>& b) {
    ptx::multiply_f16(small_, a.low, b.high);
    ptx::multiply_f16(large_, a.high, b.high);
    ptx::multiply_f16(small_, a.high, b.low);
  }
  __device__ __forceinline__ float operator[](int element) const {
    return large_[element] + small_[element];
  }

 private:
  float large_[4] = {}, small_[4] = {};
};

}  // namespace shallow_ext::cuda
