// tile_product.cuh's tile, from split matrices. They cost a pass over each operand, and in return
// the product's own loop only copies and multiplies.
#pragma once

#include "cuda/primitives/split_matrix.cuh"
#include "cuda/primitives/tile_product.cuh"

namespace shallow_ext::cuda {

// Two bricks of the left side and one of the right. Two stages take turns: one is fetched while the
// other is multiplied.
struct SplitStages {
  static constexpr int kRight = kTileRows<float> / kBrickRows;
  Brick of[2][kRight + 1];
};
static_assert(kTileColumns == kBrickRows);
static_assert(sizeof(SplitStages) <= 49 << 10, "two blocks must fit a consumer GPU's 100 KB");

// The shared memory of a kernel that may call multiply_split. `Shared` is void until that returns.
template <class T, class Shared = ProductShared<T>>
union TileShared {
  Shared shared;
  std::conditional_t<std::is_same_v<T, float>, SplitStages, char> stages;
};

// With kExact, the left side is its high plane, unscaled.
template <bool kExact>
class SplitWarpProduct : public WarpProduct<float> {
 public:
  __device__ __forceinline__ void add_stage(const Brick* bricks) {
    const Brick &a = bricks[top() / kBrickRows], &b = bricks[SplitStages::kRight];
    const int lane = lane_index(), first = top() % kBrickRows;
    Split<4> lefts[kDown][2];
    float left_scales[kDown][2];
    SHALLOW_UNROLLED(m, kDown) SHALLOW_UNROLLED(h, 2) {
      const int place = Plane::place(first + 16 * m + lane % 16, 2 * h + lane / 16);
      ptx::load_matrices<false>(lefts[m][h].high, a.high.chunks + place);
      if constexpr (!kExact) {
        ptx::load_matrices<false>(lefts[m][h].low, a.low.chunks + place);
        left_scales[m][h] = a.scale(first + 16 * m + 8 * h + lane / 4);
      }
    }
    SHALLOW_FOUR(n) {
      Split<4> right;
      const int place = Plane::place(left() + 8 * n + lane % 8, lane / 8);
      ptx::load_matrices<false>(right.high, b.high.chunks + place);
      ptx::load_matrices<false>(right.low, b.low.chunks + place);
      const uint32_t scales = b.two_scales(left() / 2 + 4 * n + lane % 4);
      scale_bits_ |= scales;
      // Tensor cores round toward zero. That bias must not build up, so they sum one stage only,
      // and its small products first.
      float stage[kDown][4] = {};
      const auto multiply = [&](auto left_part, const uint32_t (&words)[4]) {
        SHALLOW_UNROLLED(h, 2) SHALLOW_UNROLLED(m, kDown) {
          ptx::multiply_f16(stage[m], lefts[m][h].*left_part, {words[2 * h], words[2 * h + 1]});
        }
      };
      if constexpr (!kExact) multiply(&Split<4>::low, right.high);
      multiply(&Split<4>::high, right.low);
      multiply(&Split<4>::high, right.high);
      SHALLOW_UNROLLED(m, kDown) SHALLOW_FOUR(e) {
        if constexpr (!kExact) stage[m][e] *= left_scales[m][e / 2];
        sums_[m][n][e] += stage[m][e] * Brick::scale_in(scales, e % 2);
      }
    }
  }

  // The sums of earlier runs. Few products have any, so they are kept out of the registers.
  using Earlier = volatile float[kDown * 16];

  __device__ __forceinline__ void end_run(Earlier& earlier, bool first, bool last) {
    SHALLOW_UNROLLED(m, kDown) SHALLOW_SQUARE(n, e) {
      float& sum = sums_[m][n][e];
      if (!first) sum += earlier[16 * m + 4 * n + e];
      if (!last) earlier[16 * m + 4 * n + e] = sum, sum = 0;
    }
  }

  // Whether the warp met a scale of 2 or more on the right side: an element of at least 2^15.
  __device__ __forceinline__ bool met_large() const {
    return __ballot_sync(kAllLanes, scale_bits_ & 0x40004000u);
  }

 private:
  uint32_t scale_bits_ = 0;
};

// As multiply_tile. The tile's depth starts at a whole brick. Returns the warp's met_large.
template <bool kExact = false>
__device__ __forceinline__ bool multiply_split(const SplitMatrix& left, const SplitMatrix& right,
                                               const Tile& tile) {
  constexpr int kRight = SplitStages::kRight, kRunBricks = 64, kScaleQuads = kBrickRows / 8;
  auto& stages = block_shared<SplitStages>().of;
  const int64_t first = tile.depth.begin / kBrickDepth;
  const int count = int(ceil_div(tile.depth.count, kBrickDepth));
  const Brick* sources[kRight + 1];
  SHALLOW_UNROLLED(n, kRight) {
    sources[n] = left.at(least(tile.top / kBrickRows + n, left.strips - 1), first);
  }
  sources[kRight] = right.at(tile.left / kBrickRows, first);
  const auto fetch = [&](int stage) {
    SHALLOW_UNROLLED(n, kRight + 1) {
      Brick& to = stages[stage % 2][n];
      const Brick& from = *sources[n]++;
      ptx::copy_async(to.high.chunks + threadIdx.x, from.high.chunks + threadIdx.x);
      if (kExact && n < kRight) continue;
      ptx::copy_async(to.low.chunks + threadIdx.x, from.low.chunks + threadIdx.x);
      if (threadIdx.x < kScaleQuads) {
        ptx::copy_async(to.scales + threadIdx.x, from.scales + threadIdx.x);
      }
    }
  };

  SplitWarpProduct<kExact> product;
  typename SplitWarpProduct<kExact>::Earlier earlier;
  fetch(0);
#pragma unroll 1
  for (int run = 0; run < count; run += kRunBricks) {
    const int end = min(run + kRunBricks, count);
#pragma unroll 1
    for (int stage = run; stage < end; ++stage) {
      await_copies();
      if (stage + 1 < count) fetch(stage + 1);
      product.add_stage(stages[stage % 2]);
    }
    if (count > kRunBricks) product.end_run(earlier, run == 0, end == count);
  }
  __syncthreads();
  product.drain(block_shared<ProductShared<float>>(), false);
  __syncthreads();
  return product.met_large();
}

// Does the warp's part of the tile again, slowly, from the right side as it was before the split.
__device__ __forceinline__ void multiply_again(const SplitMatrix& left, bool exact,
                                               const Matrix<const float>& right, const Tile& tile) {
  using Warp = WarpProduct<float>;
  const int column = Warp::left() + lane_index();
  if (tile.left + column >= right.rows) return;
#pragma unroll 1
  for (int row = Warp::top(); row < Warp::top() + 16 * Warp::kDown; ++row) {
    if (tile.top + row >= left.strips * kBrickRows) return;
    double sum = 0;
#pragma unroll 1
    for (int64_t depth = tile.depth.begin; depth < tile.depth.end(); ++depth) {
      sum += left.element(tile.top + row, depth, exact) * *right.at(tile.left + column, depth);
    }
    block_shared<ProductShared<float>>().result[row][column / 4][column % 4] = float(sum);
  }
}

}  // namespace shallow_ext::cuda
