// A float32 matrix made ready for float16 tensor cores: scaled, split into high and low parts, and
// cut into bricks that are laid out as in shared memory, so that a plain copy brings them there.
#pragma once

#include "cuda/primitives/matrix.cuh"
#include "cuda/primitives/split.cuh"
#include "cuda/primitives/warp.cuh"

namespace shallow_ext::cuda {

constexpr int kBrickRows = 64, kBrickDepth = 32;
constexpr int kRowChunks = kBrickDepth / 8;

// A chunk is eight float16 numbers, and each thread of a block has one.
struct Plane {
  Words chunks[kBrickRows * kRowChunks];

  // Shuffled, so that eight rows at one depth lie in different banks.
  static __device__ __forceinline__ int place(int row, int chunk) {
    return kRowChunks * row + (chunk ^ row / 2 % kRowChunks);
  }
};
static_assert(kBrickRows * kRowChunks == kThreads);

// Element (row, depth) is (high + low) × the row's scale. A scale is a power of two, so the upper
// half of its float32 says it all.
struct Brick {
  Plane high, low;
  Words scales[kBrickRows / 8];

  __device__ __forceinline__ uint32_t two_scales(int pair) const {
    return scales[pair / 4][pair % 4];
  }
  static __device__ __forceinline__ float scale_in(uint32_t two_scales, int half) {
    return __uint_as_float(half ? two_scales & 0xFFFF0000u : two_scales << 16);
  }
  __device__ __forceinline__ float scale(int row) const {
    return scale_in(two_scales(row / 2), row % 2);
  }
};

// Its columns are the depth of a product, and are padded with zeros.
struct SplitMatrix {
  Brick* bricks;
  int64_t strips, stages;  // down and across

  SHALLOW_INLINE int64_t size() const { return strips * stages; }
  SHALLOW_INLINE Brick* at(int64_t strip, int64_t stage) const {
    return bricks + strip * stages + stage;
  }

  __device__ __forceinline__ float element(int64_t row, int64_t column, bool exact) const {
    const Brick& brick = *at(row / kBrickRows, column / kBrickDepth);
    const int depth = column % kBrickDepth, place = Plane::place(row % kBrickRows, depth / 8);
    const Split<1> split{{brick.high.chunks[place][depth / 2 % 4]},
                         {exact ? 0 : brick.low.chunks[place][depth / 2 % 4]}};
    const float value = depth % 2 ? split.get_f16(0, 1) : split.get_f16(0, 0);
    return exact ? value : value * brick.scale(row % kBrickRows);
  }

