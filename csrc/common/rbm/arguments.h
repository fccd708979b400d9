// Arguments of the RBM kernels: plain structs, free of torch, the same on both devices.
// T is float or double. Arrays are row-major and aligned only to their element.
// `visible`, `hidden` and `rows` are at least 1 and below 2³¹, and outputs arrive uninitialised.
#pragma once

#include "common/portable.h"

namespace shallow_ext {

struct Binary;  // a kind of unit; see units.h

// Visible values: dense, or the rated entries in compressed rows.
//
// Row r of a compressed batch owns entries [offsets[r], offsets[r + 1]) - offsets[0], so that a
// slice of a larger table needs no new offsets. The CPU glue checks offsets and items. On a GPU
// that would take a sync, so kernels must stay inside their arrays whatever these two hold.
template <class T>
struct Batch {
  int64_t rows;
  int64_t entries;         // rows * visible if dense; may be 0 if compressed
  const T* values;         // entries
  const int64_t* offsets;  // rows + 1, or null if dense
  const int32_t* items;    // entries, rising within each row; unused if dense

  SHALLOW_INLINE bool is_compressed() const { return offsets; }
};

// P is const T where a kernel only reads the parameters. Those that it does not need are null.
template <class P>
struct Parameters {
  P* W;  // visible × hidden: item-major
  P* a;  // hidden
  P* b;  // visible
  P* U;  // visible × hidden, from "has rated" to the hidden units; null unless conditional

  SHALLOW_INLINE bool is_conditional() const { return U; }
};

struct Noise {
  const int64_t* key;      // one element, on the kernel's device
  const int64_t* row_ids;  // the counter's row for each row, or null for 0, 1, 2, ...
};

enum class ChainGoal {
  hidden_logits,  // of v0, in ph0. CPU only, with no steps and no noise.
  hidden_draw,    // ph0 and h0, with no steps
  chain,          // ph0, vk and phk
};

// `steps` times, from step 0: draw h, draw the rated entries of v. What the goal does not need is
// null.
template <class T, class Unit = Binary>
struct Chain {
  int64_t visible, hidden;
  Batch<T> v0;
  Parameters<const T> model;
  Noise noise;
  int64_t steps;
  // Masked: a negative dense value is missing and counts as `missing_as`, as do the items absent
  // from a compressed row. A value above 1 is refused on the CPU, and on a GPU makes its row's
  // probabilities and draws NaN. Not masked: every stored value is used as it is.
  bool masked;
  T missing_as;
  T* ph0;  // rows × hidden
  T* h0;   // rows × hidden
  T* vk;   // entries; missing ones are copied from v0
  T* phk;  // rows × hidden
  ChainGoal goal;
  bool hidden_major = false;  // CPU only: W and U are hidden × visible
};

enum class Visible { binary, gaussian, categorical };

// The chain for any kind of visible unit, with clamping and temperatures. Its draws are numbered as
// those of `Chain` are. An item has a slot for each of its `states`, which is 1 unless categorical.
template <class T>
struct UnitChain {
  Visible kind;
  int64_t visible, states, hidden;
  Batch<T> v0;  // Python checks its values
  const T* h0;  // rows × hidden, or null. It takes the place of the first draw; ph0 is then null.
  const T* W;   // slots × hidden
  const T* a;   // rows × hidden, with rows `a_stride` apart
  int64_t a_stride;
  const T* b;            // slots
  const T* sigma;        // visible, if Gaussian
  const uint8_t* clamp;  // entries, or null
  const T* beta;         // rows, or null for 1
  Noise noise;
  int64_t steps;     // may be 0
  bool masked;       // whether a dense value may be missing
  T* vk;             // entries
  T *ph0, *phk;      // rows × hidden
  T* hk;             // rows × hidden: a draw from phk. On the CPU it may be null.
  T missing_as = 0;  // CPU only, for a dense batch
};

// p(v|h) for every visible unit, and step 0's draw from it.
template <class T, class Unit = Binary>
struct VisibleDraw {
  int64_t visible, hidden, rows;
  const T* h;  // rows × hidden, any real values
  Parameters<const T> model;
  Noise noise;
  T* probabilities;           // rows × visible
  T* sample;                  // rows × visible
  bool hidden_major = false;  // as for `Chain`
};

// Each step: velocity = momentum * velocity + rate * gradient - shrink * weight; weight +=
// velocity. Biases do not shrink. Without velocities (all null, as is `last_step`), weight += rate
// * gradient.
//
// An item that a batch does not touch has no gradient, so its steps can wait and be taken at once.
// last_step[item] counts the steps that its rows of W and U and its entry of b have taken.
template <class T>
struct Optimizer {
  int64_t visible, hidden;
  Parameters<T> model, velocity;
  int32_t* last_step;
  int32_t step;  // steps taken so far
  double momentum, shrink;

  SHALLOW_INLINE bool has_velocities() const { return last_step; }
};

// Brings items up to `step`.
template <class T>
struct CatchUp {
  Optimizer<T> optimizer;
  int64_t count;
  const int32_t* items;  // may repeat; null for 0 .. count - 1
};

// One step, from the contrastive-divergence gradient summed over a compressed batch:
//   W: ph0ᵀ ṽ0 - phkᵀ ṽk    a: Σ (ph0 - phk)    b: Σ (v0 - vk)    U: ratedᵀ (ph0 - phk)
// It moves `a` and the items in the batch, or every item if missing_as is not 0. Those have been
// brought up to `step`, and get a last_step of step + 1. Sums are taken in a fixed order.
template <class T>
struct Update {
  Optimizer<T> optimizer;
  Batch<T> v0;
  const T* vk;   // entries
  const T* ph0;  // rows × hidden
  const T* phk;
  T missing_as, rate;
  bool hidden_major = false;  // as for `Chain`, and only without velocities
};

}  // namespace shallow_ext
