// One block's tile of left × rightᵀ, left in shared memory for the caller to finish.
// float32 runs on tensor cores where there are any.
#pragma once

#include "cuda/primitives/matrix.cuh"
#include "cuda/primitives/split.cuh"
#include "cuda/primitives/warp.cuh"

namespace shallow_ext::cuda {

template <class T>
constexpr int kTileRows = 512 / sizeof(T);
constexpr int kTileColumns = 64;
constexpr int kStageDepth = 16;
// Rows that the block loads at once, a quad for each thread.
constexpr int kSliceRows = kThreads / (kStageDepth / 4);
template <class T>
constexpr int kSlices = kTileRows<T> / kSliceRows;
// Stages that are summed in registers, before rounding errors could mount up.
constexpr int kRunStages = 32;
template <class T>
constexpr int kResidentTiles = sizeof(T) == 4 ? 2 : 1;

template <class T>
struct ProductShared {
  Quad<T> left[kTileRows<T>][kStageDepth / 4], right[kTileColumns][kStageDepth / 4];
  Quad<T> result[kTileRows<T>][kTileColumns / 4 + 1];  // padded against bank conflicts
};

struct Tile {
  int64_t top, left, part;
  Range depth;
};

// Deals out the tiles of a product, and its depth if that is split into parts.
template <class T>
struct Tiling {
  Divisor down, across;
  int64_t depth, part_depth, parts;

  Tiling(int64_t rows, int64_t columns, int64_t depth, int64_t blocks_to_fill = 1)
      : down(ceil_div(rows, kTileRows<T>)), across(ceil_div(columns, kTileColumns)), depth(depth) {
    constexpr int kLeastPartDepth = 4 * kStageDepth;
    const int64_t wanted = clamped(blocks_to_fill / tiles(), 1, blocks_to_fill);
    part_depth = round_up(ceil_div(depth, wanted), kLeastPartDepth);
    parts = ceil_div(depth, part_depth);
  }

  int64_t tiles() const { return int64_t(down.value()) * across.value(); }
  int64_t blocks() const { return tiles() * parts; }

  __device__ __forceinline__ Tile of_block() const {
    const unsigned strip = blockIdx.x / across, part = strip / down;
    return {int64_t(strip % down) * kTileRows<T>, int64_t(blockIdx.x % across) * kTileColumns, part,
            piece_of(depth, part_depth, part)};
  }
};

// The 32 columns and 16 or 32 rows of one warp, spread over its lanes as ptx::multiply_tf32 has
// them.
template <class T>
class WarpProduct {
 public:
  __device__ __forceinline__ void add_stage(const ProductShared<T>& shared) {
    if constexpr (sizeof(T) == 4) {
      if (ptx::has_tf32()) return add_on_tensor_cores(shared);
    }
#pragma unroll 1
    for (int quad = 0; quad < kStageDepth / 4; ++quad) {
      for_sums([&](T& sum, int row, int column, int element) {
        const Quad<T> a = shared.left[row][quad], b = shared.right[4 * column + element][quad];
        sum += a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3];
      });
    }
  }

  __device__ __forceinline__ void drain(ProductShared<T>& shared, bool add) {
    for_sums([&](T& sum, int row, int column, int element) {
      T& result = shared.result[row][column][element];
      result = add ? result + sum : sum;
      sum = 0;
    });
  }

 private:
  static constexpr int kDown = kTileRows<T> / 64;

  static __device__ __forceinline__ Split<4> split(const Quad<float> quad) {
    Split<4> parts;
    SHALLOW_FOUR(k) parts.set_tf32(k, quad[k]);
    return parts;
  }

  static __device__ __forceinline__ int top() { return warp_index() / 2 * 16 * kDown; }
  static __device__ __forceinline__ int left() { return warp_index() % 2 * 32; }

  // Calls body(sum, row, quad of columns, element of that quad).
  template <class Body>
  __device__ __forceinline__ void for_sums(const Body& body) {
    const int g = lane_index() / 4, t = lane_index() % 4;
#pragma unroll
    for (int m = 0; m < kDown; ++m) {
      SHALLOW_SQUARE(n, e) {
        body(sums_[m][n][e], top() + 16 * m + g + e / 2 * 8, left() / 4 + t / 2 + 2 * n,
             t % 2 * 2 + e % 2);
      }
    }
  }

  // The order of a sum is free, so lane t takes depths 4t .. 4t + 3 of both sides: one 16-byte
  // load.
  static __device__ __forceinline__ void multiply(float (&sums)[4], const uint32_t (&upper)[4],
                                                  const uint32_t (&lower)[4],
                                                  const uint32_t (&b)[4]) {
    ptx::multiply_tf32(sums, {upper[0], lower[0], upper[1], lower[1]}, {b[0], b[1]});
    ptx::multiply_tf32(sums, {upper[2], lower[2], upper[3], lower[3]}, {b[2], b[3]});
  }

