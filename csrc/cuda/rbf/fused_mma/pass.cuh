// The parts of the fused_mma RBF kernels. As in flash attention, a warp keeps 16 points of one side
// in registers, its own, while the other side streams by in panels. Distances are one product on
// tensor cores, whose result feeds the next product without leaving the registers.
//
// With g = lane / 4 and t = lane % 4, a lane holds a Square of pairs: square[2i + h][k] pairs own
// point 2g + i with the panel's point 16h + 4t + k.
#pragma once

#include "cuda/primitives/partial_sums.cuh"
#include "cuda/rbf/fused_mma/panels.cuh"
#include "cuda/rbf/stored_matrix.cuh"

namespace shallow_ext::cuda {
namespace {

constexpr int kWarpPoints = 16;

// Panels that are summed in registers, before rounding errors could mount up.
constexpr int kRunPanels = 64;

__device__ __forceinline__ int lane_row() { return lane_index() / 4; }
__device__ __forceinline__ int lane_column() { return lane_index() % 4; }

// A product's element e, in the n-th eight rows of a panel.
template <class AnySquare>
__device__ __forceinline__ auto& pair_at(AnySquare& square, int n, int e) {
  return square[e / 2 * 2 + n / 2][n % 2 * 2 + e % 2];
}

template <bool transposed>
__device__ __forceinline__ Split<2> load_split(const Words* row_of_lane) {
  uint32_t words[4];
  ptx::load_matrices<transposed>(words, row_of_lane);
  return {{words[0], words[1]}, {words[2], words[3]}};
}

// The warps of a block, and the blocks that a multiprocessor holds.
struct BlockShape {
  int warps, resident;
};

// Blocks divide the own points and the parts of the others.
template <int kFeatures>
struct Pass {
  Side<kFeatures> own, others;
  Radial radial;
  int64_t part_panels;
  int warps;
  Divisor own_blocks;

  Pass(const Device& device, const Side<kFeatures>& own, const Side<kFeatures>& others,
       Radial radial, BlockShape shape)
      : own(own),
        others(others),
        radial(radial),
        warps(shape.warps),
        own_blocks(ceil_div(own.given.rows, warps * kWarpPoints)) {
    part_panels = steps_per_part(own_blocks.value(), others.panels(),
                                 shape.resident * device.multiprocessors);
  }

  int64_t parts() const { return ceil_div(others.panels(), part_panels); }
  Grid grid() const { return {own_blocks.value() * parts(), warps * kWarp}; }

  __device__ __forceinline__ unsigned part() const { return blockIdx.x / own_blocks; }
  __device__ __forceinline__ int64_t first_of_warp() const {
    return (int64_t(blockIdx.x % own_blocks) * warps + warp_index()) * kWarpPoints;
  }
};

// Two stages take turns: one is fetched while the other is used.
template <int kFeatures, bool kOutputs>
struct PassShared {
  static constexpr int kPanels = kFeatures > (kOutputs ? 32 : 64) ? 1 : 2;
  PointPanel<kFeatures> points[2][kPanels];
  OutputTile outputs[2][kOutputs ? kPanels * kMostOutputTiles : 1];
};

// One panel of the other side, in shared memory.
template <int kFeatures>
struct OtherPanel {
  const PointPanel<kFeatures>& points;
  const OutputTile* outputs;
  int64_t first;

