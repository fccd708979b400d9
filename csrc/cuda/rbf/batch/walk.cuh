// The kernels for any metric, reduction and size. As in KeOps, a thread keeps one point of one
// side, its own, and walks through a part of the other side. It shares nothing with other threads,
// so there are no barriers. Its sums, of which there may be any number, stay in memory.
#pragma once

#include "cuda/kernels.h"
#include "cuda/rbf/batch/lines.cuh"

namespace shallow_ext::cuda {
namespace {

#define SHALLOW_RUN(index) SHALLOW_UNROLLED(index, kRun<T>)

constexpr int kWalkThreads = 128;

// A number for each pair of the own point and a run of the others.
template <class T>
struct Run {
  T of[kRun<T>];

  __device__ __forceinline__ T& operator[](int k) { return of[k]; }
  __device__ __forceinline__ T operator[](int k) const { return of[k]; }

  __device__ __forceinline__ T dot(const Run& other) const {
    T sums[2] = {};
    SHALLOW_RUN(k) sums[k % 2] += of[k] * other[k];
    return sums[0] + sums[1];
  }
};

// Kahan's sum, since a walk may be very long.
template <class T>
struct alignas(2 * sizeof(T)) LongSum {
  T sum, excess;

  __device__ __forceinline__ LongSum plus(T term, T shrink = 1) const {
    const T before = sum * shrink, corrected = term - excess * shrink,
            after = Math<T>::add(before, corrected);
    const T added = Math<T>::add(Math<T>::add(after, -before), -corrected);
    return {after, fabs(after) <= kLargest<T> ? added : 0};  // so that infinity stays infinity
  }
};

// A thread for each part of each own point, with `lines` sums each.
template <class T, Own side>
struct Walk : BatchLines<T> {
  int64_t points, lines, part_length, parts;  // `points` counts over all items
  LongSum<T>* sums;

  // `memory` must outlive the launches.
  Walk(const Device& device, const BatchLines<T>& given, int64_t lines, Scratch<LongSum<T>>& memory)
      : BatchLines<T>(given), points(given.batch.items * own().points), lines(lines) {
    constexpr int64_t kThreadsToFill = 1024, kMostBytes = 2 << 20, kMostParts = 1024;
    const int64_t threads = device.multiprocessors *
                            least(kThreadsToFill, kMostBytes / ((lines + 1) * sizeof(LongSum<T>)));
    part_length =
        round_up(ceil_div(others().points, clamped(threads / points, 1, kMostParts)), kRun<T>);
    parts = ceil_div(others().points, part_length);
    memory = device.scratch<LongSum<T>>(lines * threads_in_all());
    sums = memory.get();
  }

  SHALLOW_INLINE const Lines<T>& own() const {
    return side == Own::rows ? this->rows : this->centers;
  }
  SHALLOW_INLINE const Lines<T>& others() const {
    return side == Own::rows ? this->centers : this->rows;
  }
  SHALLOW_INLINE int64_t threads_in_all() const { return parts * points; }
  Grid grid() const { return {ceil_div(threads_in_all(), kWalkThreads), kWalkThreads}; }

  __device__ __forceinline__ LongSum<T>& sum(int64_t line, int64_t thread) const {
    return sums[line * threads_in_all() + thread];
  }
};

__device__ __forceinline__ int64_t thread_in_grid() {
  return int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
}

// One thread's pairs, a run at a time. All passes must find the same bits, so the distances state
// each of their roundings.
template <class T, Own side>
class Walker {
 public:
  const int64_t thread, item, point;
  int64_t first;  // of the run

  __device__ __forceinline__ explicit Walker(const Walk<T, side>& walk)
      : thread(thread_in_grid()),
        item(thread % walk.points / walk.own().points),
        point(thread % walk.points % walk.own().points),
        walk_(walk),
        pairs_(walk.batch.pairs),
        own_(walk.own().at(item, point)) {
    for (int64_t line = 0; line < walk.lines; ++line) walk.sum(line, thread) = {};
  }

  template <class Body>
  __device__ __forceinline__ void for_runs(const Body& body) {
    const Range part = piece_of(walk_.others().points, walk_.part_length, thread / walk_.points);
#pragma unroll 1
    for (first = part.begin; first < part.end(); first += kRun<T>) {
      others_ = walk_.others().at(item, first);
      body(int(least(part.end() - first, kRun<T>)));
    }
  }

  __device__ __forceinline__ void add(int64_t line, T term, T shrink = 1) const {
    walk_.sum(line, thread) = walk_.sum(line, thread).plus(term, shrink);
  }

