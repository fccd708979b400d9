// The gradient in x or in the centres: Σ grad_coeff (own - other) = own Σ grad_coeff - Σ grad_coeff
// other, on centred data. Close pairs are left out of that product, and added from their
// differences.
#include "cuda/primitives/split_tile.cuh"
#include "cuda/rbf/gemm/slab.cuh"

namespace shallow_ext::cuda {
namespace {

template <class T>
struct GradientShared : ProductShared<T> {
  T far_sums[kTileRows<T>];
  bool has_close[kTileRows<T>];
};

// Of the coefficients in one row of a brick.
struct alignas(8) CoeffNote {
  float far_sum;
  int has_close;
};

// Points may differ in size by any factor, which the scale of a brick's row could not range. So
// each is divided by its size, and its coefficients are multiplied by it.
struct Resize {
  const float* norms;  // of the other points
  CoeffNote* notes;    // stages × own points, for coefficients; null for points

  __device__ __forceinline__ void operator()(const Matrix<const float>& source,
                                             Chunk& chunk) const {
    if (notes) take_close(source, chunk);
    SHALLOW_UNROLLED(q, 2) {
      const int64_t first = chunk.column + 4 * q;
      const Quad<float> squares = load_quad(norms + first, source.columns - first);
      SHALLOW_FOUR(j) {
        const int exponent = (int(__float_as_uint(squares[j]) >> 23 & 0xFF) - 127) / 2;
        chunk.quads[q][j] *= __uint_as_float(unsigned(127 + (notes ? exponent : -exponent)) << 23);
      }
    }
  }

  __device__ __forceinline__ void take_close(const Matrix<const float>& grad_coeffs,
                                             Chunk& chunk) const {
    int close = 0;
    SHALLOW_UNROLLED(q, 2) SHALLOW_FOUR(j) {
      if (is_marked(chunk.quads[q][j])) chunk.quads[q][j] = 0, close = 1;
    }
    const CoeffNote note{lane_sum<kRowChunks>(chunk.quads[0].sum() + chunk.quads[1].sum()),
                         lane_sum<kRowChunks>(close)};
    if (chunk.row < grad_coeffs.rows && chunk.column % kBrickDepth == 0) {
      notes[chunk.column / kBrickDepth * grad_coeffs.rows + chunk.row] = note;
    }
  }
};

template <class T>
struct GradientJob {
  Matrix<const T> grad_coeffs;
  Points<T> own, others;
  const T* coeff_scale;
  Tiling<T> tiling;
  Sink<T> grad;
  SplitMatrix split_coeffs, split_others;
  const CoeffNote* notes;
};

// One warp takes one point's close pairs off its row of the product, two features to a lane.
template <class T>
__device__ __forceinline__ void subtract_close(ProductShared<T>& shared, const GradientJob<T>& job,
                                               const Tile& tile, int row) {
  const int64_t point = tile.top + row;
  const auto coordinate = [&](const Points<T>& points, int64_t index, int half) {
    const int64_t feature = tile.left + half * kWarp + lane_index();
    return feature < points.given.columns ? *points.given.at(index, feature) : T(0);
  };
  const T own[2] = {coordinate(job.own, point, 0), coordinate(job.own, point, 1)};
  double totals[2] = {};
  const auto add_brick = [&](int64_t first) {
    const int64_t other = first + lane_index();
    const T mine = other < tile.depth.end() ? *job.grad_coeffs.at(point, other) : T(0);
    T sums[2] = {};
    for (unsigned lanes = __ballot_sync(kAllLanes, is_marked(mine)); lanes; lanes &= lanes - 1) {
      const T grad_coeff = __shfl_sync(kAllLanes, mine, first_bit(lanes));
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        sums[half] +=
            grad_coeff * (own[half] - coordinate(job.others, first + first_bit(lanes), half));
      }
    }
    totals[0] += sums[0];
    totals[1] += sums[1];
  };
  static_assert(kBrickDepth == kWarp);
  for (int64_t start = tile.depth.begin; start < tile.depth.end(); start += kWarp * kBrickDepth) {
    const int64_t stage = start / kBrickDepth + lane_index();
    const bool may_have_close =
        stage * kBrickDepth < tile.depth.end() &&
        (!job.notes || job.notes[stage * job.grad_coeffs.rows + point].has_close);
    for (unsigned bricks = __ballot_sync(kAllLanes, may_have_close); bricks; bricks &= bricks - 1) {
      add_brick(start + first_bit(bricks) * kBrickDepth);
    }
  }
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    shared.result[row][(half * kWarp + lane_index()) / 4][lane_index() % 4] -= T(totals[half]);
  }
}

