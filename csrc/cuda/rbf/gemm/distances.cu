// Squared distances as a product, then the radial function, for a tile of pairs in each block.
#include "cuda/primitives/tile_product.cuh"
#include "cuda/rbf/gemm/slab.cuh"
#include "cuda/rbf/radial_square.cuh"

namespace shallow_ext::cuda {
namespace {

// Skipped where the distances are known.
template <class T>
__device__ __forceinline__ void multiply_points(ProductShared<T>& shared, const Slab<T>& slab,
                                                const Tile& tile) {
  if (slab.distances.data) return;
  // Stating the strides and the depth, which the compiler cannot know, saves registers.
  Matrix<const T> x = slab.x.centred, centers = slab.centers.centred;
  x.column_stride = centers.column_stride = 1;
  multiply_tile(shared, x, centers, {tile.top, tile.left, 0, {0, x.columns}});
}

// A thread's 4 × 4 pairs, from one of the tile's slices of 64 rows.
template <class T>
struct PairSquare {
  int64_t row, center;
  Square<T> distances;
  unsigned close = 0;  // bit 4 i + j

  __device__ __forceinline__ PairSquare(const ProductShared<T>& shared, const Slab<T>& slab,
                                        const Tile& tile, int slice)
      : row(tile.top + slice * kSide + 4 * quad_down()), center(tile.left + 4 * quad_across()) {
    const int rows = points_from(slab.x.given.rows, tile.top + slice * kSide, quad_down());
    const int centers = points_from(slab.centers.given.rows, tile.left, quad_across());
    const Quad<T> x_norms = load_quad(slab.x.norms + row, rows);
    const Quad<T> center_norms = load_quad(slab.centers.norms + center, centers);
    const bool known = slab.distances.data;
    SHALLOW_FOUR(i) {
      distances[i] = known ? slab.distances.load(row + i, center)
                           : shared.result[slice * kSide + 4 * quad_down() + i][quad_across()];
      SHALLOW_FOUR(j) {
        const T norms = x_norms[i] + center_norms[j];
        if (!known) distances[i][j] = norms - 2 * distances[i][j];
        if (i < rows && j < centers && !Isotropic::product_form_holds<T>(distances[i][j], norms)) {
          close |= 1u << (4 * i + j);
        }
      }
    }
    if (!known) recompute_close(slab);
    clear_beyond(distances, rows, centers);
  }

 private:
  // The warp takes its close pairs one by one, so that the features are read side by side.
  __device__ __forceinline__ void recompute_close(const Slab<T>& slab) {
    unsigned pending = close;
    while (const unsigned lanes = __ballot_sync(kAllLanes, pending)) {
      const int owner = first_bit(lanes), bit = first_bit(__shfl_sync(kAllLanes, pending, owner));
      const int down = owner / kSideQuads - lane_index() / kSideQuads;
      const int across = owner % kSideQuads - quad_across();
      const T distance = warp_distance(slab.x.given.at(row + 4 * down + bit / 4, 0),
                                       slab.centers.given.at(center + 4 * across + bit % 4, 0),
                                       slab.x.given.columns, [](int64_t, const Quad<T>&) {});
      if (lane_index() != owner) continue;
      pending &= pending - 1;
      SHALLOW_SQUARE(i, j) { distances[i][j] = bit == 4 * i + j ? distance : distances[i][j]; }
    }
  }
};

template <class T>
__global__ void __launch_bounds__(kThreads, kResidentTiles<T>)
    gemm_forward(Slab<T> slab, Tiling<T> tiling, StoredMatrix<T> values) {
  auto& shared = block_shared<ProductShared<T>>();
  const Tile tile = tiling.of_block();
  multiply_points(shared, slab, tile);
  const auto widths = Widths<T>::load(slab.sigmas, tile.left + 4 * quad_across());
#pragma unroll 1
  for (int slice = 0; slice < kSlices<T>; ++slice) {
    PairSquare<T> pairs(shared, slab, tile, slice);
    widths.evaluate(slab.sigmas.radial, pairs.distances);
    values.store_square(pairs.row, pairs.center, pairs.distances);
  }
}

template <class T>
__global__ void __launch_bounds__(kThreads, kResidentTiles<T>)
    gemm_backward(Slab<T> slab, Tiling<T> tiling, StoredMatrix<T> incoming, Matrix<T> grad_coeffs,
                  Matrix<T> values, Sink<T> grad_sigmas) {
  auto& shared = block_shared<ProductShared<T>>();
  const Tile tile = tiling.of_block();
  multiply_points(shared, slab, tile);
#pragma unroll 1
  for (int slice = 0; slice < kSlices<T>; ++slice) {
    PairSquare<T> pairs(shared, slab, tile, slice);
    auto square = incoming.load_square(pairs.row, pairs.center);
    // Loaded afresh for each slice: there are no registers to keep them in.
    const auto widths = Widths<T>::load(slab.sigmas, pairs.center);
    Quad<T> d_sigma{};
    widths.differentiate(slab.sigmas.radial, *slab.coeff_scale, pairs.distances, square, d_sigma);
    // A place that only this thread has read.
    shared.result[slice * kSide + 4 * quad_down()][quad_across()] = d_sigma;
    SHALLOW_SQUARE(i, j) { square[i][j] = marked(square[i][j], pairs.close >> (4 * i + j) & 1); }
    if (grad_coeffs.data) grad_coeffs.store_square(pairs.row, pairs.center, square);
    if (values.data) values.store_square(pairs.row, pairs.center, pairs.distances);
  }

  if (!grad_sigmas.wanted()) return;
  __syncthreads();
  if (quad_down() > 0) return;
  Quad<T> total{};
  for (int row = 0; row < kTileRows<T>; row += 4) total.add(shared.result[row][quad_across()]);
  const int64_t center = tile.left + 4 * quad_across();
  SHALLOW_FOUR(j) total[j] = signed_width_gradient(total[j], sigma_of(slab.sigmas, center + j));
  grad_sigmas.put(tile.top / kTileRows<T>, 0, center, total);
}

template <class T>
Tiling<T> tiling_of(const Slab<T>& slab) {
  return {slab.x.given.rows, slab.centers.given.rows, slab.x.given.columns};
}

}  // namespace

template <class T>
void Slab<T>::evaluate(const Device& device, StoredMatrix<T> values) const {
  const Tiling<T> tiling = tiling_of(*this);
  launch<ProductShared<T>>(device, {tiling.blocks()}, gemm_forward<T>, *this, tiling, values);
}

template <class T>
void Slab<T>::differentiate(const Device& device, StoredMatrix<T> incoming, Matrix<T> grad_coeffs,
                            Matrix<T> values, Matrix<T> grad_sigmas, Write write) const {
  const Tiling<T> tiling = tiling_of(*this);
  const PartialSums<T> sums(device, grad_sigmas, tiling.down.value(), write);
  launch<ProductShared<T>>(device, {tiling.blocks()}, gemm_backward<T>, *this, tiling, incoming,
                           grad_coeffs, values, sums.sink());
  finish<T>(device, {&sums});
}

template struct Slab<float>;
template struct Slab<double>;

}  // namespace shallow_ext::cuda
