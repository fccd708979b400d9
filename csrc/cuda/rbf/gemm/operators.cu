// The RBF operators for many features or outputs. What passes from one product to the next goes
// through slabs of a fixed size, so memory does not grow with rows × centres.
#include <optional>

#include "cuda/kernels.h"
#include "cuda/primitives/multiply.cuh"
#include "cuda/primitives/tile_product.cuh"
#include "cuda/rbf/direct/direct.cuh"
#include "cuda/rbf/gemm/slab.cuh"

namespace shallow_ext::cuda {
namespace {

// Four waves of tiles. On an H100 that is 35 MB, within its second-level cache.
constexpr int64_t kSlabBytesPerMultiprocessor = 256 << 10;

template <class T>
class Slabs {
 public:
  Slabs(const Device& device, const Pairs<T>& pairs) : device_(device), pairs_(pairs) {
    const int64_t size = device.multiprocessors * kSlabBytesPerMultiprocessor / sizeof(T);
    const auto evenly = [](int64_t whole, int64_t most, int64_t unit) {
      const int64_t pieces = ceil_div(ceil_div(whole, unit), clamped(most / unit, 1, whole));
      return round_up(ceil_div(whole, pieces), unit);
    };
    const int64_t square = int64_t(std::sqrt(double(size)));
    width_ = evenly(pairs.num_centers, size / least(round_up(pairs.rows, kTileRows<T>), square),
                    kTileColumns);
    height_ = evenly(pairs.rows, size / width_, kTileRows<T>);
  }

  // Room for one slab's matrix, or an absent matrix.
  ScratchMatrix<T> scratch(bool wanted) const {
    return {device_, wanted ? least(height_, pairs_.rows) : 0, least(width_, pairs_.num_centers)};
  }

  template <class Body>
  void for_each(const Body& body) const {
    for_pieces(pairs_.rows, height_, [&](Range rows) {
      for_pieces(pairs_.num_centers, width_, [&](Range centers) { body(rows, centers); });
    });
  }

 private:
  const Device& device_;
  const Pairs<T>& pairs_;
  int64_t height_, width_;
};

template <class T>
Matrix<T> corner(const ScratchMatrix<T>& scratch, Range rows, Range centers) {
  return scratch.matrix.rows_in({0, rows.count}).columns_in({0, centers.count});
}

// The pairs of one slab. Few features come here only with many outputs, and keep their own kernels.
template <class T>
class SlabPairs {
 public:
  SlabPairs(const Device& device, const Pairs<T>& pairs) : device_(device), pairs_(pairs) {
    if (pairs.features > kDirectFeatures) centred_.emplace(device, pairs);
  }

  void evaluate(Range rows, Range centers, StoredMatrix<T> values) const {
    if (centred_) return centred_->slab(rows, centers).evaluate(device_, values);
    direct_values(device_, part(rows, centers), values);
  }

  // Adds the slab's share of the gradients, and fills in `values` unless that is absent.
  // `grad_coeffs` is scratch, and may be the same matrix as `incoming`.
  void add_gradients(Range rows, Range centers, StoredMatrix<T> incoming, Matrix<T> grad_coeffs,
                     Matrix<T> values, const PairGradients<T>& grads) const {
    const Write per_row = add_if(centers.begin > 0), per_center = add_if(rows.begin > 0);
    const auto x = row_major(grads.x, pairs_.rows, pairs_.features).rows_in(rows);
    const auto grad_centers =
        row_major(grads.centers, pairs_.num_centers, pairs_.features).rows_in(centers);
    const auto sigmas = row_major(grads.sigmas, 1, pairs_.num_centers).columns_in(centers);
    if (!centred_) {
      if (values.data) evaluate(rows, centers, StoredMatrix<T>::of(values));
      return direct_gradients(device_, part(rows, centers), incoming,
                              {x.data, grad_centers.data, sigmas.data}, per_row, per_center);
    }
    const Slab<T> slab = centred_->slab(rows, centers);
    slab.differentiate(device_, incoming, grad_coeffs, values, sigmas, per_center);
    slab.x.add_gradients(device_, grad_coeffs.readonly(), slab.centers, slab.coeff_scale, x,
                         per_row);
    slab.centers.add_gradients(device_, grad_coeffs.readonly().transposed(), slab.x,
                               slab.coeff_scale, grad_centers, per_center);
  }

