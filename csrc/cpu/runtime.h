// What the CPU kernels need besides arithmetic: threads, scratch memory and the floating-point
// mode.
#pragma once

#include <algorithm>
#include <atomic>
#include <exception>
#include <new>
#include <utility>

#include "common/portable.h"
#include "cpu/interrupts.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace shallow_ext::cpu {

// torch's thread pool, defined in backend.cpp.
int64_t available_threads();
void run_on_threads(int64_t threads, void (*work)(const void*, int64_t thread),
                    const void* context);

// Asks for huge pages under a large fresh array, whose page faults would cost more than filling it.
void prefer_huge_pages(void* data, int64_t bytes);

// Memory on a cache-line boundary, defined in scratch.cpp. The thread that takes it gives it back.
void* take_scratch(int64_t bytes);
void give_back_scratch(void* memory, int64_t bytes);

// For one large array in a call. Its thread keeps it for the next call, up to 32 MB, since the C
// library may return such memory to the system, and the page faults take longer than a short chain.
class LargeScratch {
 public:
  explicit LargeScratch(int64_t bytes);
  ~LargeScratch();
  LargeScratch(const LargeScratch&) = delete;
  void* data() const { return data_; }

 private:
  void* data_;
  int64_t bytes_;
};

// While threads share out whole jobs, this keeps each job on the thread that took it.
struct OneThread {
  static inline thread_local bool in_force = false;
  const bool before = std::exchange(in_force, true);
  ~OneThread() { in_force = before; }
};

// How many threads a job deserves. `cycles` is a rough cost on one.
inline int64_t threads_for(double cycles) {
  constexpr double kCyclesWorthAThread = 20000;
  if (cycles < 2 * kCyclesWorthAThread || OneThread::in_force) return 1;
  return int64_t(std::min<double>(available_threads(), cycles / kCyclesWorthAThread));
}

// Results below the normal range take some processors a hundred times longer, and narrow radial
// functions produce them in bulk. They become 0 while this lives; the caller's mode is put back.
class FlushToZero {
 public:
  FlushToZero() : saved_(read()) { write(saved_ | kFlush); }
  ~FlushToZero() { write(saved_); }
  FlushToZero(const FlushToZero&) = delete;

 private:
#if defined(__x86_64__)
  static constexpr uint64_t kFlush = 1 << 15;
  static uint64_t read() { return _mm_getcsr(); }
  static void write(uint64_t mode) { _mm_setcsr(unsigned(mode)); }
#elif defined(__aarch64__)
  static constexpr uint64_t kFlush = 1 << 24;
  static uint64_t read() {
    uint64_t mode;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void write(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#else
  static constexpr uint64_t kFlush = 0;
  static uint64_t read() { return 0; }
  static void write(uint64_t) {}
#endif
  uint64_t saved_;
};

// One thread's view of the numbers 0 .. count - 1, which are handed out once each. Its first is
// always its own number, so that it finds its data in its cache from call to call.
class TaskQueue {
 public:
  TaskQueue(int64_t thread, std::atomic<int64_t>& next, int64_t count)
      : first_(thread), next_(next), count_(count) {}
  bool take(int64_t& task) {
    stop_if_interrupted();
    task = first_ >= 0 ? std::exchange(first_, -1) : next_.fetch_add(1, std::memory_order_relaxed);
    return task < count_;
  }

 private:
  int64_t first_;
  std::atomic<int64_t>& next_;
  const int64_t count_;
};

// Runs worker(queue) on each thread. A worker sets up its scratch once, then takes tasks until none
// is left, so a result must depend on its task and never on the thread that took it.
template <class Worker>
void run_workers(int64_t threads, int64_t tasks, const Worker& worker) {
  threads = std::max<int64_t>(std::min(threads, tasks), 1);
  alignas(64) std::atomic<int64_t> next{threads};
  alignas(64) std::atomic<bool> failed{false};
  std::exception_ptr failure;
  const auto work = [&](int64_t thread) {
    const FlushToZero mode;
    TaskQueue queue(thread, next, tasks);
    try {
      worker(queue);
    } catch (const std::exception&) {  // torch's pool would lose the cause
      if (!failed.exchange(true)) failure = std::current_exception();
    }
  };
  if (threads == 1) {
    work(0);
  } else {
    const auto call = [](const void* context, int64_t thread) {
      (*static_cast<decltype(&work)>(context))(thread);
    };
    run_on_threads(threads, call, &work);
  }
  if (failure) std::rethrow_exception(failure);
}

// Runs body(begin, end) over 0 .. count in pieces of `piece`.
template <class Body>
void for_pieces(int64_t threads, int64_t count, int64_t piece, const Body& body) {
  run_workers(threads, ceil_div(count, piece), [&](TaskQueue& queue) {
    for (int64_t task; queue.take(task);) body(task * piece, std::min(count, (task + 1) * piece));
  });
}

// An uninitialised array on a cache-line boundary. It converts to a pointer.
template <class T>
class Buffer {
 public:
  explicit Buffer(int64_t count)
      : bytes_(count * sizeof(T)), data_(count ? static_cast<T*>(take_scratch(bytes_)) : nullptr) {}
  Buffer(Buffer&& other) noexcept
      : bytes_(other.bytes_), data_(std::exchange(other.data_, nullptr)) {}
  ~Buffer() {
    if (data_) give_back_scratch(data_, bytes_);
  }
  operator T*() const { return data_; }

 private:
  int64_t bytes_;
  T* data_;
};

}  // namespace shallow_ext::cpu
