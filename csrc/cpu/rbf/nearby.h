// Skips far pairs. The rows are ordered in space and cut into blocks. Each block is gathered, with
// the centres that can matter to it, into a small job of the same kind, which the kernels for all
// pairs then do.
#pragma once

#include "common/rbf/nearby/tree.h"
#include "cpu/rbf/order.h"

namespace shallow_ext::cpu {
namespace {

// Larger blocks keep more centres, and smaller ones gather them more often.
template <class T>
int64_t block_rows(const Pairs<T>& pairs) {
  return pairs.rows >= 4 * pairs.num_centers ? 192 : 96;
}

template <class T>
bool skipping_pays(const Scene<T>& scene) {
  const Pairs<T>& pairs = scene.batch.pairs;
  if (pairs.skipping == Skipping::always) return true;
  Bounds<T> centers[kSampled];
  for (int n = 0; n < kSampled; ++n) {
    centers[n] = scene.bounds(Side::centers, sampled_point(n, pairs.num_centers));
  }
  int neighbours = 0;
  for (int n = 0; n < kSampled; ++n) neighbours += sampled_neighbours(scene, n, centers);
  // In pairs, for each point. Part of the sort runs on one thread.
  const double ordering = 150 + 15 * threads_for(double(pairs.rows) * pairs.num_centers);
  return 1.2 * kept_share(pairs, neighbours, block_rows(pairs), 1) + ordering / pairs.rows +
             ordering / pairs.num_centers <
         1;
}

template <class T>
class NearBlocks {
 public:
  // Does all the pairs of that many rows and centres, whose arrays are given.
  using AllPairs = std::function<void(const PointArrays<T>&, int64_t rows, int64_t centers)>;

  explicit NearBlocks(const Scene<T>& scene)
      : scene_(scene),
        pairs_(scene.batch.pairs),
        height_(block_rows(pairs_)),
        rows_(scene, Side::rows, 16),
        centers_(scene, Side::centers, 4),
        tree_(pairs_.num_centers),
        nodes_(tree_.size()) {
    tree_.nodes = nodes_;
    for_pieces(threads_for(50.0 * tree_.count(0)), tree_.count(0), 256,
               [&](int64_t begin, int64_t end) {
                 for (int64_t leaf = begin; leaf < end; ++leaf) {
                   tree_.at(0, leaf) = scene.bounds(Side::centers, centers_[leaf]);
                 }
               });
    for (int level = 1; level < tree_.levels; ++level) {
      for (int64_t index = 0; index < tree_.count(level); ++index) tree_.build(level, index);
    }
  }

  // Each part takes every so-many-th block, which evens out their work, and has its own sums for
  // the centres, which fixes the order of those.
  void run(const AllPairs& all_pairs) const {
    const int64_t blocks = ceil_div(pairs_.rows, height_), count = pairs_.num_centers;
    const int64_t threads = std::min(threads_for(30000.0 * blocks), blocks);
    const int64_t lines = width_of(Side::centers, [](Role role) { return role == Role::output; });
    const int64_t parts =
        lines ? std::min(threads, std::max<int64_t>(kMostSums / (lines * count), 2)) : blocks;
    const Buffer<double> sums(parts * lines * count);
    run_workers(threads, parts, [&](TaskQueue& queue) {
      const OneThread alone;
      const auto any = [](Role) { return true; };
      const Buffer<T> memory(height_ * width_of(Side::rows, any) +
                             count * width_of(Side::centers, any));
      const Buffer<int64_t> near(count), block_list(height_);
      for (int64_t part; queue.take(part);) {
        double* const own_sums = sums + part * lines * count;
        std::fill_n(own_sums, lines * count, 0);
        for (int64_t block = part; block < blocks; block += parts) {
          const Range rows{block * height_, std::min(height_, pairs_.rows - block * height_)};
          for (int64_t n = 0; n < rows.count; ++n) block_list[n] = rows_[rows.begin + n];
          const Chosen chosen{{block_list, rows.count},
                              {near, find_centers({block_list, rows.count}, near)}};
          const PointArrays<T> arrays = gathered(chosen, memory);
          all_pairs(arrays, chosen.rows.count, chosen.centers.count);
          scatter(chosen, arrays, own_sums);
        }
      }
    });
    if (lines) write_sums(sums, parts, lines);
  }

 private:
  static constexpr int64_t kMostSums = 1 << 24;  // of all parts, beyond which threads go idle

  struct Points {
    const int64_t* list;
    int64_t count;
  };
  struct Chosen {
    Points rows, centers;
    Points on(Side side) const { return side == Side::rows ? rows : centers; }
  };

