// All the gradients of `rbf` or `rbf_linear` for few features, in one pass. A block takes a
// rectangle of pairs, 64 centres at a time, and keeps their gradients in registers while the rows
// stream by.
#include "cuda/rbf/direct/tile.cuh"

namespace shallow_ext::cuda {
namespace {

constexpr int kResidentBlocks = 2;
// Tiles that are summed in registers, before rounding errors could mount up.
constexpr int kRunTiles = 64;

// One rectangle for each block that the GPU holds at once. Each costs scratch for the gradients of
// its own rows and centres, and each 64 centres cost a sum over the block, so they are a bit tall.
struct Rectangles {
  int64_t height, width, down, across;

  Rectangles(const Device& device, int64_t rows, int64_t centers) {
    const int64_t blocks = kResidentBlocks * device.multiprocessors;
    const auto cut = [&](int64_t whole, int64_t parts) {
      return round_up(ceil_div(whole, clamped(parts, 1, blocks)), kSide);
    };
    width = cut(centers, std::llround(2 * std::sqrt(double(blocks) * centers / rows)));
    height = cut(rows, blocks / ceil_div(centers, width));
    down = ceil_div(rows, height);
    width = cut(centers, blocks / down);
    across = ceil_div(centers, width);
  }
};

template <class T>
struct BackwardJob {
  Pairs<T> pairs;
  int64_t height, width;  // of a block's rectangle
  Divisor across;
  Sink<T> grad_x, grad_centers, grad_sigmas;
};

// For `rbf`, the gradient of each pair is given.
template <class T>
struct GivenGradient {
  static constexpr bool kLinear = false;
  StoredMatrix<T> grad_out;
};

// For `rbf_linear`, it is grad_out times the weights.
template <class T>
struct LinearGradient {
  static constexpr bool kLinear = true;
  Matrix<const T> grad_out, weights;  // rows × outputs, centres × outputs
  Sink<T> grad_weights;
};

template <class T>
struct BackwardShared {
  Panel<T> centers, weights;
  WidthPanel<T> widths;
  union {
    struct {
      Panel<T, kChunkTiles<T>> x, grad_out;
    } chunk;
    Quad<T> warp_sums[kDirectFeatures][kWarps][kSideQuads];
  };
};

// The coefficient scale that the 64 centres of a panel share.
template <class T>
__device__ __forceinline__ T panel_scale(Radial radial, const Widths<T>& widths) {
  T narrowest = widths.size[0];
  SHALLOW_FOUR(j) narrowest = fmin(narrowest, widths.size[j]);
  return coeff_scale(radial, lane_least<kSideQuads>(narrowest));
}

// Adds up the threads' sums for each centre, and calls put(centre, feature, total).
template <class T, class Put>
__device__ __forceinline__ void drain(BackwardShared<T>& shared,
                                      const Quad<T> (&sums)[kDirectFeatures], int features,
                                      const Put& put) {
  __syncthreads();
  SHALLOW_FEATURES(f, features) {
    Quad<T> sum = sums[f];
    SHALLOW_FOUR(j) sum[j] += __shfl_xor_sync(kAllLanes, sum[j], kSideQuads);
    if (lane_index() < kSideQuads) shared.warp_sums[f][warp_index()][quad_across()] = sum;
  }
  __syncthreads();
  const int center = threadIdx.x % kSide;
#pragma unroll 1
  for (int f = threadIdx.x / kSide; f < features; f += kThreads / kSide) {
    T total = 0;
    for (const auto& warp : shared.warp_sums[f]) total += warp[center / 4][center % 4];
    put(center, f, total);
  }
}

template <class T, class Source>
__global__ void __launch_bounds__(kThreads, sizeof(T) == 4 ? kResidentBlocks : 1)
    direct_backward(BackwardJob<T> job, Source source) {
  if (job.pairs.superseded && *job.pairs.superseded) return;
  auto& shared = block_shared<BackwardShared<T>>();
  const Pairs<T>& pairs = job.pairs;
  const unsigned down = blockIdx.x / job.across;
  const unsigned across = blockIdx.x % job.across;
  const int features = int(pairs.features);
  // The loops count tiles, in 32 bits, since registers are short.
  const int tiles = int(ceil_div(piece_of(pairs.rows, job.height, down).count, kSide));
  const int panels = int(ceil_div(piece_of(pairs.num_centers, job.width, across).count, kSide));

  for (int done = 0; done < panels; ++done) {
    const int64_t panel = across * job.width + int64_t(done) * kSide;
    const int64_t center = panel + 4 * quad_across();
    __syncthreads();
    shared.centers.fill(centers_of(pairs), panel);
    if constexpr (Source::kLinear) shared.weights.fill(source.weights, panel);
    shared.widths.fill(sigmas_of(pairs), panel);
    T scale = 1, unscale = 1;

    for (int run = 0; run < tiles; run += kRunTiles) {
      Quad<T> center_sums[kDirectFeatures] = {}, weight_sums[kDirectFeatures] = {},
              width_sums[kDirectFeatures] = {};
      Square<T> ahead;  // the next tile's incoming gradient, on its way from memory
#pragma unroll 1
      for (int tile = run; tile < tiles && tile < run + kRunTiles; ++tile) {
        const int64_t top = down * job.height + int64_t(tile) * kSide, row = top + 4 * quad_down();
        const int in_chunk = tile % kChunkTiles<T>;
        if constexpr (!Source::kLinear) {
          if (tile == run) ahead = source.grad_out.load_square(row, center);
        }
        if (in_chunk == 0) {
          const int count = int(least(tiles - tile, kChunkTiles<T>));
          __syncthreads();
          shared.chunk.x.fill(x_of(pairs), top, count);
          if constexpr (Source::kLinear) shared.chunk.grad_out.fill(source.grad_out, top, count);
          await_copies();
          scale = panel_scale(pairs.radial, shared.widths.of_thread());
          unscale = 1 / scale;
        }
        const auto x = row_quad(shared.chunk.x, in_chunk);
        const auto centers = center_quad(shared.centers);

        // Read early, so that the wait is over by the time they are needed.
        T* const grad_x = job.grad_x.row(across, top + RowTotals<T>::row());
        T earlier[2] = {};
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          const int f = RowTotals<T>::feature(half);
          if (grad_x && f < features && job.grad_x.adds(done > 0)) earlier[half] = grad_x[f];
        }

        Square<T> grad_coeffs;  // the incoming gradient, until it is multiplied by the coefficients
        if constexpr (Source::kLinear) {
          grad_coeffs = sum_over_features<T>(
              row_quad(shared.chunk.grad_out, in_chunk), center_quad(shared.weights),
              int(source.weights.columns), [](T grad, T weight) { return grad * weight; });
        } else {
          grad_coeffs = ahead;
          if (tile + 1 < tiles) ahead = source.grad_out.load_square(row + kSide, center);
        }
        Square<T> square = squared_distances<T>(x, centers, features);
        clear_beyond(square, points_from(pairs.rows, top, quad_down()),
                     points_from(pairs.num_centers, panel, quad_across()));
        shared.widths.of_thread().differentiate(pairs.radial, scale, square, grad_coeffs,
                                                width_sums[0]);

        if constexpr (Source::kLinear) {
          SHALLOW_FEATURES(output, int(source.weights.columns)) {
            const Quad<T> grads = row_quad(shared.chunk.grad_out, in_chunk)[output];
            SHALLOW_FOUR(i) weight_sums[output].add(square[i], grads[i]);
          }
        }
        RowTotals<T> toward;
        SHALLOW_FEATURES(f, features) {
          const Quad<T> from = x[f], to = centers[f];
          Quad<T> sums;
          SHALLOW_SQUARE(j, i) {
            const T grad_coeff = grad_coeffs[i][j], difference = to[j] - from[i];
            center_sums[f][j] += grad_coeff * difference;
            sums[i] = j ? sums[i] + grad_coeff * difference : grad_coeff * difference;
          }
          if (job.grad_x.wanted()) toward.set(f, sums);
        }
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          if (!job.grad_x.wanted() || 4 * half >= features) break;
          const T total = earlier[half] - toward.total(half) * unscale;
          const int f = RowTotals<T>::feature(half);
          if (grad_x && f < features) grad_x[f] = total;
        }
      }

      const Write again = add_if(run > 0);
      if (job.grad_centers.wanted()) {
        drain(shared, center_sums, features, [&](int point, int f, T total) {
          job.grad_centers.put_one(down, panel + point, f, total * unscale, again);
        });
      }
      if constexpr (Source::kLinear) {
        if (source.grad_weights.wanted()) {
          drain(shared, weight_sums, int(source.weights.columns), [&](int point, int f, T total) {
            source.grad_weights.put_one(down, panel + point, f, total, again);
          });
        }
      }
      if (job.grad_sigmas.wanted()) {
        drain(shared, width_sums, 1, [&](int point, int, T total) {
          total = signed_width_gradient(total, sigma_of(sigmas_of(pairs), panel + point));
          job.grad_sigmas.put_one(down, panel + point, 0, total, again);
        });
      }
    }
  }
}

