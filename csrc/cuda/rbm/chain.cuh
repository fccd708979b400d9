// The two forms of the Gibbs chain. Both draw the same samples.
#pragma once

#include "common/rbm/arguments.h"
#include "cuda/primitives/launch.cuh"

namespace shallow_ext::cuda {

// What is known of a dense, masked batch once it has been scanned. All null for any other batch.
struct RatedIndex {
  // Null if only the row chain is queued. Otherwise both are, and the one not chosen ends at once.
  const bool* use_tiles;
  // rows × visible. For the row chain, each row lists its rated items. For the tiled chain, it has
  // each item's position among them, or -1.
  int32_t* table;
  int32_t* counts;  // rows
};

// A block for each row, at the cost of its rated entries, with all steps in one launch.
template <class T, class Unit>
void run_row_chain(const Device& device, const Chain<T, Unit>& args, const RatedIndex& index);

// A tiled product for each layer of each step.
template <class T, class Unit>
void run_tiled_chain(const Device& device, const Chain<T, Unit>& args, const RatedIndex& index);

}  // namespace shallow_ext::cuda
