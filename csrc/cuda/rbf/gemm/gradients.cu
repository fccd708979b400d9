// The gradient in x or in the centres: Σ grad_coeff (own - other) = own Σ grad_coeff - Σ grad_coeff
// other, on centred data. Close pairs are left out of that product, and added from their
// differences.
#include "cuda/primitives/tile_product.cuh"
#include "cuda/rbf/gemm/slab.cuh"

namespace shallow_ext::cuda {
namespace {

template <class T>
struct GradientShared : ProductShared<T> {
  T far_sums[kTileRows<T>];
  bool has_close[kTileRows<T>];
};

template <class T>
struct GradientJob {
  Matrix<const T> grad_coeffs;
  Points<T> own, others;
  const T* coeff_scale;
  Tiling<T> tiling;
  Sink<T> grad;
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
  for (int64_t first = tile.depth.begin; first < tile.depth.end(); first += kWarp) {
    const int64_t other = first + lane_index();
    const T mine = other < tile.depth.end() ? *job.grad_coeffs.at(point, other) : T(0);
    unsigned lanes = __ballot_sync(kAllLanes, is_marked(mine));
    if (!lanes) continue;
    T sums[2] = {};
    for (; lanes; lanes &= lanes - 1) {
      const T grad_coeff = __shfl_sync(kAllLanes, mine, first_bit(lanes));
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        sums[half] +=
            grad_coeff * (own[half] - coordinate(job.others, first + first_bit(lanes), half));
      }
    }
    totals[0] += sums[0];
    totals[1] += sums[1];
  }
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    shared.result[row][(half * kWarp + lane_index()) / 4][lane_index() % 4] -= T(totals[half]);
  }
}

template <class T>
__global__ void __launch_bounds__(kThreads, kResidentTiles<T>) gemm_gradients(GradientJob<T> job) {
  auto& shared = block_shared<GradientShared<T>>();
  const Tile tile = job.tiling.of_block();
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
void Points<T>::add_gradients(const Device& device, Matrix<const T> grad_coeffs,
                              const Points& others, const T* coeff_scale, Matrix<T> grad,
                              Write write) const {
  if (!grad.data) return;
  const Tiling<T> tiling(grad.rows, grad.columns, grad_coeffs.columns,
                         kResidentTiles<T> * device.multiprocessors);
  const PartialSums<T> sums(device, grad, tiling.parts, write);
  launch<GradientShared<T>>(
      device, {tiling.blocks()}, gemm_gradients<T>,
      GradientJob<T>{grad_coeffs, *this, others, coeff_scale, tiling, sums.sink()});
  finish<T>(device, {&sums});
}

template struct Points<float>;
template struct Points<double>;

}  // namespace shallow_ext::cuda
