#include "cuda/primitives/block_sum.cuh"
#include "cuda/primitives/column_sums.cuh"
#include "cuda/primitives/partial_sums.cuh"

namespace shallow_ext::cuda {
namespace {

constexpr int kLeastPartRows = 16 * kWarps;

// A block takes 32 columns of one part of the rows.
template <class T>
__global__ void __launch_bounds__(kThreads)
    sum_columns(Matrix<const T> matrix, const T* subtracted, Divisor parts, int64_t part_rows,
                Sink<T> sums) {
  const int64_t part = blockIdx.x % parts,
                column = int64_t(blockIdx.x / parts) * kWarp + lane_index();
  const Range rows = piece_of(matrix.rows, part_rows, part);
  double sum = 0;
  if (column < matrix.columns) {
#pragma unroll 4
    for (int64_t row = rows.begin + warp_index(); row < rows.end(); row += kWarps) {
      const int64_t at = matrix.at(row, column) - matrix.data;
      sum += matrix.data[at] - (subtracted ? subtracted[at] : 0);
    }
  }
  sum = sum_over_warps(sum);
  if (warp_index() == 0) sums.put(part, column, 0, {{T(sum)}});
}

}  // namespace

template <class T>
Scratch<T> column_sums(const Device& device, Matrix<const T> matrix, const T* subtracted) {
  const int64_t strips = ceil_div(matrix.columns, kWarp);
  const int64_t wanted = ceil_div(4 * device.multiprocessors, strips);
  const int64_t part_rows = round_up(ceil_div(matrix.rows, wanted), kLeastPartRows);
  const int64_t parts = ceil_div(matrix.rows, part_rows);
  const Scratch<T> totals = device.scratch<T>(matrix.columns);
  const PartialSums<T> sums(device, row_major(totals.get(), matrix.columns, 1), parts);
  launch<WarpSums>(device, {strips * parts}, sum_columns<T>, matrix, subtracted, Divisor(parts),
                   part_rows, sums.sink());
  finish<T>(device, {&sums});
  return totals;
}

template Scratch<float> column_sums(const Device&, Matrix<const float>, const float*);
template Scratch<double> column_sums(const Device&, Matrix<const double>, const double*);

}  // namespace shallow_ext::cuda
