// One entry point for each argument struct. Each only queues work on the device's stream.
#pragma once

#include <type_traits>

#include "common/rbf/arguments.h"
#include "common/rbm/arguments.h"
#include "cuda/device.h"

// Compiles `void function(const Device&, const Args<T>&)` for both scalar types.
#define SHALLOW_INSTANTIATE(function, Args)                  \
  template void function(const Device&, const Args<float>&); \
  template void function(const Device&, const Args<double>&)

namespace shallow_ext::cuda {

// The most features that each form of the RBF kernels takes, and the most outputs in one launch.
// Registers set these.
constexpr int kDirectFeatures = 8, kDirectOutputs = 4 * kDirectFeatures;
constexpr int kMmaFeatures = 128, kMmaOutputs = 32;

template <class T>
void run_direct(const Device&, const RbfForward<T>&);
template <class T>
void run_direct(const Device&, const RbfBackward<T>&);
template <class T>
void run_direct(const Device&, const RbfLinearForward<T>&);
template <class T>
void run_direct(const Device&, const RbfLinearBackward<T>&);

void run_fused_mma(const Device&, const RbfForward<float>&);
void run_fused_mma(const Device&, const RbfBackward<float>&);
void run_fused_mma(const Device&, const RbfLinearForward<float>&);
void run_fused_mma(const Device&, const RbfLinearBackward<float>&);

template <class T>
void run_gemm(const Device&, const RbfForward<T>&);
template <class T>
void run_gemm(const Device&, const RbfBackward<T>&);
template <class T>
void run_gemm(const Device&, const RbfLinearForward<T>&);
template <class T>
void run_gemm(const Device&, const RbfLinearBackward<T>&);

// The four RBF structs, which alone have `pairs`. Each group of outputs repeats the distances, so
// with many groups it is quicker to pass the values through the gemm form's slabs.
template <template <class> class Args, class T, class = decltype(Args<T>::pairs)>
void run(const Device& device, const Args<T>& args) {
  int64_t outputs = 0;
  if constexpr (std::is_same_v<Args<T>, RbfLinearForward<T>> ||
                std::is_same_v<Args<T>, RbfLinearBackward<T>>) {
    outputs = args.outputs;
  }
  const int64_t features = args.pairs.features;
  if (features <= kDirectFeatures && outputs <= kDirectOutputs) return run_direct(device, args);
  if constexpr (std::is_same_v<T, float>) {
    const bool fits =
        kDirectFeatures < features && features <= kMmaFeatures && outputs <= 2 * kMmaOutputs;
    if (fits && device.tensor_cores) return run_fused_mma(device, args);
  }
  run_gemm(device, args);
}

// Whether a plain output layer of these sizes should come as a batch, to skip far pairs.
bool layer_may_skip(const RbfBatch<float>&);

template <class T>
void run(const Device&, const RbfLinearDirectional<T>&);
template <class T>
void run(const Device&, const RbfBatchForward<T>&);
template <class T>
void run(const Device&, const RbfBatchBackward<T>&);
template <class T, class Unit>
void run(const Device&, const Chain<T, Unit>&);
template <class T, class Unit>
void run(const Device&, const VisibleDraw<T, Unit>&);
template <class T>
void run(const Device&, const UnitChain<T>&);
template <class T>
void run(const Device&, const CatchUp<T>&);
template <class T>
void run(const Device&, const Update<T>&);

}  // namespace shallow_ext::cuda
