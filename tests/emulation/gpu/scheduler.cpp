// A thread runs until it must wait, and then a random one takes over, so warps are never in
// lockstep.
//
// This file is compiled without instrumentation. ThreadSanitizer sees each fibre as a thread, and
// is told of no ordering but CUDA's own: barriers within a block or warp, and the ends of a kernel.
#include "scheduler.h"

#include <sys/mman.h>
#include <ucontext.h>

#include <bit>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <iterator>

// Weak, since each build has only one of the two sanitizers.
extern "C" {
[[gnu::weak]] void* __tsan_get_current_fiber();
[[gnu::weak]] void* __tsan_create_fiber(unsigned flags);
[[gnu::weak]] void __tsan_switch_to_fiber(void* fiber, unsigned flags);
[[gnu::weak]] void __tsan_acquire(void* address);
[[gnu::weak]] void __tsan_release(void* address);
[[gnu::weak]] void __asan_poison_memory_region(const volatile void* address, size_t size);
[[gnu::weak]] void __asan_unpoison_memory_region(const volatile void* address, size_t size);
}

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulation {

Settings settings;

namespace {

constexpr size_t kStackBytes = 128 << 10;
constexpr unsigned kSwitchWithoutOrdering = 1;

[[noreturn]] void fail(const char* fault) {
  fprintf(stderr, "emulation: %s (block %u, thread %u)\n", fault, blockIdx.x, threadIdx.x);
  _Exit(1);
}

void acquire(void* address) {
  if (__tsan_acquire) __tsan_acquire(address);
}
void release(void* address) {
  if (__tsan_release) __tsan_release(address);
}

struct Fibre {
  void* registers[5];
  void* sanitizer_state;
  bool started;
};

// Blocks take turns at the multiprocessors, and those on different ones are never ordered. So a
// race between blocks shows, unless their indices differ by a multiple of the count.
struct Multiprocessor {
  Fibre fibres[kMostThreads];
  alignas(16) uint64_t shared[2 * kMostSharedBytes / 8];  // the second half is a red zone
  // Addresses for ThreadSanitizer. Two take turns, so that an early thread orders no late one.
  uint64_t barrier_order[2], block_order[2], warp_order[kMostThreads / kLanes][2];
  unsigned blocks_run;
} multiprocessors[3];

// Threads that wait for each other.
struct Meeting {
  unsigned arrived, round, mask;
  int site;
};

constexpr int kLaneWords = 12;

struct Warp {
  Meeting meeting;
  uint64_t values[2][kLanes][kLaneWords];  // by the parity of the round
};

struct Block {
  Multiprocessor* multiprocessor;
  Meeting barrier;
  Warp warps[kMostThreads / kLanes];
  unsigned ready[kMostThreads], ready_count, finished;
} block;

struct Kernel {
  void (*body)(const void*);
  const void* context;
  uint64_t start_order;
  int64_t barriers;
} kernel;

struct Pending {
  Copy copies[64];
  size_t count;
} pending[kMostThreads];

Fibre host;

void thread_main();

// swapcontext makes a system call at each switch, so contexts serve only to start a fibre.
[[gnu::noinline, noreturn]] void resume(Fibre& fibre) {
  if (fibre.started) {
    if (__tsan_switch_to_fiber)
      __tsan_switch_to_fiber(fibre.sanitizer_state, kSwitchWithoutOrdering);
    __builtin_longjmp(fibre.registers, 1);
  }
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp =
      mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (context.uc_stack.ss_sp == MAP_FAILED) fail("no memory for a stack");
  context.uc_stack.ss_size = kStackBytes;
  makecontext(&context, thread_main, 0);
  fibre.started = true;
  if (__tsan_switch_to_fiber) __tsan_switch_to_fiber(fibre.sanitizer_state, kSwitchWithoutOrdering);
  setcontext(&context);
  fail("a fibre did not start");
}

// Leaves `current` for a random thread that is ready, or for the host once the block has ended.
[[gnu::noinline]] void leave(Fibre& current) {
  Fibre* next = &host;
  if (block.ready_count) {
    settings.seed = settings.seed * 6364136223846793005u + 1442695040888963407u;
    unsigned& chosen = block.ready[(settings.seed >> 32) * block.ready_count >> 32];
    threadIdx.x = chosen;
    chosen = block.ready[--block.ready_count];
    next = &block.multiprocessor->fibres[threadIdx.x];
  } else if (block.finished < blockDim.x) {
    fail("deadlock: a barrier or warp operation waits for a thread that never comes");
  }
  if (next != &current && !__builtin_setjmp(current.registers)) resume(*next);
}

void leave() { leave(block.multiprocessor->fibres[threadIdx.x]); }

void thread_main() {
  for (;;) {
    Multiprocessor& own = *block.multiprocessor;
    acquire(&kernel.start_order);
    acquire(&own.block_order[(own.blocks_run + 1) % 2]);  // its shared memory is reused
    kernel.body(kernel.context);
    if (pending[threadIdx.x].count) fail("a thread ends without waiting for its copies");
    release(&own.block_order[own.blocks_run % 2]);
    ++block.finished;
    leave();
  }
}

// True for the last of `count` threads to arrive.
bool arrive(Meeting& meeting, unsigned count, unsigned mask, int site) {
  if (meeting.arrived && meeting.site != site) fail("threads wait at different places");
  if (meeting.arrived && meeting.mask != mask) fail("lanes give different masks");
  meeting = {meeting.arrived + 1, meeting.round, mask, site};
  if (meeting.arrived < count) return false;
  meeting.arrived = 0;
  ++meeting.round;
  return true;
}

// Waits for the lanes in `mask`, and returns what each of them brought.
auto meet_warp(unsigned mask, int site, const uint64_t* words, int count) {
  const unsigned lane = threadIdx.x % kLanes, leader = threadIdx.x - lane;
  if (!(mask >> lane & 1)) fail("a lane is missing from its own mask");
  Warp& warp = block.warps[leader / kLanes];
  const auto values = warp.values[warp.meeting.round % 2];
  // Volatile, since the sanitizers would intercept a memcpy.
  for (int n = 0; n < count; ++n) static_cast<volatile uint64_t&>(values[lane][n]) = words[n];
  if (arrive(warp.meeting, std::popcount(mask), mask, site)) {
    for (unsigned other = 0; other < kLanes; ++other) {
      if (mask >> other & 1) block.ready[block.ready_count++] = leader + other;
    }
  }
  leave();
  return values;
}

void ready_all_threads() {
  for (unsigned thread = 0; thread < blockDim.x; ++thread)
    block.ready[block.ready_count++] = thread;
}

void run_block(Multiprocessor& multiprocessor, size_t shared_bytes) {
  if (__asan_poison_memory_region) {
    __asan_poison_memory_region(multiprocessor.shared, sizeof(multiprocessor.shared));
    __asan_unpoison_memory_region(multiprocessor.shared, shared_bytes);
  }
  // NaN as a real and -1 as an integer. Volatile, since the sanitizers would intercept a memset.
  volatile uint64_t* word = multiprocessor.shared;
  for (size_t i = 0; 8 * i < shared_bytes; ++i) word[i] = ~uint64_t(0);
  for (unsigned thread = 0; __tsan_create_fiber && thread < blockDim.x; ++thread) {
    void*& state = multiprocessor.fibres[thread].sanitizer_state;
    if (!state) state = __tsan_create_fiber(0);
  }
  block.multiprocessor = &multiprocessor;
  block.finished = 0;
  ready_all_threads();
  leave(host);
  ++multiprocessor.blocks_run;
}

}  // namespace

int64_t run_grid(unsigned blocks, unsigned threads, size_t shared_bytes, void (*body)(const void*),
                 const void* context) {
  host.started = true;
  if (__tsan_get_current_fiber) host.sanitizer_state = __tsan_get_current_fiber();
  kernel = {body, context, 0, 0};
  gridDim.x = blocks;
  blockDim.x = threads;
  release(&kernel.start_order);
  for (blockIdx.x = blocks > settings.most_blocks ? blocks - settings.last_blocks : 0;
       blockIdx.x < blocks; ++blockIdx.x) {
    run_block(multiprocessors[blockIdx.x % std::size(multiprocessors)], shared_bytes);
  }
  for (Multiprocessor& multiprocessor : multiprocessors) {
    for (uint64_t& order : multiprocessor.block_order) acquire(&order);
  }
  return kernel.barriers;
}

void* shared_memory() { return block.multiprocessor->shared; }

void synchronize_block(int site) {
  uint64_t* order = &block.multiprocessor->barrier_order[block.barrier.round % 2];
  release(order);
  if (arrive(block.barrier, blockDim.x, 0, site)) {
    ++kernel.barriers;
    ready_all_threads();
  }
  leave();
  acquire(order);
}

void synchronize_warp(int site) {
  const unsigned warp = threadIdx.x / kLanes;
  uint64_t* order = &block.multiprocessor->warp_order[warp][block.warps[warp].meeting.round % 2];
  release(order);
  meet_warp(~0u, site, nullptr, 0);
  acquire(order);
}

uint64_t shuffle(unsigned mask, uint64_t value, int source, int site) {
  if (source < 0 || source >= kLanes || !(mask >> source & 1)) {
    fail("a shuffle reads a lane outside its mask");
  }
  return meet_warp(mask, site, &value, 1)[source][0];
}

unsigned ballot(unsigned mask, bool vote, int site) {
  const uint64_t word = vote;
  const auto votes = meet_warp(mask, site, &word, 1);
  unsigned lanes = 0;
  for (int lane = 0; lane < kLanes; ++lane) lanes |= unsigned(votes[lane][0]) << lane;
  return lanes & mask;
}

void load_matrices(uint32_t* words, const uint64_t* own_row, bool transposed, int site) {
  const auto rows = meet_warp(~0u, site, own_row, 2);
  const int g = threadIdx.x % kLanes / 4, t = threadIdx.x % 4;
  for (int matrix = 0; matrix < 4; ++matrix) {
    words[matrix] = 0;
    for (int e = 0; e < 2; ++e) {
      const int row = transposed ? 2 * t + e : g, column = transposed ? g : 2 * t + e;
      words[matrix] |= uint32_t(uint16_t(rows[8 * matrix + row][column / 4] >> column % 4 * 16))
                       << 16 * e;
    }
  }
}

// NVIDIA leaves the rounding unspecified, so this takes a harsh one: exact products, each cut to
// the last place of the largest term, and a sum rounded toward zero.
void multiply(float* sums, const float* a, const float* b, int depth, int site) {
  uint64_t brought[kLaneWords];
  for (int n = 0; n < 6 * depth; ++n) {
    brought[n] = std::bit_cast<uint64_t>(double(n < 4 * depth ? a[n] : b[n - 4 * depth]));
  }
  const auto lanes = meet_warp(~0u, site, brought, 6 * depth);
  const auto keep_bits = [](double value, uint64_t mask) {
    return std::bit_cast<double>(std::bit_cast<uint64_t>(value) & mask);
  };
  const int lane = threadIdx.x % kLanes;
  for (int e = 0; e < 4; ++e) {
    const int row = lane / 4 + e / 2 * 8, column = lane % 4 * 2 + e % 2;
    double terms[17] = {sums[e]}, largest = std::abs(terms[0]), total = terms[0];
    for (int k = 0; k < 8; ++k) {
      for (int half = 0; half < depth; ++half) {
        const uint64_t left = lanes[row % 8 * 4 + k % 4][(row / 8 + k / 4 * 2) * depth + half];
        const uint64_t right = lanes[column * 4 + k % 4][(4 + k / 4) * depth + half];
        const double term = std::bit_cast<double>(left) * std::bit_cast<double>(right);
        terms[1 + k * depth + half] = term;
        largest = std::abs(term) > largest ? std::abs(term) : largest;
        total += term;
      }
    }
    if (std::isfinite(total) && largest > 0) {
      const double place = keep_bits(largest, ~uint64_t(0) << 52) * 0x1p-23, places = 1 / place;
      int64_t count = 0;
      for (const double term : terms) count += int64_t(term * places);
      total = keep_bits(count * place, ~uint64_t(0) << 29);
    }
    sums[e] = float(total);
  }
}

void start_copy(Copy copy) {
  Pending& own = pending[threadIdx.x];
  if (own.count == std::size(own.copies)) fail("too many copies are under way");
  own.copies[own.count++] = copy;
}

Copy take_copy() {
  Pending& own = pending[threadIdx.x];
  return own.count ? own.copies[--own.count] : Copy{};
}

}  // namespace emulation
