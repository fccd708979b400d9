// `rbf` for few features. A block takes 64 centres and a chunk of rows.
#include "cuda/rbf/direct/tile.cuh"

namespace shallow_ext::cuda {
namespace {

constexpr int kResidentBlocks = 3;

template <class T>
struct ForwardShared {
  Panel<T> centers;
  Panel<T, kChunkTiles<T>> x;
  WidthPanel<T> widths;
};

template <class T>
__global__ void __launch_bounds__(kThreads, sizeof(T) == 4 ? kResidentBlocks : 1)
    direct_forward(Pairs<T> pairs, StoredMatrix<T> out, Divisor panels, int64_t chunk) {
  auto& shared = block_shared<ForwardShared<T>>();
  const int64_t panel = int64_t(blockIdx.x % panels) * kSide, center = panel + 4 * quad_across();
  const Range rows = piece_of(pairs.rows, chunk, blockIdx.x / panels);
  const int tiles = int(ceil_div(rows.count, kSide));
  shared.centers.fill(centers_of(pairs), panel);
  shared.x.fill(x_of(pairs), rows.begin, tiles);
  shared.widths.fill(sigmas_of(pairs), panel);
  await_copies();

#pragma unroll 1
  for (int tile = 0; tile < tiles; ++tile) {
    Square<T> square = squared_distances<T>(row_quad(shared.x, tile), center_quad(shared.centers),
                                            int(pairs.features));
    shared.widths.of_thread().evaluate(pairs.radial, square);
    out.store_square(rows.begin + tile * kSide + 4 * quad_down(), center, square);
  }
}

}  // namespace

template <class T>
void direct_values(const Device& device, const Pairs<T>& pairs, StoredMatrix<T> values) {
  const int64_t panels = ceil_div(pairs.num_centers, kSide);
  const int64_t tiles = panels * ceil_div(pairs.rows, kSide);
  // Several waves of blocks, so that the last, partly filled one costs little.
  const int64_t blocks = 4 * kResidentBlocks * device.multiprocessors;
  const int64_t chunk = kSide * clamped(tiles / blocks, 1, kChunkTiles<T>);
  launch<ForwardShared<T>>(device, {panels * ceil_div(pairs.rows, chunk)}, direct_forward<T>, pairs,
                           values, Divisor(panels), chunk);
}

template <class T>
void run_direct(const Device& device, const RbfForward<T>& args) {
  direct_values(device, args.pairs, StoredMatrix<T>::of(args));
}

template void direct_values(const Device&, const Pairs<float>&, StoredMatrix<float>);
template void direct_values(const Device&, const Pairs<double>&, StoredMatrix<double>);
SHALLOW_INSTANTIATE(run_direct, RbfForward);

}  // namespace shallow_ext::cuda