  // Writes the high plane alone, which is all that multiply_split reads of an exact matrix.
  __device__ __forceinline__ void store_exact(int64_t row, int64_t column,
                                              const Quad<float>& quad) const {
    if (row >= strips * kBrickRows || column >= stages * kBrickDepth) return;
    struct alignas(8) Halves {
      uint32_t first, second;
    };
    Plane& plane = at(uint64_t(row) / kBrickRows, uint64_t(column) / kBrickDepth)->high;
    const int depth = unsigned(column) % kBrickDepth;
    Words* const chunk = plane.chunks + Plane::place(unsigned(row) % kBrickRows, depth / 8);
    reinterpret_cast<Halves*>(chunk)[depth / 4 % 2] = {ptx::pack_halves(quad[0], quad[1]),
                                                       ptx::pack_halves(quad[2], quad[3])};
  }
};

// Eight elements of a row, on their way into a brick. The four lanes beside each other have the
// brick's whole row.
struct Chunk {
  int64_t row, column;
  Quad<float> quads[2];
};

struct Unchanged {
  __device__ __forceinline__ void operator()(const Matrix<const float>&, Chunk&) const {}
};

// filter(source, chunk) may change each chunk. All lanes call it together.
template <class Filter>
struct SplitSource {
  Matrix<const float> matrix;  // if it has no data, the bricks are left for the caller to write
  Filter filter = {};
};

template <class Filter, int kCount>
struct SplitJobs {
  SplitSource<Filter> sources[kCount];
  SplitMatrix targets[kCount];
  unsigned first_blocks[kCount];
  const bool* wanted;
};

// A block for each brick.
template <class Filter, int kCount>
__global__ void __launch_bounds__(kThreads) split_bricks(SplitJobs<Filter, kCount> jobs) {
  if (!ptx::has_tf32() || (jobs.wanted && !*jobs.wanted)) return;
  SplitSource<Filter> source = jobs.sources[0];
  SplitMatrix target = jobs.targets[0];
  unsigned index = blockIdx.x;
  SHALLOW_UNROLLED(n, kCount) {
    if (blockIdx.x < jobs.first_blocks[n]) break;
    source = jobs.sources[n], target = jobs.targets[n], index = blockIdx.x - jobs.first_blocks[n];
  }
  const int row = threadIdx.x / kRowChunks, member = threadIdx.x % kRowChunks;
  Chunk chunk{int64_t(index / unsigned(target.stages)) * kBrickRows + row,
              int64_t(index % unsigned(target.stages)) * kBrickDepth + 8 * member};
  SHALLOW_UNROLLED(q, 2) chunk.quads[q] = source.matrix.load(chunk.row, chunk.column + 4 * q);
  source.filter(source.matrix, chunk);

  float largest = 0;
  SHALLOW_UNROLLED(q, 2) SHALLOW_FOUR(j) largest = fmaxf(largest, fabsf(chunk.quads[q][j]));
  const HalfScale scale(lane_most<kRowChunks>(largest));
  Split<4> split;
  SHALLOW_FOUR(word) {
    const Quad<float> scaled = chunk.quads[word / 2].times(scale.down);
    split.set_f16(word, scaled[word % 2 * 2], scaled[word % 2 * 2 + 1]);
  }
  Words high, low;
  SHALLOW_FOUR(word) high[word] = split.high[word], low[word] = split.low[word];
  Brick& brick = target.bricks[index];
  brick.high.chunks[Plane::place(row, member)] = high;
  brick.low.chunks[Plane::place(row, member)] = low;
  const uint32_t own = __float_as_uint(scale.up),
                 next = __shfl_xor_sync(kAllLanes, own, kRowChunks);
  if (member == 0 && row % 2 == 0) brick.scales[row / 8][row / 2 % 4] = own >> 16 | next;
}

// Whether products of T take split matrices on this device, as the host and as a kernel ask it.
template <class T>
bool splits(const Device& device) {
  return std::is_same_v<T, float> && device.tensor_cores;
}
template <class T>
__device__ __forceinline__ bool splits() {
  return std::is_same_v<T, float> && ptx::has_tf32();
}

// Several split matrices, from one allocation and one launch.
template <int kCount>
struct SplitMatrices {
  SplitMatrix of[kCount] = {};
  Scratch<Brick> memory;

  // The launch ends at once if `wanted` points to false.
  template <class Filter>
  void fill(const Device& device, const SplitSource<Filter> (&sources)[kCount],
            const bool* wanted = nullptr) {
    int64_t size = 0, blocks = 0;
    for (int n = 0; n < kCount; ++n) {
      const Matrix<const float>& matrix = sources[n].matrix;
      of[n] = {nullptr, ceil_div(matrix.rows, kBrickRows), ceil_div(matrix.columns, kBrickDepth)};
      size += of[n].size();
    }
    memory = device.scratch<Brick>(size);
    SplitJobs<Filter, kCount> jobs{};
    jobs.wanted = wanted;
    for (int n = 0; n < kCount; ++n) {
      of[n].bricks = n ? of[n - 1].bricks + of[n - 1].size() : memory.get();
      jobs.sources[n] = sources[n], jobs.targets[n] = of[n],
      jobs.first_blocks[n] = unsigned(blocks);
      if (sources[n].matrix.data) blocks += of[n].size();
    }
    launch(device, {blocks}, split_bricks<Filter, kCount>, jobs);
  }
};

}  // namespace shallow_ext::cuda