  __device__ __forceinline__ const PointNotes& notes(int h) const {
    return points.notes[4 * h + lane_column()];
  }
};

template <class Item>
__device__ __forceinline__ void copy_items(Item* shared, const Item* global, int count) {
#pragma unroll 2
  for (int n = threadIdx.x; n < count * int(sizeof(Item) / sizeof(Words)); n += blockDim.x) {
    ptx::copy_async(reinterpret_cast<Words*>(shared) + n,
                    reinterpret_cast<const Words*>(global) + n);
  }
}

// Calls visit(panel) for the block's part of the others, and drain(write) after each run of them.
template <bool kOutputs, int kFeatures, class Visit, class Drain>
__device__ __forceinline__ void for_panels(const Pass<kFeatures>& pass, const Visit& visit,
                                           const Drain& drain) {
  using Shared = PassShared<kFeatures, kOutputs>;
  auto& shared = block_shared<Shared>();
  const Range part = piece_of(pass.others.panels(), pass.part_panels, pass.part());
  const int count = int(part.count), tiles = pass.others.output_tiles();
  const auto fetch = [&](unsigned done) {
    const int stage = done / Shared::kPanels % 2, panels = min(count - int(done), Shared::kPanels);
    const int64_t index = part.begin + done;
    copy_items(shared.points[stage], pass.others.points + index, panels);
    if (kOutputs)
      copy_items(shared.outputs[stage], pass.others.outputs + index * tiles, panels * tiles);
  };
  const bool idle = pass.first_of_warp() >= pass.own.given.rows;

  fetch(0);
#pragma unroll 1
  for (unsigned done = 0; done < unsigned(count); ++done) {
    const int stage = done / Shared::kPanels % 2, place = done % Shared::kPanels;
    if (place == 0) {
      await_copies();
      if (done + Shared::kPanels < unsigned(count)) fetch(done + Shared::kPanels);
    }
    if (idle) continue;
    visit(OtherPanel<kFeatures>{shared.points[stage][place],
                                shared.outputs[stage] + (kOutputs ? place * tiles : 0),
                                (part.begin + done) * kPanelPoints});
    if ((done + 1) % kRunPanels == 0 || done + 1 == unsigned(count))
      drain(add_if(done >= kRunPanels));
  }
}

// The four lanes that share two own points take their marked pairs one by one, and divide the
// features. body(bit, own point, other point, the lane among the four that holds the pair) is
// called by all lanes together; the bit is negative for those that have run out.
template <class Body>
__device__ __forceinline__ void for_marked(unsigned marks, const Body& body) {
  constexpr int kNone = 64;
  while (__ballot_sync(kAllLanes, marks)) {
    int choice = marks ? 4 * first_bit(marks) + lane_column() : kNone;
    choice = min(choice, __shfl_xor_sync(kAllLanes, choice, 1));
    choice = min(choice, __shfl_xor_sync(kAllLanes, choice, 2));
    const int bit = choice / 4, owner = choice % 4;
    body(choice == kNone ? -1 : bit, bit / 8, bit / 4 % 2 * 16 + 4 * owner + bit % 4, owner);
    if (owner == lane_column()) marks &= marks - 1;
  }
}

// A lane's share of its warp's own points.
template <int kFeatures>
class OwnPoints {
 public:
  const int64_t first;  // of the lane's two

  __device__ __forceinline__ explicit OwnPoints(const Pass<kFeatures>& pass)
      : first(pass.first_of_warp() + 2 * lane_row()), pass_(pass) {
    SHALLOW_UNROLLED(i, 2) {
      const Words* row = panel().rows[row_of_point(place() + i)];
      SHALLOW_UNROLLED(n, kFeatures / 8) {
        halves_[n / 2].high[n % 2 * 2 + i] = row[n][lane_column()];
        halves_[n / 2].low[n % 2 * 2 + i] = row[kFeatures / 8 + n][lane_column()];
      }
      norms_[i] = notes().norms[place() % 4 + i];
      scales_[i] = -2 * notes().scales[place() % 4 + i];
    }
  }

  // A warp with no points of its own reads the last panel.
  __device__ __forceinline__ int64_t panel_index() const {
    return least(first / kPanelPoints, pass_.own.panels() - 1);
  }
  __device__ __forceinline__ int place() const { return int(uint64_t(first) % kPanelPoints); }
  __device__ __forceinline__ Width<float> width(int i, float coeff_scale) const {
    return notes().widths.get(place() % 4 + i, coeff_scale);
  }

  // Feature 8n + 2t + e of own point i, centred. It is read again, which spares registers.
  __device__ __forceinline__ float centred(int i, int n, int e) const {
    const Words* row = panel().rows[row_of_point(place() + i)];
    const Split<1> split{{row[n][lane_column()]}, {row[kFeatures / 8 + n][lane_column()]}};
    return split.get_f16(0, e) * (scales_[i] / -2);
  }

  // `close` gets bit 4r + k for each square[r][k] that had to be found from differences.
  __device__ __forceinline__ Square<float> distances(const OtherPanel<kFeatures>& panel,
                                                     unsigned& close) const {
    SplitProduct products[4];
    const int lane = lane_index();
    SHALLOW_UNROLLED(step, kFeatures / 16) {
      SHALLOW_FOUR(n) {
        const Words* row = panel.points.rows[8 * n + lane % 8];
        products[n].add_f16(halves_[step], load_split<false>(row + lane / 16 * (kFeatures / 8) +
                                                             2 * step + lane / 8 % 2));
      }
    }
    Square<float> square;
    SHALLOW_SQUARE(n, e) pair_at(square, n, e) = products[n][e];
    close = 0;
    SHALLOW_UNROLLED(h, 2) {
      const Quad<float> norms = panel.notes(h).norms, scales = panel.notes(h).scales;
      SHALLOW_UNROLLED(i, 2) SHALLOW_FOUR(k) {
        float& distance = square[2 * i + h][k];
        const float summed = norms_[i] + norms[k];
        distance = summed + distance * scales_[i] * scales[k];
        if (!Isotropic::product_form_holds<float>(distance, summed))
          close |= 1u << (8 * i + 4 * h + k);
      }
    }
    if (is_at_edge(panel)) clear_beyond(panel, square, close);
    for_marked(close, [&](int bit, int i, int other, int owner) {
      const float distance =
          lane_sum<4>(bit < 0 ? 0 : part_of_distance(first + i, panel.first + other));
      if (owner != lane_column()) return;
      SHALLOW_SQUARE(r, k) square[r][k] = bit == 4 * r + k ? distance : square[r][k];
    });
    return square;
  }

