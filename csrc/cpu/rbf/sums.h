// Where the parts of a job leave their results.
#pragma once

#include "cpu/rbf/plan.h"
#include "cpu/simd/stored.h"

namespace shallow_ext::cpu {
namespace {

// An output that several parts add to. Each gets a copy of its own, the first the output itself.
template <class T>
class PartialSums {
 public:
  PartialSums(T* out, int64_t rows, int64_t columns, int64_t parts)
      : out_(out),
        columns_(columns),
        size_(rows * columns),
        others_(out ? parts - 1 : 0),
        copies_(others_ * size_) {
    if (out) prefer_huge_pages(out, size_ * sizeof(T));
  }

  Rows<T> operator[](int64_t part) const {
    return {part == 0 || !out_ ? out_ : copies_ + (part - 1) * size_, columns_};
  }

  void combine() const {
    if (others_ == 0) return;
    constexpr int64_t kPiece = 2048;
    for_pieces(threads_for(size_ * others_), size_, kPiece, [&](int64_t begin, int64_t end) {
      double totals[kPiece];
      for (int64_t i = begin; i < end; ++i) totals[i - begin] = out_[i];
      for (int64_t other = 0; other < others_; ++other) {
        const T* copy = copies_ + other * size_;
        for (int64_t i = begin; i < end; ++i) totals[i - begin] += copy[i];
      }
      for (int64_t i = begin; i < end; ++i) out_[i] = T(totals[i - begin]);
    });
  }

 private:
  T* out_;
  int64_t columns_, size_, others_;
  Buffer<T> copies_;
};

// A result that is written a block at a time. A 16-bit one is summed in float and narrowed at the
// end, unless it is `streamed`: each block is then complete when written, and is narrowed in cache.
template <class T>
class BlockSums {
 public:
  BlockSums(T* out, HalfArray halves, int64_t rows, int64_t features, int64_t parts,
            bool blocks_are_complete)
      : halves_(halves),
        features_(features),
        size_(rows * features),
        streamed_(halves.data && parts == 1 && blocks_are_complete),
        widened_(halves.data && !streamed_ ? size_ : 0),
        sums_(halves.data ? widened_ : out, rows, features, parts) {
    if (halves.data) prefer_huge_pages(halves.data, size_ * sizeof(uint16_t));
  }

  void combine() const {
    sums_.combine();
    if constexpr (sizeof(T) == 4) {
      if (widened_) narrow_array(widened_, size_, halves_.storage, halves_.data);
    }
  }

  // One thread's access to blocks of at most `rows` × `columns`.
  class Writer {
   public:
    Writer(const BlockSums& owner, int64_t rows, int64_t columns)
        : owner_(owner), block_(owner.streamed_ ? rows : 0, columns, columns < 4 * kLanes<T>) {}

    // Null if the gradient is not wanted.
    Rows<T> open(int64_t part, Range rows, Range columns) const {
      return block_.data ? Rows<T>(block_) : owner_.sums_[part].at(rows.begin, columns.begin);
    }

    void close(Range rows, Range columns) const {
      if constexpr (sizeof(T) == 4) {
        if (!block_.data) return;
        const Rows<uint16_t> out{owner_.halves_.data, owner_.features_};
        narrow_block(block_, rows.count, columns.count, owner_.halves_.storage,
                     out.at(rows.begin, columns.begin));
      }
    }

   private:
    const BlockSums& owner_;
    const Scratch<T> block_;
  };

 private:
  const HalfArray halves_;
  const int64_t features_, size_;
  const bool streamed_;
  const Buffer<T> widened_;
  const PartialSums<T> sums_;
};

// The gradients of a job that goes through its parts panel by panel.
template <class T>
struct PairSums {
  const BlockSums<T> x, centers;
  const PartialSums<T> sigmas, log_weights;

  PairSums(const Pairs<T>& pairs, const StoredTensors& stored, PairGradients<T> grads,
           const Partition& partition, Tiling tiling, T* grad_log_weights = nullptr)
      : x(grads.x, stored.grad_x, pairs.rows, pairs.features, partition.center_parts,
          tiling.panel >= pairs.num_centers),
        centers(grads.centers, stored.grad_centers, pairs.num_centers, pairs.features,
                partition.row_parts, true),
        sigmas(grads.sigmas, 1, pairs.num_centers * widths_per_center(pairs), partition.row_parts),
        log_weights(grad_log_weights, 1, pairs.num_centers, partition.row_parts) {}

  void combine() const {
    x.combine();
    centers.combine();
    sigmas.combine();
    log_weights.combine();
  }
};

// What a job with tangents sums beside the points' gradients. The last two are an output layer's.
template <class T>
struct LayerSums {
  const PartialSums<T>& sigmas;
  const PartialSums<T> weights, outputs;
};

}  // namespace
}  // namespace shallow_ext::cpu
