// Takes the steps that items have put off, a warp for each item.
#include "common/rbm/momentum.h"
#include "cuda/kernels.h"
#include "cuda/primitives/warp.cuh"
#include "cuda/rbm/compressed.cuh"

namespace shallow_ext::cuda {
namespace {

template <class T>
__device__ __forceinline__ void idle_row(const IdleSteps& steps, int64_t count, T* weights,
                                         T* velocities) {
  for (int64_t at = 4 * lane_index(); at < count; at += 4 * kWarp) {
    Quad<T> weight = load_quad(weights + at, count - at);
    Quad<T> velocity = load_quad(velocities + at, count - at);
    SHALLOW_FOUR(j) steps.apply<T>(weight[j], velocity[j]);
    store_quad(weight, weights + at, count - at);
    store_quad(velocity, velocities + at, count - at);
  }
}

template <class T>
__global__ void __launch_bounds__(kThreads) catch_up(CatchUp<T> args) {
  const Optimizer<T>& state = args.optimizer;
  const int64_t n = warp_in_grid();
  if (n >= args.count) return;
  const int32_t item = args.items ? args.items[n] : int32_t(n);
  if (!is_item(item, state.visible)) return;
  // If an item is listed twice, only one warp finds it behind. Which one makes no difference.
  int32_t last = 0;
  if (lane_index() == 0) last = atomicExch(state.last_step + item, state.step);
  const int64_t lag = int64_t(state.step) - __shfl_sync(kAllLanes, last, 0);
  if (lag <= 0) return;

  const int64_t at = item * state.hidden;
  const auto shrinking = IdleSteps::of(lag, state.momentum, state.shrink);
  idle_row(shrinking, state.hidden, state.model.W + at, state.velocity.W + at);
  if (state.model.is_conditional())
    idle_row(shrinking, state.hidden, state.model.U + at, state.velocity.U + at);
  if (lane_index() > 0) return;
  const IdleSteps coasting = IdleSteps::of(lag, state.momentum, 0);
  coasting.apply<T>(state.model.b[item], state.velocity.b[item]);
}

}  // namespace

template <class T>
void run(const Device& device, const CatchUp<T>& args) {
  launch(device, {ceil_div(args.count, kWarps)}, catch_up<T>, args);
}

SHALLOW_INSTANTIATE(run, CatchUp);

}  // namespace shallow_ext::cuda
