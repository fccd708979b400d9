// RBM layers over a dense batch: a tiled product, with sigmoid, draw and mask as its last step.
#include "cuda/kernels.h"
#include "cuda/primitives/split_tile.cuh"
#include "cuda/rbm/chain.cuh"
#include "cuda/rbm/draw.cuh"

namespace shallow_ext::cuda {
namespace {

// Gives missing ratings their value.
template <class T, class Unit>
struct Unmask {
  bool masked;
  T missing_as;

  __device__ __forceinline__ void operator()(int, Quad<T>& v) const {
    if (!masked) return;
    SHALLOW_FOUR(j) v[j] = Unit::is_missing(v[j]) ? missing_as : checked_value<Unit>(v[j]);
  }
  __device__ __forceinline__ void operator()(const Matrix<const T>&, Chunk& chunk) const {
    for (Quad<T>& quad : chunk.quads) (*this)(0, quad);
  }
};

// One layer's product. On tensor cores the draws go from layer to layer as split matrices: 0 and 1
// are exact in float16, so only the weights need a low part.
template <class T>
struct LayerProduct {
  Tiling<T> tiling;
  Matrix<const T> units, weights;
  SplitMatrix split_units, split_weights;
  bool exact;               // whether split_units were written by store_exact
  SplitMatrix split_draws;  // no bricks where the draws go to their tensor instead

  template <class Filter = Unfiltered>
  __device__ __forceinline__ Tile multiply(const Filter& filter = {}) const {
    const Tile tile = tiling.of_block();
    if (!splits<T>()) {
      multiply_tile(block_shared<ProductShared<T>>(), units, weights, tile, filter);
    } else if constexpr (std::is_same_v<T, float>) {
      const bool large = exact ? multiply_split<true>(split_units, split_weights, tile)
                               : multiply_split<false>(split_units, split_weights, tile);
      // A huge weight takes the digits of those that share its scale, even while its unit is off.
      if (large) multiply_again(split_units, exact, weights, tile);
      __syncthreads();
    }
    return tile;
  }

  // `count` of the quad's units exist. False if the draws are not split.
  __device__ __forceinline__ bool pass_on(int64_t row, int64_t unit, Quad<T> draws,
                                          int count) const {
    if constexpr (std::is_same_v<T, float>) {
      SHALLOW_FOUR(j) draws[j] = j < count ? draws[j] : 0;
      if (split_draws.bricks) split_draws.store_exact(row, unit, draws);
    }
    return split_draws.bricks;
  }