template <class T, class Source>
void launch_backward(const Device& device, const Pairs<T>& pairs, const PairGradients<T>& grads,
                     const Rectangles& rectangles, const Source& source, Write per_row,
                     Write per_center, const PartialSums<T>* weights = nullptr) {
  const PairSums<T> sums(device, pairs, grads, rectangles.across, rectangles.down, per_row,
                         per_center);
  launch<BackwardShared<T>>(
      device, {rectangles.down * rectangles.across}, direct_backward<T, Source>,
      BackwardJob<T>{pairs, rectangles.height, rectangles.width, Divisor(rectangles.across),
                     sums.x.sink(), sums.centers.sink(), sums.sigmas.sink()},
      source);
  finish<T>(device, {&sums.x, &sums.centers, &sums.sigmas, weights});
}

}  // namespace

template <class T>
void direct_gradients(const Device& device, const Pairs<T>& pairs, StoredMatrix<T> incoming,
                      const PairGradients<T>& grads, Write per_row, Write per_center) {
  launch_backward(device, pairs, grads, Rectangles(device, pairs.rows, pairs.num_centers),
                  GivenGradient<T>{incoming}, per_row, per_center);
}

template <class T>
void run_direct(const Device& device, const RbfBackward<T>& args) {
  direct_gradients(device, args.pairs, StoredMatrix<T>::of(args), args.grads, Write::replace,
                   Write::replace);
}

