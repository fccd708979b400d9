// Chooses the form of the Gibbs chain, and finds the rated entries of a dense batch. Where either
// form could win, a kernel samples the batch and leaves its choice in device memory, so that the
// host need not wait.
#include "common/rbm/units.h"
#include "cuda/kernels.h"
#include "cuda/primitives/block_sum.cuh"
#include "cuda/primitives/tile_product.cuh"
#include "cuda/rbm/chain.cuh"

namespace shallow_ext::cuda {
namespace {

// The share of rated entries from which tiles are expected to win, or more than 1 if they never do.
// The figures are estimates from instruction counts.
template <class T, class Unit>
double least_tiled_share(const Device& device, const Chain<T, Unit>& args) {
  constexpr double kNever = 2, kWithAllBusy = 0.1, kPerIdleRatio = 1.0 / 64;
  // Below this, the 2k + 1 launches alone take longer than the row chain.
  constexpr int kFewestRowsPerMultiprocessor = 4;
  const int64_t rows = args.v0.rows, multiprocessors = device.multiprocessors;
  if (args.v0.is_compressed() || args.model.is_conditional() ||
      rows < kFewestRowsPerMultiprocessor * multiprocessors) {
    return kNever;
  }
  const int64_t tiles = Tiling<T>(rows, least(args.hidden, args.visible), 1).tiles();
  return kWithAllBusy + kPerIdleRatio * multiprocessors / tiles;
}

// Judges the share of rated entries from a sample. One block.
template <class T, class Unit>
__global__ void __launch_bounds__(kThreads)
    choose_form(Batch<T> v0, double least_share, bool* use_tiles) {
  int rated = 0;
  SHALLOW_FOUR(j) {
    const uint64_t scattered = (4 * threadIdx.x + j + 1) * 0x9E3779B97F4A7C15u >> 16;
    rated += !Unit::is_missing(v0.values[scattered % v0.entries]);
  }
  const double total = sum_over_warps(lane_sum(rated));
  if (threadIdx.x == 0) *use_tiles = total >= least_share * 4 * kThreads;
}

struct WarpCounts {
  int of[2][kWarps];  // two take turns, which spares a barrier
};

// A block for each row. It also copies v0 to vk, so that the chain need only write what is rated.
template <class T, class Unit>
__global__ void __launch_bounds__(kThreads)
    index_rated(Matrix<const T> v0, Matrix<T> vk, RatedIndex index) {
  auto& counts = block_shared<WarpCounts>();
  const int64_t row = blockIdx.x;
  const auto table = row_major(index.table, v0.rows, v0.columns);
  const bool use_tiles = index.use_tiles && *index.use_tiles;
  int total = 0, turn = 0;
  for (int64_t start = 0; start < v0.columns; start += 4 * kThreads, turn ^= 1) {
    const int64_t first = start + 4 * threadIdx.x;
    const Quad<T> values = v0.load(row, first);
    if (vk.data) vk.store(row, first, values);

    bool rated[4];
    int position = total, in_warp = 0;
    SHALLOW_FOUR(j) {
      rated[j] = first + j < v0.columns && !Unit::is_missing(values[j]);
      const unsigned lanes = __ballot_sync(kAllLanes, rated[j]);
      position += __popc(lanes & ((1u << lane_index()) - 1));
      in_warp += __popc(lanes);
    }
    if (lane_index() == 0) counts.of[turn][warp_index()] = in_warp;
    __syncthreads();
    for (int warp = 0; warp < kWarps; ++warp) {
      if (warp < warp_index()) position += counts.of[turn][warp];
      total += counts.of[turn][warp];
    }

    Quad<int32_t> positions;
    SHALLOW_FOUR(j) {
      positions[j] = rated[j] ? position++ : -1;
      if (rated[j] && !use_tiles) *table.at(row, positions[j]) = int32_t(first + j);
    }
    if (use_tiles) table.store(row, first, positions);
  }
  if (threadIdx.x == 0) index.counts[row] = total;
}

}  // namespace

template <class T, class Unit>
void run(const Device& device, const Chain<T, Unit>& args) {
  const Batch<T>& v0 = args.v0;
  const double least_share = least_tiled_share(device, args);
  const bool may_tile = least_share <= 1;
  if (v0.is_compressed() || !args.masked) {
    return may_tile ? run_tiled_chain(device, args, {}) : run_row_chain(device, args, {});
  }
  const auto use_tiles = device.scratch<bool>(may_tile);
  const auto table = device.scratch<int32_t>(v0.entries), counts = device.scratch<int32_t>(v0.rows);
  const RatedIndex index{use_tiles.get(), table.get(), counts.get()};
  if (may_tile)
    launch<WarpSums>(device, {1}, choose_form<T, Unit>, v0, least_share, use_tiles.get());
  launch<WarpCounts>(device, {v0.rows}, index_rated<T, Unit>,
                     row_major(v0.values, v0.rows, args.visible),
                     row_major(args.vk, v0.rows, args.visible), index);
  run_row_chain(device, args, index);
  if (may_tile) run_tiled_chain(device, args, index);
}

SHALLOW_INSTANTIATE(run, Chain);

}  // namespace shallow_ext::cuda
