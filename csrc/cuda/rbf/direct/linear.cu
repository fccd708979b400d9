// `rbf_linear` for few features. A block keeps 64 rows and their outputs while the centres stream
// by.
#include "cuda/rbf/direct/tile.cuh"

namespace shallow_ext::cuda {
namespace {

constexpr int kResidentBlocks = 3;

template <class T>
struct LinearShared {
  Panel<T> x;
  Panel<T, kChunkTiles<T>> centers, weights;
  WidthPanel<T, kChunkTiles<T>> widths;
};

template <class T>
struct LinearJob {
  Pairs<T> pairs;
  Matrix<const T> weights;  // centres × outputs
  const T* bias;
  Sink<T> out;
  Divisor parts;
  int64_t part_width;
};

template <class T>
__global__ void __launch_bounds__(kThreads, sizeof(T) == 4 ? kResidentBlocks : 1)
    direct_linear(LinearJob<T> job) {
  if (job.pairs.superseded && *job.pairs.superseded) return;
  auto& shared = block_shared<LinearShared<T>>();
  const Pairs<T>& pairs = job.pairs;
  const int64_t top = int64_t(blockIdx.x / job.parts) * kSide, part = blockIdx.x % job.parts;
  const Range centers = piece_of(pairs.num_centers, job.part_width, part);
  const int outputs = int(job.weights.columns);
  shared.x.fill(x_of(pairs), top);

  double totals[2] = {};  // of the chunks, which may be very many
  for (int64_t first = centers.begin; first < centers.end(); first += kChunkTiles<T> * kSide) {
    const int count = int(least(centers.end() - first, kChunkTiles<T> * kSide));
    const int tiles = (count + kSide - 1) / kSide;
    __syncthreads();
    shared.centers.fill(centers_of(pairs), first, tiles);
    shared.weights.fill(job.weights, first, tiles);
    shared.widths.fill(sigmas_of(pairs), first, tiles);
    await_copies();

    Quad<T> sums[kDirectFeatures] = {};
#pragma unroll 1
    for (int tile = 0; tile < tiles; ++tile) {
      Square<T> square = squared_distances<T>(
          row_quad(shared.x, 0), center_quad(shared.centers, tile), int(pairs.features));
      clear_beyond(square, 4, count - tile * kSide - 4 * quad_across());
      shared.widths.of_thread(tile).evaluate(pairs.radial, square);
      SHALLOW_FEATURES(output, outputs) {
        const Quad<T> weights = center_quad(shared.weights, tile)[output];
        SHALLOW_SQUARE(j, i) sums[output][i] += square[i][j] * weights[j];
      }
    }
    RowTotals<T> chunk;
    SHALLOW_FEATURES(output, outputs) chunk.set(output, sums[output]);
    totals[0] += chunk.total(0);
    if (outputs > 4) totals[1] += chunk.total(1);
  }

#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int output = RowTotals<T>::feature(half);
    if (job.bias && part == 0 && output < outputs) totals[half] += job.bias[output];
    job.out.put_one(part, top + RowTotals<T>::row(), output, T(totals[half]));
  }
}

}  // namespace

template <class T>
void run_direct(const Device& device, const RbfLinearForward<T>& args) {
  const Pairs<T>& pairs = args.pairs;
  const int64_t strips = ceil_div(pairs.rows, kSide);
  const int64_t part_width = kSide * steps_per_part(strips, ceil_div(pairs.num_centers, kSide),
                                                    kResidentBlocks * device.multiprocessors);
  const int64_t parts = ceil_div(pairs.num_centers, part_width);
  const auto weights = by_center(args, args.weight);

  for_pieces(args.outputs, kDirectFeatures, [&](Range outputs) {
    const PartialSums<T> out(device, by_row(args, args.out).columns_in(outputs), parts);
    launch<LinearShared<T>>(device, {strips * parts}, direct_linear<T>,
                            LinearJob<T>{pairs, weights.columns_in(outputs),
                                         args.bias ? args.bias + outputs.begin : nullptr,
                                         out.sink(), Divisor(parts), part_width});
    finish<T>(device, {&out});
  });
}

SHALLOW_INSTANTIATE(run_direct, RbfLinearForward);

}  // namespace shallow_ext::cuda