  __device__ __forceinline__ Run<T> of_rows(int64_t line) const { return read<Own::rows>(line); }
  __device__ __forceinline__ Run<T> of_centers(int64_t line) const {
    return read<Own::centers>(line);
  }

  __device__ __forceinline__ Run<T> differences(int64_t f) const {
    Run<T> x = of_rows(f), centers = of_centers(f);
    SHALLOW_RUN(k) x[k] -= centers[k];
    return x;
  }

  // Calls body(g, place in A) for the entries of row f of A.
  template <class Body>
  __device__ __forceinline__ void for_entries(int64_t f, const Body& body) const {
    const bool diagonal = pairs_.metric == Metric::diagonal;
#pragma unroll 1
    for (int64_t g = f + 1 - (diagonal ? Diagonal::terms(f) : Triangular::terms(f)); g <= f; ++g) {
      body(g, diagonal ? Diagonal::place(f, g, pairs_.features)
                       : Triangular::place(f, g, pairs_.features));
    }
  }
  __device__ __forceinline__ Run<T> entries(int64_t place) const {
    return of_centers(walk_.extras() + kMatrix + place);
  }

  // Coordinate f of A (x - c).
  __device__ __forceinline__ Run<T> whitened(int64_t f) const {
    Run<T> z{};
    for_entries(f, [&](int64_t g, int64_t place) {
      const Run<T> a = entries(place), d = differences(g);
      SHALLOW_RUN(k) z[k] = fma(a[k], d[k], z[k]);
    });
    return z;
  }

  __device__ __forceinline__ Run<T> distances() const {
    Run<T> totals{};
#pragma unroll 1
    for (int64_t start = 0; start < pairs_.features; start += kSummedRun) {
      Run<T> sums{};
      const auto add_features = [&](const auto& coordinate) {
#pragma unroll 1
        for (int64_t f = start; f < least(start + kSummedRun, pairs_.features); ++f) {
          const Run<T> z = coordinate(f);
          SHALLOW_RUN(k) sums[k] = fma(z[k], z[k], sums[k]);
        }
      };
      pairs_.metric == Metric::isotropic ? add_features([&](int64_t f) { return differences(f); })
                                         : add_features([&](int64_t f) { return whitened(f); });
      SHALLOW_RUN(k) totals[k] += sums[k];
    }
    return totals;
  }

  // Calls take(k, φ or l with its derivatives) for each pair.
  template <class Take>
  __device__ __forceinline__ void for_terms(T scale, const Take& take) const {
    const Run<T> d2 = distances();
    with_radial(pairs_.radial, [&](auto radial) {
      using Function = decltype(radial);
      const auto extra = [&](int line) { return of_centers(walk_.extras() + line); };
      const Run<T> size = extra(kSize), uncapped = extra(kUncapped), inv_sigma = extra(kInvSigma);
      const auto width = [&](int k) { return Width<T>{size[k], uncapped[k], inv_sigma[k], scale}; };
      if (kDecays<Function> && walk_.batch.normalizes()) {
        const Run<T> log_weights = extra(kLogWeight);
        SHALLOW_RUN(k) take(k, Softmax::term<Function, Math<T>>(d2[k], width(k), log_weights[k]));
      } else {
        SHALLOW_RUN(k) take(k, Sum::term<Function, Math<T>>(d2[k], width(k)));
      }
    });
  }

  // From l to p, once the rows' maxima and sums are known.
  __device__ __forceinline__ void normalize(Run<T>& values) const {
    const Run<T> maxima = of_rows(walk_.extras() + kMaximum),
                 inverses = of_rows(walk_.extras() + kInverseSum);
    SHALLOW_RUN(k) values[k] = Softmax::share<Math<T>>(values[k], maxima[k]) * inverses[k];
  }

 private:
  template <Own whose>
  __device__ __forceinline__ Run<T> read(int64_t line) const {
    Run<T> run;
    if constexpr (whose == side) {
      const T own = own_[line * walk_.own().pitch()];
      SHALLOW_RUN(k) run[k] = own;
    } else {
      const auto* quads = reinterpret_cast<const Quad<T>*>(others_ + line * walk_.others().pitch());
      SHALLOW_UNROLLED(q, kRun<T> / 4) {
        const Quad<T> quad = quads[q];
        SHALLOW_FOUR(j) run[4 * q + j] = quad[j];
      }
    }
    return run;
  }

  const Walk<T, side>& walk_;
  const Pairs<T>& pairs_;
  const T *const own_, *others_;
};

}  // namespace
}  // namespace shallow_ext::cuda