// These two fill in all of `shared`, from the far pairs.
template <class T>
__device__ __forceinline__ void multiply_split_coeffs(GradientShared<T>& shared,
                                                      const GradientJob<T>& job, const Tile& tile) {
  multiply_split(job.split_coeffs, job.split_others, tile);
  constexpr int kRowLanes = kThreads / kTileRows<T>;
  const int row = threadIdx.x / kRowLanes;
  const int64_t point = least(tile.top + row, job.grad_coeffs.rows - 1);
  double sum = 0;
  int close = 0;
#pragma unroll 8
  for (int64_t stage = tile.depth.begin / kBrickDepth + threadIdx.x % kRowLanes;
       stage * kBrickDepth < tile.depth.end(); stage += kRowLanes) {
    const CoeffNote note = job.notes[stage * job.grad_coeffs.rows + point];
    sum += note.far_sum, close |= note.has_close;
  }
  sum = lane_sum<kRowLanes>(sum), close = lane_sum<kRowLanes>(close);
  if (threadIdx.x % kRowLanes == 0) shared.far_sums[row] = T(sum), shared.has_close[row] = close;
}

template <class T>
__device__ __forceinline__ void multiply_coeffs(GradientShared<T>& shared,
                                                const GradientJob<T>& job, const Tile& tile) {
  T far_sums[kSlices<T>] = {};
  unsigned close_slices = 0;
  multiply_tile(shared, job.grad_coeffs, job.others.centred.transposed(), tile,
                [&](int slice, Quad<T>& grad_coeffs) {
                  SHALLOW_FOUR(j) {
                    if (is_marked(grad_coeffs[j])) grad_coeffs[j] = 0, close_slices |= 1 << slice;
                  }
                  far_sums[slice] += grad_coeffs.sum();
                });

#pragma unroll
  for (int slice = 0; slice < kSlices<T>; ++slice) {
    constexpr int kRowLanes = kStageDepth / 4;
    const T sum = lane_sum<kRowLanes>(far_sums[slice]);
    const bool close = lane_sum<kRowLanes>(close_slices >> slice & 1);
    if (threadIdx.x % kRowLanes) continue;
    shared.far_sums[slice * kSliceRows + slice_row()] = sum;
    shared.has_close[slice * kSliceRows + slice_row()] = close;
  }
}

template <class T>
__global__ void __launch_bounds__(kThreads, kResidentTiles<T>) gemm_gradients(GradientJob<T> job) {
  auto& shared = block_shared<GradientShared<T>>();
  const Tile tile = job.tiling.of_block();
  if (splits<T>()) {
    multiply_split_coeffs(shared, job, tile);
  } else {
    multiply_coeffs(shared, job, tile);
  }
  __syncthreads();
#pragma unroll 1
  for (int row = warp_index(); row < least(kTileRows<T>, job.grad_coeffs.rows - tile.top);
       row += kWarps) {
    if (shared.has_close[row]) subtract_close(shared, job, tile, row);
  }
  __syncthreads();
  const T unscale = 1 / *job.coeff_scale;
  for_results(shared, [&](int row, int column, const Quad<T>& product) {
    Quad<T> grad =
        job.own.centred.load(tile.top + row, tile.left + column).times(shared.far_sums[row]);
    grad.add(product, -1);
    job.grad.put(tile.part, tile.top + row, tile.left + column, grad.times(unscale));
  });
}

}  // namespace

template <class T>
void Slab<T>::add_gradients(const Device& device, Matrix<const T> grad_coeffs, Matrix<T> grad_x,
                            Matrix<T> grad_centers, Write per_row, Write per_center) const {
  if (!grad_coeffs.data) return;
  const auto job_of = [&](Matrix<const T> grad_coeffs, const Points<T>& own,
                          const Points<T>& others) {
    const Tiling<T> tiling(grad_coeffs.rows, own.given.columns, grad_coeffs.columns,
                           kResidentTiles<T> * device.multiprocessors);
    return GradientJob<T>{grad_coeffs, own, others, coeff_scale, tiling};
  };
  GradientJob<T> jobs[] = {job_of(grad_coeffs, x, centers),
                           job_of(grad_coeffs.transposed(), centers, x)};
  const PartialSums<T> sums[] = {{device, grad_x, jobs[0].tiling.parts, per_row},
                                 {device, grad_centers, jobs[1].tiling.parts, per_center}};
  for (int side = 0; side < 2; ++side) {
    GradientJob<T>& job = jobs[side];
    if (!(job.grad = sums[side].sink()).wanted()) continue;
    SplitMatrices<2> split;
    Scratch<CoeffNote> notes;
    if constexpr (std::is_same_v<T, float>) {
      if (splits<T>(device)) {
        notes = device.scratch<CoeffNote>(job.grad_coeffs.rows *
                                          ceil_div(job.grad_coeffs.columns, kBrickDepth));
        split.fill<Resize>(device, {{job.grad_coeffs, {job.others.norms, notes.get()}},
                                    {job.others.centred.transposed(), {job.others.norms}}});
        job.split_coeffs = split.of[0], job.split_others = split.of[1], job.notes = notes.get();
      }
    }
    launch<TileShared<T, GradientShared<T>>>(device, {job.tiling.blocks()}, gemm_gradients<T>, job);
  }
  finish<T>(device, {&sums[0], &sums[1]});
}

template void Slab<float>::add_gradients(const Device&, Matrix<const float>, Matrix<float>,
                                         Matrix<float>, Write, Write) const;
template void Slab<double>::add_gradients(const Device&, Matrix<const double>, Matrix<double>,
                                          Matrix<double>, Write, Write) const;

}  // namespace shallow_ext::cuda