  template <class Test>
  int64_t width_of(Side side, const Test& has_role) const {
    int64_t width = 0;
    for (const PointArray<T>& array : scene_.arrays) {
      width += array.side == side && has_role(array.role) ? array.width : 0;
    }
    return width;
  }

  // Gives their number. That is never 0, since a job needs a centre, and a far one does no harm.
  int64_t find_centers(Points rows, int64_t* list) const {
    Bounds<T> block =
        scene_.bounds(Side::rows, rows.count, [&](int64_t n) { return rows.list[n]; });
    if (scene_.seeks_maxima()) block = tree_.with_maxima(pairs_.radial, block);
    const auto matters = [&](const Bounds<T>& centers) {
      return may_matter(pairs_.radial, block, centers);
    };
    const int64_t leaves = tree_.count(0);
    int64_t count = 0;
    list[0] = 0;
    for (int64_t leaf = 0; (leaf = tree_.next(leaf, leaves, matters)) < leaves; ++leaf) {
      list[count++] = centers_[leaf];
    }
    return std::max<int64_t>(count, 1);
  }

  // Calls body(number in the small job's array, number in the whole job's), column by column.
  template <class Small, class Whole, class Body>
  static SHALLOW_INLINE void for_numbers(Points points, const PointArray<Small>& small,
                                         const PointArray<Whole>& whole, int64_t all,
                                         const Body& body) {
    const int64_t step = small.transposed ? 1 : small.width,
                  whole_step = whole.transposed ? 1 : whole.width;
    for (int64_t column = 0; column < small.width; ++column) {
      Small* const first = &small.at(0, column, points.count);
      Whole* const whole_first = &whole.at(0, column, all);
      for (int64_t n = 0; n < points.count; ++n) {
        body(first[n * step], whole_first[points.list[n] * whole_step]);
      }
    }
  }

  PointArrays<T> gathered(const Chosen& chosen, T* memory) const {
    PointArrays<T> arrays = scene_.arrays;
    for (int n = 0; n < arrays.count; ++n) {
      PointArray<T>& array = arrays.of[n];
      const Points points = chosen.on(array.side);
      array.data = std::exchange(memory, memory + points.count * array.width);
      if (array.role == Role::output) continue;
      for_numbers(points, array, scene_.arrays.of[n], scene_.count(array.side),
                  [](T& small, T whole) { small = whole; });
    }
    return arrays;
  }

  // `sums` has the centres' outputs one after another, each laid out as in the job.
  void scatter(const Chosen& chosen, const PointArrays<T>& arrays, double* sums) const {
    for (int n = 0; n < arrays.count; ++n) {
      const PointArray<T>& array = arrays.of[n];
      if (array.role != Role::output) continue;
      if (array.side == Side::rows) {
        for_numbers(chosen.rows, array, scene_.arrays.of[n], pairs_.rows,
                    [](T small, T& whole) { whole = small; });
        continue;
      }
      const PointArray<double> totals{sums, array.width, array.side, array.role, array.transposed};
      for_numbers(chosen.centers, array, totals, pairs_.num_centers,
                  [](T small, double& whole) { whole += small; });
      sums += array.width * pairs_.num_centers;
    }
  }

  void write_sums(const double* sums, int64_t parts, int64_t lines) const {
    for (const PointArray<T>& array : scene_.arrays) {
      if (array.side != Side::centers || array.role != Role::output) continue;
      const int64_t size = array.width * pairs_.num_centers;
      for_pieces(threads_for(size * parts), size, 4096, [&](int64_t begin, int64_t end) {
        for (int64_t n = begin; n < end; ++n) {
          double total = 0;
          for (int64_t part = 0; part < parts; ++part) {
            total += sums[part * lines * pairs_.num_centers + n];
          }
          array.data[n] = T(total);
        }
      });
      sums += size;
    }
  }

  const Scene<T>& scene_;
  const Pairs<T>& pairs_;
  const int64_t height_;
  const Order<T> rows_, centers_;
  BoundsTree<T> tree_;  // with a leaf for each centre
  const Buffer<Bounds<T>> nodes_;
};

// For a job of one item.
template <template <class> class Job, class T>
void skip_far_pairs(const Job<T>& job, void (*all_pairs)(const Job<T>&)) {
  if (!may_skip(job.batch, repays_sampling(job.batch.pairs))) return all_pairs(job);
  const Scene<T> scene(job);
  if (!skipping_pays(scene)) return all_pairs(job);
  NearBlocks<T>(scene).run([&](const PointArrays<T>& arrays, int64_t rows, int64_t centers) {
    Job<T> small = arrays.given_to(job);
    small.batch.pairs.rows = rows, small.batch.pairs.num_centers = centers;
    all_pairs(small);
  });
}

}  // namespace
}  // namespace shallow_ext::cpu
