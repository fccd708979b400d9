// Runs a CUDA grid on the CPU: one block after another, with a fibre for each thread.
#pragma once

#include <cstddef>
#include <cstdint>

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};

extern dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulation {

constexpr int kLanes = 32;
constexpr int kMostThreads = 1024;
// Without asking for more, and after asking on the GPU that has least.
constexpr size_t kDefaultSharedBytes = 48 << 10, kMostSharedBytes = 64 << 10;

struct Settings {
  bool tensor_cores;
  // A grid with more blocks than this runs only its last few, so that huge shapes can be tested.
  int64_t most_blocks, last_blocks;
  uint64_t seed;  // for the order in which threads run
};
extern Settings settings;

// Runs body(context) as every thread of the grid, and returns the number of barriers passed.
int64_t run_grid(unsigned blocks, unsigned threads, size_t shared_bytes, void (*body)(const void*),
                 const void* context);

void* shared_memory();

// `site` is the line of the call: all the threads concerned must come to the same one.
void synchronize_block(int site);
void synchronize_warp(int site);

// These pass values between lanes. As on a GPU, they do not order memory.
uint64_t shuffle(unsigned mask, uint64_t value, int source, int site);
unsigned ballot(unsigned mask, bool vote, int site);
void load_matrices(uint32_t* words, const uint64_t* own_row, bool transposed, int site);

// Each word of the operands holds `depth` numbers, 1 or 2, which come here unpacked.
void multiply(float* sums, const float* a, const float* b, int depth, int site);

// The asynchronous copies that this thread has started and not waited for.
struct Copy {
  void* to;
  const void* from;
  size_t bytes;
};
void start_copy(Copy copy);
Copy take_copy();  // of no bytes if there is none

}  // namespace emulation