 private:
  Pairs<T> part(Range rows, Range centers) const {
    return {rows.count,
            centers.count,
            pairs_.features,
            x_of(pairs_).at(rows.begin, 0),
            centers_of(pairs_).at(centers.begin, 0),
            pairs_.sigmas + centers.begin,
            nullptr,
            pairs_.radial};
  }

  const Device& device_;
  const Pairs<T>& pairs_;
  std::optional<CentredPairs<T>> centred_;
};

}  // namespace

template <class T>
void run_gemm(const Device& device, const RbfForward<T>& args) {
  const Pairs<T>& pairs = args.pairs;
  const SlabPairs<T> slab(device, pairs);
  slab.evaluate({0, pairs.rows}, {0, pairs.num_centers}, StoredMatrix<T>::of(args));
}

template <class T>
void run_gemm(const Device& device, const RbfBackward<T>& args) {
  const Pairs<T>& pairs = args.pairs;
  const SlabPairs<T> slab(device, pairs);
  const Slabs<T> slabs(device, pairs);
  const ScratchMatrix<T> grad_coeffs = slabs.scratch(args.grads.x || args.grads.centers);
  const auto grad_out = StoredMatrix<T>::of(args);
  slabs.for_each([&](Range rows, Range centers) {
    slab.add_gradients(rows, centers, grad_out.block(rows, centers),
                       corner(grad_coeffs, rows, centers), {}, args.grads);
  });
}

template <class T>
void run_gemm(const Device& device, const RbfLinearForward<T>& args) {
  const Pairs<T>& pairs = args.pairs;
  const SlabPairs<T> slab(device, pairs);
  const Slabs<T> slabs(device, pairs);
  const ScratchMatrix<T> scratch = slabs.scratch(true);
  slabs.for_each([&](Range rows, Range centers) {
    const Matrix<T> values = corner(scratch, rows, centers);
    slab.evaluate(rows, centers, StoredMatrix<T>::of(values));
    multiply(device, values.readonly(), by_center(args, args.weight).rows_in(centers).transposed(),
             by_row(args, args.out).rows_in(rows), add_if(centers.begin > 0),
             centers.begin > 0 ? nullptr : args.bias);
  });
}

template <class T>
void run_gemm(const Device& device, const RbfLinearBackward<T>& args) {
  const Pairs<T>& pairs = args.pairs;
  const SlabPairs<T> slab(device, pairs);
  const Slabs<T> slabs(device, pairs);
  const ScratchMatrix<T> coeff_scratch = slabs.scratch(true);
  const ScratchMatrix<T> value_scratch = slabs.scratch(args.grad_weight);
  slabs.for_each([&](Range rows, Range centers) {
    const auto grad_out = by_row(args, args.grad_out).rows_in(rows);
    const Matrix<T> grad_coeffs = corner(coeff_scratch, rows, centers);
    const Matrix<T> values = corner(value_scratch, rows, centers);
    multiply(device, grad_out, by_center(args, args.weight).rows_in(centers), grad_coeffs,
             Write::replace);
    slab.add_gradients(rows, centers, StoredMatrix<T>::of(grad_coeffs), grad_coeffs, values,
                       args.grads);
    if (!args.grad_weight) return;
    multiply(device, values.readonly().transposed(), grad_out.transposed(),
             by_center(args, args.grad_weight).rows_in(centers), add_if(rows.begin > 0));
  });
}

SHALLOW_INSTANTIATE(run_gemm, RbfForward);
SHALLOW_INSTANTIATE(run_gemm, RbfBackward);
SHALLOW_INSTANTIATE(run_gemm, RbfLinearForward);
SHALLOW_INSTANTIATE(run_gemm, RbfLinearBackward);

}  // namespace shallow_ext::cuda