  __device__ __forceinline__ void add_on_tensor_cores(const ProductShared<float>& shared) {
    const int g = lane_index() / 4, t = lane_index() % 4;
    Split<4> a[2 * kDown];
#pragma unroll
    for (int i = 0; i < 2 * kDown; ++i) a[i] = split(shared.left[top() + 8 * i + g][t]);
    SHALLOW_FOUR(n) {
      const Split<4> b = split(shared.right[left() + 8 * n + g][t]);
#pragma unroll
      for (int m = 0; m < kDown; ++m) {
        // Tensor cores round toward zero. That bias must not build up, so they sum one stage only.
        float stage[4] = {};
        multiply(stage, a[2 * m].low, a[2 * m + 1].low, b.high);
        multiply(stage, a[2 * m].high, a[2 * m + 1].high, b.low);
        multiply(stage, a[2 * m].high, a[2 * m + 1].high, b.high);
        SHALLOW_FOUR(e) sums_[m][n][e] += stage[e];
      }
    }
  }

  T sums_[kDown][4][4] = {};
};

struct Unfiltered {
  template <class T>
  __device__ __forceinline__ void operator()(int, Quad<T>&) const {}
};

// The row of a slice that this thread loads.
__device__ __forceinline__ int slice_row() { return threadIdx.x / (kStageDepth / 4); }

// This thread's quad of one row at each stage in turn. Rows past the last repeat it.
template <class T>
class StageReader {
 public:
  __device__ __forceinline__ void start(const Matrix<const T>& matrix, int64_t row,
                                        int64_t column) {
    next_ = matrix.at(least(row, matrix.rows - 1), column);
  }

  // Elements from `count` on are zeros.
  __device__ __forceinline__ void fetch(const Matrix<const T>& matrix, int count) {
    if (count >= 4 && matrix.is_packed()) {
      quad = *reinterpret_cast<const Quad<T>*>(next_);
    } else {
      SHALLOW_FOUR(j) quad[j] = j < count ? next_[j * matrix.column_stride] : T(0);
    }
    next_ += kStageDepth * matrix.column_stride;
  }

  Quad<T> quad;

 private:
  const T* next_;
};

// Both matrices have the depth along their columns. filter(slice, quad) may change each quad of
// `left` on its way in. Afterwards every thread may read all of shared.result, whose places outside
// the product mean nothing.
template <class T, class Filter = Unfiltered>
__device__ __forceinline__ void multiply_tile(ProductShared<T>& shared, const Matrix<const T>& left,
                                              const Matrix<const T>& right, const Tile& tile,
                                              const Filter& filter = {}) {
  static_assert(kSliceRows == kTileColumns);
  const int row = slice_row(), quad = threadIdx.x % (kStageDepth / 4);
  StageReader<T> lefts[kSlices<T>], rights;
#pragma unroll
  for (int s = 0; s < kSlices<T>; ++s) {
    lefts[s].start(left, tile.top + s * kSliceRows + row, tile.depth.begin + 4 * quad);
  }
  rights.start(right, tile.left + row, tile.depth.begin + 4 * quad);
  const int stages = int(ceil_div(tile.depth.count, kStageDepth));
  const int last_count = int(tile.depth.count - int64_t(stages - 1) * kStageDepth) - 4 * quad;
  const auto fetch = [&](int stage) {
    const int count = stage + 1 < stages ? 4 : last_count;
#pragma unroll
    for (auto& reader : lefts) reader.fetch(left, count);
    rights.fetch(right, count);
  };

  WarpProduct<T> product;
  fetch(0);
#pragma unroll 1
  for (int stage = 0; stage < stages; ++stage) {
#pragma unroll
    for (int s = 0; s < kSlices<T>; ++s) {
      filter(s, lefts[s].quad);
      shared.left[s * kSliceRows + row][quad] = lefts[s].quad;
    }
    shared.right[row][quad] = rights.quad;
    __syncthreads();
    // The next stage arrives in registers while this one is multiplied.
    if (stage + 1 < stages) fetch(stage + 1);
    product.add_stage(shared);
    if ((stage + 1) % kRunStages == 0 || stage + 1 == stages)
      product.drain(shared, stage >= kRunStages);
    __syncthreads();
  }
}

// Calls body(row, column, quad) for this thread's share of the result, with places within the tile.
template <class T, class Body>
__device__ __forceinline__ void for_results(const ProductShared<T>& shared, const Body& body) {
  constexpr int kAcross = kTileColumns / 4;
  const int across = threadIdx.x % kAcross;
#pragma unroll 1
  for (int row = threadIdx.x / kAcross; row < kTileRows<T>; row += kThreads / kAcross) {
    body(row, 4 * across, shared.result[row][across]);
  }
}

}  // namespace shallow_ext::cuda
