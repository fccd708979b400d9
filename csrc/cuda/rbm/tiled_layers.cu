// RBM layers over a dense batch: a tiled product, with sigmoid, draw and mask as its last step.
#include "cuda/kernels.h"
#include "cuda/primitives/tile_product.cuh"
#include "cuda/rbm/chain.cuh"
#include "cuda/rbm/draw.cuh"

namespace shallow_ext::cuda {
namespace {

// Between steps the chain keeps v in vk, and h in phk.
template <class T, class Unit>
__global__ void __launch_bounds__(kThreads, kResidentTiles<T>)
    hidden_layer(Chain<T, Unit> args, int64_t step, const bool* use_tiles, Tiling<T> tiling) {
  if (use_tiles && !*use_tiles) return;
  auto& shared = block_shared<ProductShared<T>>();
  const Tile tile = tiling.of_block();
  const int64_t rows = args.v0.rows;
  multiply_tile(
      shared, row_major(step ? args.vk : args.v0.values, rows, args.visible),
      row_major(args.model.W, args.visible, args.hidden).transposed(), tile, [&](int, Quad<T>& v) {
        if (!args.masked) return;
        SHALLOW_FOUR(j) v[j] = Unit::is_missing(v[j]) ? args.missing_as : checked_value<Unit>(v[j]);
      });
  for_results(shared, [&](int down, int across, Quad<T> logits) {
    const int64_t row = tile.top + down, unit = tile.left + across;
    if (row >= rows || unit >= args.hidden) return;
    logits.add(load_quad(args.model.a + unit, args.hidden - unit));
    const Quad<T> h = settle_hidden(args, row, step, unit, logits);
    if (step < args.steps) row_major(args.phk, rows, args.hidden).store(row, unit, h);
  });
}

// Draws the rated entries only, each by its position among them.
template <class Unit, class T>
__device__ __forceinline__ void draw_rated(const NoiseStream& stream, const Quad<T>& probabilities,
                                           const Quad<int32_t>& positions, T* sample, int count) {
  Quad<T> uniforms{};
  int at_hand = -1;
#pragma unroll 1
  for (int j = 0; j < count; ++j) {
    const int position = positions.pick(j);
    if (position < 0) continue;
    if (position / 4 != at_hand) uniforms = uniforms_of<T>(stream, at_hand = position / 4);
    sample[j] = Unit::template draw<Math<T>>(probabilities.pick(j), uniforms.pick(position % 4));
  }
}

// args.probabilities may be null.
template <class T, class Unit>
__global__ void __launch_bounds__(kThreads, kResidentTiles<T>)
    visible_layer(VisibleDraw<T, Unit> args, int64_t step, RatedIndex index, Tiling<T> tiling) {
  if (index.use_tiles && !*index.use_tiles) return;
  auto& shared = block_shared<ProductShared<T>>();
  const Tile tile = tiling.of_block();
  multiply_tile(shared, row_major(args.h, args.rows, args.hidden),
                row_major(args.model.W, args.visible, args.hidden), tile);
  for_results(shared, [&](int down, int across, Quad<T> logits) {
    const int64_t row = tile.top + down, item = tile.left + across;
    if (row >= args.rows || item >= args.visible) return;
    const int64_t at = row * args.visible + item;
    const int count = int(least(args.visible - item, 4));
    logits.add(load_quad(args.model.b + item, count));
    const Quad<T> probabilities = means<Unit>(logits);
    if (args.probabilities) store_quad(probabilities, args.probabilities + at, count);
    const NoiseStream stream = stream_of(args.noise, row, step, Layer::visible);
    if (index.table) {
      draw_rated<Unit>(stream, probabilities, load_quad(index.table + at, count), args.sample + at,
                       count);
    } else {
      store_quad(draws<Unit>(probabilities, uniforms_of<T>(stream, item / 4)), args.sample + at,
                 count);
    }
  });
}

template <class T, class Unit>
void draw_visible(const Device& device, const VisibleDraw<T, Unit>& args, int64_t step,
                  const RatedIndex& index) {
  const Tiling<T> tiling(args.rows, args.visible, args.hidden);
  launch<ProductShared<T>>(device, {tiling.blocks()}, visible_layer<T, Unit>, args, step, index,
                           tiling);
}

}  // namespace

template <class T, class Unit>
void run_tiled_chain(const Device& device, const Chain<T, Unit>& args, const RatedIndex& index) {
  const Tiling<T> tiling(args.v0.rows, args.hidden, args.visible);
  const VisibleDraw<T, Unit> down{args.visible, args.hidden, args.v0.rows, args.phk,
                                  args.model,   args.noise,  nullptr,      args.vk};
  for (int64_t step = 0; step <= args.steps; ++step) {
    launch<ProductShared<T>>(device, {tiling.blocks()}, hidden_layer<T, Unit>, args, step,
                             index.use_tiles, tiling);
    if (step < args.steps) draw_visible(device, down, step, index);
  }
}

template <class T, class Unit>
void run(const Device& device, const VisibleDraw<T, Unit>& args) {
  draw_visible(device, args, 0, {});
}

template void run_tiled_chain(const Device&, const Chain<float>&, const RatedIndex&);
template void run_tiled_chain(const Device&, const Chain<double>&, const RatedIndex&);
SHALLOW_INSTANTIATE(run, VisibleDraw);

}  // namespace shallow_ext::cuda
