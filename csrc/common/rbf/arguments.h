// Arguments of the RBF kernels: plain structs, free of torch, the same on both devices.
// T is float or double. Arrays are row-major and aligned only to their element.
// Sizes are at least 1, and outputs arrive uninitialised.
#pragma once

#include "common/portable.h"

namespace shallow_ext {

enum class Radial;  // listed in radial.h

// Of a directional derivative: enough for a loss on fourth derivatives.
constexpr int kMostTangents = 4;

// How a rows × centres matrix is stored. The 16-bit forms occur only with T = float.
enum class Storage { native, float16, bfloat16 };

enum class Metric { isotropic, diagonal, triangular };  // see metrics.h
enum class Reduction { sum, softmax, logsumexp };       // see reductions.h
enum class Skipping { never, automatic, always };       // of far pairs: see nearby/
enum class Side { rows, centers };

// Every row of x paired with every centre.
template <class T>
struct Pairs {
  int64_t rows, num_centers, features;
  const T* x;          // rows × features
  const T* centers;    // centers × features
  const T* sigmas;     // centers; null for squared_distance
  const T* distances;  // rows × centers squared distances if already known, else null
  Radial radial;
  // These two differ only in an RbfBatch. Under the other metrics, `sigmas` holds A.
  Metric metric = Metric::isotropic;
  Skipping skipping = Skipping::never;
  // On a GPU, a flag that is set if the kernels that skip far pairs will do the job instead.
  const int* superseded = nullptr;
};

// Gradients that are not wanted are null.
template <class T>
struct PairGradients {
  T* x;
  T* centers;
  T* sigmas;
};

template <class T>
struct RbfForward {
  Pairs<T> pairs;
  void* out;  // rows × centers
  Storage storage;
};

template <class T>
struct RbfBackward {
  Pairs<T> pairs;
  const void* grad_out;  // rows × centers, strided: `sum().backward()` sends strides of 0
  int64_t row_stride, column_stride;
  Storage storage;
  PairGradients<T> grads;
};

template <class T>
struct RbfLinearForward {
  Pairs<T> pairs;
  int64_t outputs;
  const T* weight;  // outputs × centers
  const T* bias;    // outputs, or null
  T* out;           // rows × outputs
};

template <class T>
struct RbfLinearBackward {
  Pairs<T> pairs;
  int64_t outputs;
  const T* weight;
  const T* grad_out;  // rows × outputs
  PairGradients<T> grads;
  T* grad_weight;  // outputs × centers, or null
};

// Any metric and reduction, for one or more items. Every array has the items along a first axis.
// A GPU has no use for `pairs.distances` here.
template <class T>
struct RbfBatch {
  int64_t items;
  Pairs<T> pairs;
  Reduction reduction;
  const T* log_weights;  // centers, or null for zeros
  int64_t outputs;       // 0 if there is no output layer
  const T* weight;       // outputs × centers

  SHALLOW_INLINE bool normalizes() const { return reduction != Reduction::sum; }
  // Whether the result has a number for each pair.
  SHALLOW_INLINE bool keeps_pairs() const { return !outputs && reduction != Reduction::logsumexp; }
  SHALLOW_INLINE int64_t columns() const {
    return keeps_pairs() ? pairs.num_centers : outputs ? outputs : 1;
  }
};

template <class T>
struct RbfBatchForward {
  RbfBatch<T> batch;
  T* out;            // rows × columns()
  T *maxima, *sums;  // rows, if it normalizes
  const T* bias;     // outputs, or null. Only for a plain sum, and the same for all items.
};

template <class T>
struct RbfBatchBackward {
  RbfBatch<T> batch;
  const T *out, *maxima, *sums;  // from the forward pass, if it normalizes
  const T* grad_out;             // shaped like `out`. Where far pairs are skipped, contiguous.
  int64_t item_stride, row_stride, column_stride;
  PairGradients<T> grads;
  T *grad_log_weights, *grad_weight;
};

// Directions in which the inputs vary. The last two belong to the first, and may be null.
template <class T>
struct Tangents {
  int count;
  const T* x;  // rows × count × features
  const T *centers, *sigmas;
};

// The gradients of Σ grad_out · (the derivative of an output layer along each of some tangents).
template <class T>
struct RbfLinearDirectional {
  RbfBatch<T> batch;  // an isotropic, plain sum
  Tangents<T> tangents;
  const T* grad_out;  // rows × outputs
  PairGradients<T> grads;
  T* grad_weight;
  T* derivative;  // rows × outputs: the gradient in grad_out, or null
};

}  // namespace shallow_ext
