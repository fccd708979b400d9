#include "cuda/primitives/multiply.cuh"
#include "cuda/primitives/tile_product.cuh"

namespace shallow_ext::cuda {
namespace {

template <class T>
__global__ void __launch_bounds__(kThreads, kResidentTiles<T>)
    multiply_tiles(Matrix<const T> left, Matrix<const T> right, const T* bias, Tiling<T> tiling,
                   Sink<T> out) {
  auto& shared = block_shared<ProductShared<T>>();
  const Tile tile = tiling.of_block();
  multiply_tile(shared, left, right, tile);
  for_results(shared, [&](int row, int column, Quad<T> quad) {
    const int64_t first = tile.left + column;
    if (bias && tile.part == 0) quad.add(load_quad(bias + first, right.rows - first));
    out.put(tile.part, tile.top + row, first, quad);
  });
}

}  // namespace

template <class T>
void multiply(const Device& device, Matrix<const T> left, Matrix<const T> right, Matrix<T> out,
              Write write, const T* bias) {
  const Tiling<T> tiling(out.rows, out.columns, left.columns,
                         kResidentTiles<T> * device.multiprocessors);
  const PartialSums<T> sums(device, out, tiling.parts, write);
  launch<ProductShared<T>>(device, {tiling.blocks()}, multiply_tiles<T>, left, right, bias, tiling,
                           sums.sink());
  finish<T>(device, {&sums});
}

template void multiply(const Device&, Matrix<const float>, Matrix<const float>, Matrix<float>,
                       Write, const float*);
template void multiply(const Device&, Matrix<const double>, Matrix<const double>, Matrix<double>,
                       Write, const double*);

}  // namespace shallow_ext::cuda
