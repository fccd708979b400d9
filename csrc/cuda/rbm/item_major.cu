// Transposes hidden-major weights and sums them, all in one launch, since a short chain's time is
// mostly that of its launches.
#include "cuda/rbm/item_major.cuh"

#include "cuda/primitives/block_sum.cuh"
#include "cuda/primitives/column_sums.cuh"

namespace shallow_ext::cuda {
namespace {

template <class T>
struct Transposition {
  int64_t hidden, visible;
  const T *W, *U;
  T *new_W, *new_U, *sums;
  unsigned summed;  // 0, or all the hidden units
  Divisor across, down;
  const bool* unwanted;
};

template <class T>
union TransposeShared {
  WarpSums sums;
  T square[kWarp][kWarp + 1];  // padded against bank conflicts
};

// A block for each hidden unit's sum, then one for each 32 × 32 square of W and of U.
template <class T>
__global__ void __launch_bounds__(kThreads) transpose_weights(Transposition<T> job) {
  if (job.unwanted && *job.unwanted) return;
  if (blockIdx.x < job.summed) {
    const T* const row = job.W + blockIdx.x * job.visible;
    double sum = 0;
#pragma unroll 8
    for (int64_t item = threadIdx.x; item < job.visible; item += kThreads) sum += row[item];
    sum = sum_over_warps(lane_sum(sum));
    if (threadIdx.x == 0) job.sums[blockIdx.x] = T(sum);
    return;
  }
  auto& square = block_shared<TransposeShared<T>>().square;
  const unsigned index = blockIdx.x - job.summed, strip = index / job.across;
  const bool is_U = strip / job.down;
  const int64_t top = int64_t(strip % job.down) * kWarp, left = int64_t(index % job.across) * kWarp;
  const int lane = lane_index();
  SHALLOW_UNROLLED(n, kWarp / kWarps) {
    const int unit = n * kWarps + warp_index();
    if (top + unit >= job.hidden || left + lane >= job.visible) continue;
    square[unit][lane] = (is_U ? job.U : job.W)[(top + unit) * job.visible + left + lane];
  }
  __syncthreads();
  SHALLOW_UNROLLED(n, kWarp / kWarps) {
    const int item = n * kWarps + warp_index();
    if (top + lane >= job.hidden || left + item >= job.visible) continue;
    (is_U ? job.new_U : job.new_W)[(left + item) * job.hidden + top + lane] = square[lane][item];
  }
}

}  // namespace

template <class T>
ItemMajor<T>::ItemMajor(const Device& device, const Chain<T>& args, bool with_sums,
                        const bool* unwanted)
    : model(args.model) {
  const int64_t hidden = args.hidden, visible = args.visible;
  if (!args.hidden_major) {
    if (with_sums) memory = column_sums(device, row_major(model.W, visible, hidden));
    weight_sums = memory.get();
    return;
  }
  const int64_t matrices = model.U ? 2 : 1, size = hidden * visible, summed = with_sums * hidden;
  const int64_t across = ceil_div(visible, kWarp), down = ceil_div(hidden, kWarp);
  memory = device.scratch<T>(matrices * size + summed);
  T *const W = memory.get(), *const U = model.U ? W + size : nullptr;
  T* const sums = with_sums ? W + matrices * size : nullptr;
  launch<TransposeShared<T>>(
      device, {summed + matrices * down * across}, transpose_weights<T>,
      Transposition<T>{hidden, visible, model.W, model.U, W, U, sums, unsigned(summed),
                       Divisor(across), Divisor(down), unwanted});
  model.W = W, model.U = U, weight_sums = sums;
}

template struct ItemMajor<float>;
template struct ItemMajor<double>;

}  // namespace shallow_ext::cuda
