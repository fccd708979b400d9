// The kernels for any metric, reduction and size. As in KeOps, a thread keeps one point of one
// side, its own, and walks through a part of the other side. It shares nothing with other threads,
// so there are no barriers. Its sums, of which there may be any number, stay in memory.
#pragma once

#include "common/rbf/nearby/tree.h"
#include "cuda/rbf/batch/lines.cuh"

namespace shallow_ext::cuda {
namespace {

#define SHALLOW_RUN(index) SHALLOW_UNROLLED(index, kRun<T>)

constexpr int kWalkThreads = 128;

// A number for each pair of the own point and a run of the others.
template <class T, int kLength = kRun<T>>
struct Run {
  T of[kLength];

  __device__ __forceinline__ T& operator[](int k) { return of[k]; }
  __device__ __forceinline__ T operator[](int k) const { return of[k]; }

  __device__ __forceinline__ T dot(const Run& other) const {
    T sums[2] = {};
    SHALLOW_UNROLLED(k, kLength) sums[k % 2] += of[k] * other[k];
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
  BoundsTree<T> tree;  // of the others, if far pairs may be skipped

  // `memory` must outlive the launches.
  Walk(const Device& device, const BatchLines<T>& given, int64_t lines, Scratch<LongSum<T>>& memory)
      : BatchLines<T>(given), points(given.batch.items * own().points), lines(lines) {
    constexpr int64_t kThreadsToFill = 1024, kMostBytes = 2 << 20;
    // One thread adds up a point's parts, which should take no longer than walking one.
    const int64_t most = clamped(int64_t(std::sqrt(double(others().points))), 32, 1024);
    const int64_t threads = device.multiprocessors *
                            least(kThreadsToFill, kMostBytes / ((lines + 1) * sizeof(LongSum<T>)));
    // Where the others skip, a broad centre must not walk all the rows alone.
    const int64_t fewest = given.nearby.pays ? clamped(others().points / points, 1, 32) : 1;
    part_length = round_up(ceil_div(others().points, clamped(threads / points, fewest, most)),
                           given.nearby.pays ? kLeafPoints : kRun<T>);
    tree = BoundsTree<T>(ceil_div(others().points, kLeafPoints));
    tree.nodes = nodes_of(side == Own::rows ? Own::centers : Own::rows);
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
  SHALLOW_INLINE Bounds<T>* nodes_of(Own whose) const {
    return static_cast<Bounds<T>*>(whose == Own::rows ? this->nearby.row_nodes
                                                      : this->nearby.center_nodes);
  }
  __device__ __forceinline__ bool has_work() const {
    return thread_in_grid() < threads_in_all() && !this->nearby.is_idle();
  }
  Grid grid() const { return {ceil_div(threads_in_all(), kWalkThreads), kWalkThreads}; }

  __device__ __forceinline__ LongSum<T>& sum(int64_t line, int64_t thread) const {
    return sums[line * threads_in_all() + thread];
  }
};

// One thread's pairs, a run at a time. All passes must find the same bits, so the distances state
// each of their roundings.
template <class T, Own side, int kLength = kRun<T>>
class Walker {
 public:
  using Numbers = Run<T, kLength>;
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

  template <bool may_skip = true, class Body>
  __device__ __forceinline__ void for_runs(const Body& body) {
    const Range part = piece_of(walk_.others().points, walk_.part_length, thread / walk_.points);
    const bool skips = may_skip && walk_.nearby.skips();
#pragma unroll 1
    for (first = part.begin; first < part.end(); first += kLength) {
      if (skips && first % kLeafPoints == 0 && !reaches_near_leaf(part.end())) break;
      others_ = walk_.others().at(item, first);
      body(int(least(part.end() - first, kLength)));
    }
  }

  __device__ __forceinline__ void add(int64_t line, T term, T shrink = 1) const {
    walk_.sum(line, thread) = walk_.sum(line, thread).plus(term, shrink);
  }

  __device__ __forceinline__ Numbers of_rows(int64_t line) const { return read<Own::rows>(line); }
  __device__ __forceinline__ Numbers of_centers(int64_t line) const {
    return read<Own::centers>(line);
  }

  __device__ __forceinline__ Numbers differences(int64_t f) const {
    Numbers x = of_rows(f), centers = of_centers(f);
    SHALLOW_UNROLLED(k, kLength) x[k] -= centers[k];
    return x;
  }

  // The gradient in each pair's activation.
  __device__ __forceinline__ Numbers through_output_layer() const {
    Numbers incoming{};
#pragma unroll 1
    for (int64_t line = pairs_.features; line < walk_.extras(); ++line) {
      const Numbers grads = of_rows(line), weights = of_centers(line);
      SHALLOW_UNROLLED(k, kLength) incoming[k] += grads[k] * weights[k];
    }
    return incoming;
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
  __device__ __forceinline__ Numbers entries(int64_t place) const {
    return of_centers(walk_.extras() + kMatrix + place);
  }

  // Coordinate f of A (x - c).
  __device__ __forceinline__ Numbers whitened(int64_t f) const {
    Numbers z{};
    for_entries(f, [&](int64_t g, int64_t place) {
      const Numbers a = entries(place), d = differences(g);
      SHALLOW_UNROLLED(k, kLength) z[k] = fma(a[k], d[k], z[k]);
    });
    return z;
  }

  __device__ __forceinline__ Numbers distances() const {
    Numbers totals{};
#pragma unroll 1
    for (int64_t start = 0; start < pairs_.features; start += kSummedRun) {
      Numbers sums{};
      const auto add_features = [&](const auto& coordinate) {
#pragma unroll 1
        for (int64_t f = start; f < least(start + kSummedRun, pairs_.features); ++f) {
          const Numbers z = coordinate(f);
          SHALLOW_UNROLLED(k, kLength) sums[k] = fma(z[k], z[k], sums[k]);
        }
      };
      pairs_.metric == Metric::isotropic ? add_features([&](int64_t f) { return differences(f); })
                                         : add_features([&](int64_t f) { return whitened(f); });
      SHALLOW_UNROLLED(k, kLength) totals[k] += sums[k];
    }
    return totals;
  }

  // Calls take(k, φ or l with its derivatives) for each pair.
  template <class Take>
  __device__ __forceinline__ void for_terms(T scale, const Take& take) const {
    const Numbers d2 = distances();
    with_radial(pairs_.radial, [&](auto radial) {
      using Function = decltype(radial);
      const auto extra = [&](int line) { return of_centers(walk_.extras() + line); };
      const Numbers size = extra(kSize), uncapped = extra(kUncapped), inv_sigma = extra(kInvSigma);
      const auto width = [&](int k) { return Width<T>{size[k], uncapped[k], inv_sigma[k], scale}; };
      if (kDecays<Function> && walk_.batch.normalizes()) {
        const Numbers log_weights = extra(kLogWeight);
        SHALLOW_UNROLLED(k, kLength)
        take(k, Softmax::term<Function, Math<T>>(d2[k], width(k), log_weights[k]));
      } else {
        SHALLOW_UNROLLED(k, kLength) take(k, Sum::term<Function, Math<T>>(d2[k], width(k)));
      }
    });
  }

  // From l to p, once the rows' maxima and sums are known.
  __device__ __forceinline__ void normalize(Numbers& values) const {
    const Numbers maxima = of_rows(walk_.extras() + kMaximum),
                  inverses = of_rows(walk_.extras() + kInverseSum);
    SHALLOW_UNROLLED(k, kLength)
    values[k] = Softmax::share<Math<T>>(values[k], maxima[k]) * inverses[k];
  }

 private:
  // Moves `first` past the far leaves. It asks for the own point's whole leaf, so that a warp's
  // threads keep together.
  __device__ __forceinline__ bool reaches_near_leaf(int64_t end) {
    const Bounds<T>& own = walk_.nodes_of(side)[point / kLeafPoints];
    const auto matters = [&](const Bounds<T>& other) {
      return may_matter(pairs_.radial, side == Own::rows ? own : other,
                        side == Own::rows ? other : own);
    };
    first = kLeafPoints * walk_.tree.next(first / kLeafPoints, ceil_div(end, kLeafPoints), matters);
    return first < end;
  }

  template <Own whose>
  __device__ __forceinline__ Numbers read(int64_t line) const {
    Numbers run;
    if constexpr (whose == side) {
      const T own = own_[line * walk_.own().pitch()];
      SHALLOW_UNROLLED(k, kLength) run[k] = own;
    } else {
      const auto* quads = reinterpret_cast<const Quad<T>*>(others_ + line * walk_.others().pitch());
      SHALLOW_UNROLLED(q, kLength / 4) {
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
