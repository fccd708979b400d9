// Squared distances as a product, then the radial function, for a tile of pairs in each block.
#include "cuda/primitives/split_tile.cuh"
#include "cuda/rbf/gemm/slab.cuh"
#include "cuda/rbf/radial_square.cuh"

namespace shallow_ext::cuda {
namespace {

// The product of a slab's points, which is skipped where the distances are known.
template <class T>
struct PointProduct {
  Tiling<T> tiling;
  SplitMatrix x, centers;

  // `split` must outlive the launch.
  PointProduct(const Device& device, const Slab<T>& slab, SplitMatrices<2>& split)
      : tiling(slab.x.given.rows, slab.centers.given.rows, slab.x.given.columns) {
    if constexpr (std::is_same_v<T, float>) {
      if (splits<T>(device) && !slab.distances.data) {
        split.fill<Unchanged>(device, {{slab.x.centred}, {slab.centers.centred}});
      }
    }
    x = split.of[0], centers = split.of[1];
  }

  __device__ __forceinline__ Tile multiply(const Slab<T>& slab) const {
    Tile tile = tiling.of_block();
    if (slab.distances.data) return tile;
    // Stating the strides and the depth, which the compiler cannot know, saves registers.
    Matrix<const T> left = slab.x.centred, right = slab.centers.centred;
    left.column_stride = right.column_stride = 1;
    tile.depth = {0, left.columns};
    if (splits<T>()) {
      multiply_split(x, centers, tile);
    } else {
      multiply_tile(block_shared<ProductShared<T>>(), left, right, tile);
    }
    return tile;
  }
};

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
                                       slab.x.given.columns);
      if (lane_index() != owner) continue;
      pending &= pending - 1;
      SHALLOW_SQUARE(i, j) { distances[i][j] = bit == 4 * i + j ? distance : distances[i][j]; }
    }
  }
};

template <class T>
__global__ void __launch_bounds__(kThreads, kResidentTiles<T>)
    gemm_forward(Slab<T> slab, PointProduct<T> product, StoredMatrix<T> values) {
  auto& shared = block_shared<ProductShared<T>>();
  const Tile tile = product.multiply(slab);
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
    gemm_backward(Slab<T> slab, PointProduct<T> product, StoredMatrix<T> incoming,
                  Matrix<T> grad_coeffs, Matrix<T> values, Sink<T> grad_sigmas) {
  auto& shared = block_shared<ProductShared<T>>();
  const Tile tile = product.multiply(slab);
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

}  // namespace

template <class T>
void Slab<T>::evaluate(const Device& device, StoredMatrix<T> values) const {
  SplitMatrices<2> split;
  const PointProduct<T> product(device, *this, split);
  launch<TileShared<T>>(device, {product.tiling.blocks()}, gemm_forward<T>, *this, product, values);
}

template <class T>
void Slab<T>::differentiate(const Device& device, StoredMatrix<T> incoming, Matrix<T> grad_coeffs,
                            Matrix<T> values, Matrix<T> grad_sigmas, Write write) const {
  SplitMatrices<2> split;
  const PointProduct<T> product(device, *this, split);
  const PartialSums<T> sums(device, grad_sigmas, product.tiling.down.value(), write);
  launch<TileShared<T>>(device, {product.tiling.blocks()}, gemm_backward<T>, *this, product,
                        incoming, grad_coeffs, values, sums.sink());
  finish<T>(device, {&sums});
}

template struct Slab<float>;
template struct Slab<double>;

}  // namespace shallow_ext::cuda
