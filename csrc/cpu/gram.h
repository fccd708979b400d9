// The Gram matrix of a ridge fit. torch has no symmetric product, and on AMD processors its general
// one runs at half this speed. This takes a quarter off a closed-form fit.
#pragma once

#include "cpu/simd/multiply.h"

namespace shallow_ext::cpu {
namespace {

// gram += featuresᵀ features, on and above the diagonal. Some entries below it change too.
template <class T>
void add_gram(const T* features, int64_t rows, int64_t columns, T* gram) {
  constexpr int64_t kStrip = kTileVectors * kLanes<T>, kBlock = 192;
  const Rows<const T> given{features, columns};
  const int64_t blocks = ceil_div(columns, kBlock);
  const auto block = [&](int64_t n) {
    return Range{n * kBlock, std::min(kBlock, columns - n * kBlock)};
  };
  const int64_t threads = threads_for(0.25 * rows * columns * columns / kLanes<T>);
  run_workers(threads, blocks * blocks, [&](TaskQueue& queue) {
    const Scratch<T> left(kSummedRun, kBlock), right(kSummedRun, kStrip);
    for (int64_t task; queue.take(task);) {
      const Range down = block(task / blocks), across = block(task % blocks);
      if (down.begin > across.begin) continue;
      for_ranges({0, rows}, kSummedRun, [&](Range run) {
        copy_padded<T>(given.at(run.begin, down.begin), run.count, down.count, left);
        for_ranges(across, kStrip, [&](Range strip) {
          copy_padded<T>(given.at(run.begin, strip.begin), run.count, strip.count, right);
          const Rows<T> sums = Rows<T>{gram, columns}.at(down.begin, strip.begin);
          const int64_t height = std::min(down.end(), strip.end()) - down.begin;
          multiply<Term::product, T>(by_columns<T>(left), right, sums, height, strip.count,
                                     run.count, sums);
        });
      });
    }
  });
}

}  // namespace
}  // namespace shallow_ext::cpu
