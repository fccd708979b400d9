// The CPU kernels, as built for each instruction set.
#pragma once

#include <string>
#include <vector>

#include "common/rbf/arguments.h"
#include "common/rbm/arguments.h"
#include "cpu/runtime.h"

namespace shallow_ext::cpu {

// A matrix as its caller holds it. Strides count elements.
struct StoredMatrix {
  const void* data;
  int64_t row_stride, column_stride;
  Storage storage;
};

// A row-major result in a 16-bit type, or null.
struct HalfArray {
  uint16_t* data;
  Storage storage;
};

// The RBF kernels convert large tensors a block at a time. These take the place of the pointers of
// the same names in the arguments: the inputs always, and the results if they have a 16-bit type.
struct StoredTensors {
  StoredMatrix x, centers, grad_out;  // `grad_out` and `out` are those of an output layer
  HalfArray grad_x, grad_centers, out;
};

// The gradients of Σ grad · (the derivative of the activations along each of some tangents).
template <class T>
struct RbfDirectional {
  Pairs<T> pairs;
  StoredMatrix grad;  // rows × centers
  int tangents;
  // Shaped like their inputs, or null for what stays still. The last two belong to the first
  // tangent.
  const T *tangent_x[kMostTangents], *tangent_centers, *tangent_sigmas;
  PairGradients<T> grads;
  T* derivative;          // rows × centers: the gradient in `grad`, or null
  int64_t tangent_pitch;  // between the rows of a `tangent_x`
  // With an output layer, `grad` and `derivative` are rows × outputs instead.
  int64_t outputs = 0;
  const T* weight = nullptr;
  T* grad_weight = nullptr;
};

template <class T>
struct Phase {
  int64_t rows;
  const T* v;  // rows × visible
  const T* h;  // rows × hidden
};

// Adds `rate` times the gradient of `Update` to W, a and b, for dense phases whose numbers of rows
// may differ. On a GPU, torch's own products do this as well as a kernel of ours would.
template <class T, class Unit = Binary>
struct DenseUpdate {
  int64_t visible, hidden;
  Parameters<T> targets;
  Phase<T> positive, negative;
  bool masked;
  T missing_as, rate;
  bool hidden_major;
  bool fresh = false;  // W and a are written rather than added to, and there is no b
};

template <class T>
struct Kernels {
  void (*rbf_forward)(const RbfForward<T>&, const StoredTensors&);
  void (*rbf_backward)(const RbfBackward<T>&, const StoredTensors&);
  void (*rbf_directional)(const RbfDirectional<T>&, const StoredTensors&);
  void (*rbf_batch_forward)(const RbfBatchForward<T>&);
  void (*rbf_batch_backward)(const RbfBatchBackward<T>&);
  void (*rbf_linear_directional)(const RbfLinearDirectional<T>&);
  void (*rbf_linear_forward)(const RbfLinearForward<T>&, const StoredTensors&);
  void (*rbf_linear_backward)(const RbfLinearBackward<T>&, const StoredTensors&);
  bool (*chain)(const Chain<T>&);  // false if it met a masked value above 1
  void (*unit_chain)(const UnitChain<T>&);
  void (*draw_visible)(const VisibleDraw<T>&);
  void (*catch_up)(const CatchUp<T>&);
  void (*update)(const Update<T>&);
  bool (*dense_update)(const DenseUpdate<T>&);  // false as for `chain`
  void (*transpose)(const T* from, int64_t rows, int64_t columns, T* to);
};

struct KernelSet {
  Kernels<float> float32;
  Kernels<double> float64;
  void (*widen)(const uint16_t* from, int64_t count, Storage, float* to);
  void (*narrow)(const float* from, int64_t count, Storage, uint16_t* to);
  void (*add_gram)(const double* features, int64_t rows, int64_t columns, double* gram);
};

extern const KernelSet kBaseline, kAvx2, kAvx512;

// Whether a look at a sample of the pairs costs next to nothing, and skipping some could pay.
template <class T>
SHALLOW_INLINE bool repays_sampling(const Pairs<T>& pairs) {
  const double count = double(pairs.rows) * pairs.num_centers;
  return std::min(pairs.rows, pairs.num_centers) >= 256 && count >= 2e6 * threads_for(count);
}

// The names of the instruction sets that this processor runs, slowest first.
std::vector<std::string> supported_isas();
std::string active_isa();
// Uses the fastest supported instruction set up to the named one.
void cap_isa(const std::string& name);
const KernelSet& active_kernels();

}  // namespace shallow_ext::cpu
