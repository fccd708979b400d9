// Random draws of RBM units.
#pragma once

#include "common/rbm/philox.h"
#include "common/rbm/units.h"
#include "cuda/primitives/math.cuh"
#include "cuda/primitives/matrix.cuh"

namespace shallow_ext::cuda {
namespace {  // the shared formulas are private to each file

// The key is read on the device, so a replayed CUDA graph draws fresh noise.
__device__ __forceinline__ NoiseStream stream_of(const Noise& noise, int64_t row, int64_t step,
                                                 Layer layer) {
  return {uint64_t(*noise.key), noise.row_ids ? noise.row_ids[row] : row, step, layer};
}

// The uniforms of positions 4 * quad to 4 * quad + 3.
template <class T>
__device__ __forceinline__ Quad<T> uniforms_of(const NoiseStream& stream, int64_t quad) {
  const auto block = stream.block<ScalarWords>(uint64_t(quad));
  Quad<T> uniforms;
  SHALLOW_FOUR(j) uniforms[j] = float(uint32_t(block.word[j]) >> kDiscardedBits) * kUniformStep;
  return uniforms;
}

template <class Unit, class T>
__device__ __forceinline__ Quad<T> means(Quad<T> logits) {
  SHALLOW_FOUR(j) logits[j] = Unit::template mean<Math<T>>(logits[j]);
  return logits;
}

template <class Unit, class T>
__device__ __forceinline__ Quad<T> draws(Quad<T> probabilities, const Quad<T>& uniforms) {
  SHALLOW_FOUR(j) probabilities[j] = Unit::template draw<Math<T>>(probabilities[j], uniforms[j]);
  return probabilities;
}

// A masked value that is too high cannot be refused without a sync, so it turns its row into NaN.
template <class Unit, class T>
__device__ __forceinline__ T checked_value(T value) {
  return value > Unit::kHighest ? kNaN<T> : value;
}

// Finishes four hidden units after `step` steps: writes what the chain returns of them, and gives
// their draws if it goes on.
template <class T, class Unit>
__device__ __forceinline__ Quad<T> settle_hidden(const Chain<T, Unit>& args, int64_t row,
                                                 int64_t step, int64_t unit,
                                                 const Quad<T>& logits) {
  const auto keep = [&](T* out, const Quad<T>& quad) {
    row_major(out, args.v0.rows, args.hidden).store(row, unit, quad);
  };
  const Quad<T> probabilities = means<Binary>(logits);
  if (step == 0 || step == args.steps) keep(step == 0 ? args.ph0 : args.phk, probabilities);
  if (step > 0 && step == args.steps) return {};
  const Quad<T> h = draws<Binary>(
      probabilities, uniforms_of<T>(stream_of(args.noise, row, step, Layer::hidden), unit / 4));
  if (args.steps == 0) keep(args.h0, h);
  return h;
}

}  // namespace
}  // namespace shallow_ext::cuda