  // How many units of a quad exist.
  __device__ __forceinline__ int count_at(int64_t row, int64_t unit) const {
    return row < units.rows ? int(clamped(weights.rows - unit, 0, 4)) : 0;
  }
};

// Draws that are not split wait in phk.
template <class T, class Unit>
__global__ void __launch_bounds__(kThreads, kResidentTiles<T>)
    hidden_layer(Chain<T, Unit> args, int64_t step, const bool* use_tiles,
                 LayerProduct<T> product) {
  if (use_tiles && !*use_tiles) return;
  const Tile tile = product.multiply(Unmask<T, Unit>{args.masked, args.missing_as});
  for_results(block_shared<ProductShared<T>>(), [&](int down, int across, Quad<T> logits) {
    const int64_t row = tile.top + down, unit = tile.left + across;
    const int count = product.count_at(row, unit);
    Quad<T> h{};
    if (count) {
      logits.add(load_quad(args.model.a + unit, count));
      h = settle_hidden(args, row, step, unit, logits);
    }
    if (step == args.steps || product.pass_on(row, unit, h, count)) return;
    row_major(args.phk, args.v0.rows, args.hidden).store(row, unit, h);
  });
}

// The uniforms of the rated entries, each by its position among them.
template <class T>
__device__ __forceinline__ Quad<T> rated_uniforms(const NoiseStream& stream,
                                                  const Quad<int32_t>& positions, int count) {
  int first = -1, last = -1;
  SHALLOW_FOUR(j) {
    if (j < count && positions[j] >= 0) last = positions[j], first = first < 0 ? last : first;
  }
  Quad<T> uniforms{};
#pragma unroll 1
  for (int quad = first >> 2; quad <= last >> 2 && first >= 0; ++quad) {
    const Quad<T> block = uniforms_of<T>(stream, quad);
    SHALLOW_FOUR(j)
    uniforms[j] = positions[j] >> 2 == quad ? block.pick(positions[j] & 3) : uniforms[j];
  }
  return uniforms;
}

// args.probabilities and args.sample may be null. Missing entries of the sample are not written.
template <class T, class Unit>
__global__ void __launch_bounds__(kThreads, kResidentTiles<T>)
    visible_layer(VisibleDraw<T, Unit> args, int64_t step, RatedIndex index, T missing_as,
                  LayerProduct<T> product) {
  if (index.use_tiles && !*index.use_tiles) return;
  const Tile tile = product.multiply();
  for_results(block_shared<ProductShared<T>>(), [&](int down, int across, Quad<T> logits) {
    const int64_t row = tile.top + down, item = tile.left + across, at = row * args.visible + item;
    const int count = product.count_at(row, item);
    Quad<T> v{};
    if (count) {
      logits.add(load_quad(args.model.b + item, count));
      const Quad<T> probabilities = means<Unit>(logits);
      if (args.probabilities) store_quad(probabilities, args.probabilities + at, count);
      const NoiseStream stream = stream_of(args.noise, row, step, Layer::visible);
      if (index.table) {
        const Quad<int32_t> positions = load_quad(index.table + at, count);
        v = draws<Unit>(probabilities, rated_uniforms<T>(stream, positions, count));
        SHALLOW_FOUR(j) {
          if (positions[j] < 0) v[j] = missing_as;
          if (args.sample && j < count && positions[j] >= 0) args.sample[at + j] = v[j];
        }
      } else {
        v = draws<Unit>(probabilities, uniforms_of<T>(stream, item / 4));
        if (args.sample) store_quad(v, args.sample + at, count);
      }
    }
    product.pass_on(row, item, v, count);
  });
}

// W as visible × hidden.
template <class Args>
auto by_item(const Args& args) {
  return args.hidden_major ? row_major(args.model.W, args.hidden, args.visible).transposed()
                           : row_major(args.model.W, args.visible, args.hidden);
}

template <class T>
LayerProduct<T> product_of(const T* units, int64_t rows, Matrix<const T> weights) {
  return {{rows, weights.rows, weights.columns}, row_major(units, rows, weights.columns), weights};
}

template <class T, class Unit>
void draw_visible(const Device& device, const VisibleDraw<T, Unit>& args,
                  const LayerProduct<T>& product, int64_t step = 0, const RatedIndex& index = {},
                  T missing_as = 0) {
  launch<TileShared<T>>(device, {product.tiling.blocks()}, visible_layer<T, Unit>, args, step,
                        index, missing_as, product);
}

}  // namespace

template <class T, class Unit>
void run_tiled_chain(const Device& device, const Chain<T, Unit>& args, const RatedIndex& index) {
  const int64_t rows = args.v0.rows;
  const auto W = by_item(args);
  LayerProduct<T> up = product_of(args.v0.values, rows, W.transposed());
  LayerProduct<T> down = product_of<T>(args.phk, rows, W);
  // Otherwise v goes through vk, and is split again in each step.
  const bool exact = !args.masked || (args.missing_as == std::round(args.missing_as) &&
                                      std::abs(args.missing_as) <= 2048);
  SplitMatrices<4> split;
  SplitMatrices<1> split_again;
  const auto split_units = [&](int64_t step) {
    if constexpr (std::is_same_v<T, float>) {
      const SplitSource<Unmask<T, Unit>> v{up.units, {args.masked, args.missing_as}};
      if (step > 0) {
        split_again.fill<Unmask<T, Unit>>(device, {v}, index.use_tiles);
        up.split_units = split_again.of[0];
        return;
      }
      const Matrix<const T> none{}, h = row_major<const T>(nullptr, rows, args.hidden);
      split.fill<Unmask<T, Unit>>(
          device, {v, {up.weights}, {args.steps ? W : none}, {args.steps ? h : none}},
          index.use_tiles);
      up.split_units = split.of[0], up.split_weights = split.of[1];
      down.split_weights = split.of[2], down.split_units = up.split_draws = split.of[3];
      down.exact = true;
      if (exact) down.split_draws = up.split_units;
    }
  };
  for (int64_t step = 0;; ++step) {
    if (splits<T>(device) && !up.exact) split_units(step);
    launch<TileShared<T>>(device, {up.tiling.blocks()}, hidden_layer<T, Unit>, args, step,
                          index.use_tiles, up);
    if (step == args.steps) return;
    up.units.data = args.vk, up.exact = down.split_draws.bricks;
    T* const sample = up.exact && step + 1 < args.steps ? nullptr : args.vk;
    draw_visible<T, Unit>(
        device,
        {args.visible, args.hidden, rows, args.phk, args.model, args.noise, nullptr, sample}, down,
        step, index, args.missing_as);
  }
}

template <class T, class Unit>
void run(const Device& device, const VisibleDraw<T, Unit>& args) {
  const auto W = by_item(args);
  LayerProduct<T> product = product_of(args.h, args.rows, W);
  SplitMatrices<2> split;
  if constexpr (std::is_same_v<T, float>) {
    if (splits<T>(device)) split.fill<Unmask<T, Unit>>(device, {{product.units}, {W}});
    product.split_units = split.of[0], product.split_weights = split.of[1];
  }
  draw_visible(device, args, product);
}

template void run_tiled_chain(const Device&, const Chain<float>&, const RatedIndex&);
template void run_tiled_chain(const Device&, const Chain<double>&, const RatedIndex&);
SHALLOW_INSTANTIATE(run, VisibleDraw);

}  // namespace shallow_ext::cuda