// Gradients are linear in grad_out, so each group of outputs adds its own.
template <class T>
void run_direct(const Device& device, const RbfLinearBackward<T>& args) {
  const Pairs<T>& pairs = args.pairs;
  const Rectangles rectangles(device, pairs.rows, pairs.num_centers);
  for_pieces(args.outputs, kDirectFeatures, [&](Range outputs) {
    const PartialSums<T> grad_weights(device, by_center(args, args.grad_weight).columns_in(outputs),
                                      rectangles.down);
    const LinearGradient<T> source{by_row(args, args.grad_out).columns_in(outputs),
                                   by_center(args, args.weight).columns_in(outputs),
                                   grad_weights.sink()};
    const Write write = add_if(outputs.begin > 0);
    launch_backward(device, pairs, args.grads, rectangles, source, write, write, &grad_weights);
  });
}

template void direct_gradients(const Device&, const Pairs<float>&, StoredMatrix<float>,
                               const PairGradients<float>&, Write, Write);
template void direct_gradients(const Device&, const Pairs<double>&, StoredMatrix<double>,
                               const PairGradients<double>&, Write, Write);
SHALLOW_INSTANTIATE(run_direct, RbfBackward);
SHALLOW_INSTANTIATE(run_direct, RbfLinearBackward);

}  // namespace shallow_ext::cuda
