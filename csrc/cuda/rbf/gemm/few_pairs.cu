// The distances of few pairs with many features. Their tiles would leave most of the GPU idle, so
// the features are split among blocks instead.
#include "common/rbf/metrics.h"
#include "cuda/primitives/multiply.cuh"
#include "cuda/primitives/tile_product.cuh"
#include "cuda/rbf/gemm/slab.cuh"

namespace shallow_ext::cuda {
namespace {

// A thread turns a pair's product into its distance, and its warp takes the close pairs one by one.
template <class T>
__global__ void __launch_bounds__(kThreads)
    few_distances(Points<T> x, Points<T> centers, Matrix<T> products) {
  const unsigned pair = blockIdx.x * kThreads + threadIdx.x;
  const unsigned row = pair / unsigned(products.columns),
                 center = pair % unsigned(products.columns);
  const bool exists = row < products.rows;
  const T norms = exists ? x.norms[row] + centers.norms[center] : 0;
  T distance = exists ? norms - 2 * *products.at(row, center) : 0;
  unsigned lanes =
      __ballot_sync(kAllLanes, exists && !Isotropic::product_form_holds<T>(distance, norms));
  for (; lanes; lanes &= lanes - 1) {
    const int owner = first_bit(lanes);
    const T exact =
        warp_distance(x.given.at(__shfl_sync(kAllLanes, row, owner), 0),
                      centers.given.at(__shfl_sync(kAllLanes, center, owner), 0), x.given.columns);
    if (lane_index() == owner) distance = exact;
  }
  if (exists) *products.at(row, center) = distance;
}

}  // namespace

template <class T>
Scratch<T> distances_if_few(const Device& device, const Slab<T>& slab) {
  // With fewer features, or fewer parts, the launches cost more than they save.
  constexpr int kLeastFeatures = 1024, kLeastParts = 4;
  const int64_t rows = slab.x.given.rows, centers = slab.centers.given.rows;
  const int64_t features = slab.x.given.columns;
  const int64_t tiles = ceil_div(rows, kTileRows<T>) * ceil_div(centers, kTileColumns);
  if (features < kLeastFeatures || tiles > ceil_div(device.multiprocessors, kLeastParts)) return {};
  const Scratch<T> memory = device.scratch<T>(rows * centers);
  const Matrix<T> products = row_major(memory.get(), rows, centers);
  multiply(device, slab.x.centred, slab.centers.centred, products, Write::replace);
  launch(device, {ceil_div(rows * centers, kThreads)}, few_distances<T>, slab.x, slab.centers,
         products);
  return memory;
}

template Scratch<float> distances_if_few(const Device&, const Slab<float>&);
template Scratch<double> distances_if_few(const Device&, const Slab<double>&);

}  // namespace shallow_ext::cuda
