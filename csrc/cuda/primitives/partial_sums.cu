#include "cuda/primitives/block_sum.cuh"
#include "cuda/primitives/partial_sums.cuh"

namespace shallow_ext::cuda {
namespace {

template <class T>
struct Addition {
  const T* copies;
  int64_t parts;
  Matrix<T> total;
  Write write;
  int64_t first_block;

  // With many parts, a block takes 32 elements and its warps share the parts.
  SHALLOW_INLINE bool is_shared() const { return parts > 2 * kWarps; }
  SHALLOW_INLINE int64_t size() const { return total.rows * total.columns; }
  SHALLOW_INLINE int per_block() const { return is_shared() ? kWarp : kThreads; }
};

template <class T>
struct Additions {
  Addition<T> of[kMostFinished];
  int count;
};

template <class T>
__global__ void __launch_bounds__(kThreads) add_parts(Additions<T> all) {
  Addition<T> job = all.of[0];
#pragma unroll
  for (int n = 1; n < kMostFinished; ++n) {
    if (n < all.count && blockIdx.x >= all.of[n].first_block) job = all.of[n];
  }
  const bool shared = job.is_shared();
  const int64_t size = job.size();
  const int64_t element =
      (blockIdx.x - job.first_block) * job.per_block() + (shared ? lane_index() : threadIdx.x);
  double sum = 0;
  if (element < size) {
#pragma unroll 4
    for (int part = shared ? warp_index() : 0; part < job.parts; part += shared ? kWarps : 1) {
      sum += job.copies[part * size + element];
    }
  }
  if (shared) sum = sum_over_warps(sum);
  if ((shared && warp_index() > 0) || element >= size) return;
  const Matrix<T>& total = job.total;
  const bool dense = total.column_stride == 1 && total.row_stride == total.columns;
  T& out =
      dense ? total.data[element] : *total.at(element / total.columns, element % total.columns);
  out = T(job.write == Write::add ? sum + out : sum);
}

}  // namespace

template <class T>
void finish(const Device& device, const PartialSums<T>* const (&sums)[kMostFinished]) {
  Additions<T> all{};
  int64_t blocks = 0;
  for (const PartialSums<T>* one : sums) {
    if (!one || !one->copies) continue;
    const Addition<T> job{one->copies.get(), one->parts, one->total, one->write, blocks};
    all.of[all.count++] = job;
    blocks += ceil_div(job.size(), job.per_block());
  }
  if (blocks) launch<WarpSums>(device, {blocks}, add_parts<T>, all);
}

template void finish(const Device&, const PartialSums<float>* const (&)[kMostFinished]);
template void finish(const Device&, const PartialSums<double>* const (&)[kMostFinished]);

}  // namespace shallow_ext::cuda
