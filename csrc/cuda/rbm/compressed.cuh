// Reading compressed rows that nobody has checked.
#pragma once

#include "common/rbm/arguments.h"
#include "cuda/primitives/matrix.cuh"

namespace shallow_ext::cuda {

// Where a row's entries begin: from 0 to batch.entries, whatever the offsets hold.
template <class T>
__device__ __forceinline__ int64_t first_entry(const Batch<T>& batch, int64_t row) {
  const uint64_t offset = uint64_t(batch.offsets[row]) - uint64_t(batch.offsets[0]);
  return clamped(int64_t(offset), 0, batch.entries);
}

template <class T>
__device__ __forceinline__ Range entries_of(const Batch<T>& batch, int64_t row) {
  const int64_t begin = first_entry(batch, row);
  return {begin, clamped(first_entry(batch, row + 1) - begin, 0, batch.entries)};
}

__device__ __forceinline__ bool is_item(int32_t item, int64_t visible) {
  return item >= 0 && item < visible;
}

}  // namespace shallow_ext::cuda