 private:
  __device__ __forceinline__ bool is_at_edge(const OtherPanel<kFeatures>& panel) const {
    return panel.first + kPanelPoints > pass_.others.given.rows || first + 2 > pass_.own.given.rows;
  }

  __device__ __forceinline__ const PointPanel<kFeatures>& panel() const {
    return pass_.own.points[panel_index()];
  }
  __device__ __forceinline__ const PointNotes& notes() const { return panel().notes[place() / 4]; }

  // Puts the pairs outside the matrix on the centre, where every term is finite.
  __device__ __forceinline__ void clear_beyond(const OtherPanel<kFeatures>& panel,
                                               Square<float>& square, unsigned& close) const {
    const int own = int(least(pass_.own.given.rows - first, 2));
    const int others =
        int(least(pass_.others.given.rows - panel.first, kPanelPoints)) - 4 * lane_column();
    SHALLOW_SQUARE(r, k) {
      if (r / 2 >= own || r % 2 * 16 + k >= others) square[r][k] = 0, close &= ~(1u << (4 * r + k));
    }
  }

  __device__ __forceinline__ float part_of_distance(int64_t own, int64_t other) const {
    const float* a = pass_.own.given.at(own, 0) + lane_column();
    const float* b = pass_.others.given.at(other, 0) + lane_column();
    const int count = int(pass_.own.given.columns) - lane_column();
    float sum = 0;
#pragma unroll 16
    for (int f = 0; f < kFeatures; f += 4) {
      const float difference = f < count ? a[f] - b[f] : 0;
      sum += difference * difference;
    }
    return sum;
  }

  const Pass<kFeatures>& pass_;
  Split<4> halves_[kFeatures / 16];
  float norms_[2], scales_[2];  // the scales are times -2
};

// Moves the sums of a lane's two own points to the sink. All loads come before the first store, or
// each would wait for the one before.
template <int kProducts>
__device__ __forceinline__ void drain_products(float (&sums)[kProducts][4], const Sink<float>& sink,
                                               int64_t part, int64_t first, Write again) {
  SHALLOW_UNROLLED(i, 2) {
    float* const row = sink.row(part, first + i);
    const int count = row ? int(sink.first_part.columns) - 2 * lane_column() : 0;
    const auto for_columns = [&](const auto& body) {
      SHALLOW_UNROLLED(n, kProducts) SHALLOW_UNROLLED(e, 2) {
        body(sums[n][2 * i + e], 8 * n + e < count, 2 * lane_column() + 8 * n + e);
      }
    };
    if (sink.adds(again == Write::add)) {
      for_columns([&](float& sum, bool exists, int at) { sum += exists ? row[at] : 0; });
    }
    for_columns([&](float& sum, bool exists, int at) {
      if (exists) row[at] = sum;
      sum = 0;
    });
  }
}

// Σ over the others of value × their outputs, for each own point.
class OutputSums {
 public:
  __device__ __forceinline__ void add(const Square<float>& values, const OutputTile* outputs,
                                      int tiles) {
    // The order of a sum is free, so depths t and t + 4 stand for rows 2t and 2t + 1.
    Split<4> splits[4];
    SHALLOW_SQUARE(n, e) splits[n].set_tf32(e % 2 * 2 + e / 2, pair_at(values, n, e));
    SHALLOW_UNROLLED(tile, kMostOutputTiles) {
      if (tile > 0 && tile >= tiles) break;
      SplitProduct product;
      SHALLOW_FOUR(n) {
        Split<2> split;
        SHALLOW_UNROLLED(e, 2) {
          const Words* row = outputs[tile].rows[8 * n + 2 * lane_column() + e];
          split.high[e] = row[lane_row() / 4][lane_row() % 4];
          split.low[e] = row[2 + lane_row() / 4][lane_row() % 4];
        }
        product.add_tf32(splits[n], split);
      }
      SHALLOW_FOUR(e) sums_[tile][e] += product[e];
    }
  }

  // `bias` may be null.
  __device__ __forceinline__ void drain(const Sink<float>& sink, int64_t part, int64_t first,
                                        Write again, const float* bias = nullptr) {
    const int count = bias ? int(sink.first_part.columns) : 0;
    SHALLOW_UNROLLED(tile, kMostOutputTiles) SHALLOW_FOUR(e) {
      const int output = kTileOutputs * tile + 2 * lane_column() + e % 2;
      sums_[tile][e] += output < count ? bias[output] : 0;
    }
    drain_products(sums_, sink, part, first, again);
  }

 private:
  float sums_[kMostOutputTiles][4] = {};
};

}  // namespace
}  // namespace shallow_ext::cuda
