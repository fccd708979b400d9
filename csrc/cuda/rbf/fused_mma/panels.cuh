// The points as the fused_mma RBF kernels read them: centred, split for tensor cores, and in panels
// of 32 that are laid out as in shared memory, so that a plain copy brings them there.
//
// Each point is scaled by a power of two and split into two float16 parts. Three partial products
// then keep 22 bits, at twice the rate of TF32.
#pragma once

#include "cuda/kernels.h"
#include "cuda/primitives/split.cuh"
#include "cuda/rbf/origin.cuh"
#include "cuda/rbf/radial_square.cuh"

namespace shallow_ext::cuda {
namespace {  // the shared formulas are private to each file

constexpr int kPanelPoints = 32;
constexpr int kTileOutputs = 8;
constexpr int kMostOutputTiles = kMmaOutputs / kTileOutputs;

// The row of a panel that holds a point. This order leaves each lane with four points in a row.
SHALLOW_INLINE int row_of_point(int point) {
  return (point & 17) | (point & 2) << 2 | (point & 12) >> 1;
}

// Of four points.
struct PointNotes {
  Quad<float> norms, scales;  // squared norms, and HalfScale::up
  Widths<float> widths;       // for centres only
};

// A row holds the high parts, the low parts, and a gap against bank conflicts.
template <int kFeatures>
struct PointPanel {
  Words rows[kPanelPoints][kFeatures / 4 + 1];
  PointNotes notes[kPanelPoints / 4];
};

// Eight outputs of the weights or of grad_out, in rows of the same form. They are split as TF32,
// since outputs may differ in scale by any factor.
struct OutputTile {
  Words rows[kPanelPoints][5];
};

// The rows of x, or the centres.
template <int kFeatures>
struct Side {
  Matrix<const float> given;
  Matrix<const float> given_outputs;  // a row for each point, or absent
  PointPanel<kFeatures>* points;
  OutputTile* outputs;  // output_tiles() for each panel

  SHALLOW_INLINE int64_t panels() const { return ceil_div(given.rows, kPanelPoints); }
  SHALLOW_INLINE int output_tiles() const {
    return (int(given_outputs.columns) + kTileOutputs - 1) / kTileOutputs;
  }
};

// By a whole block, with eight lanes for each point. Points past the last are zeros. `sigmas`
// may be null.
template <int kFeatures>
__device__ __forceinline__ void write_panel(const Side<kFeatures>& side, int64_t index,
                                            const Quad<float>* origin,
                                            const Sigmas<float>* sigmas) {
  constexpr int kLanes = kThreads / kPanelPoints, kQuads = ceil_div(kFeatures, 4 * kLanes);
  const int point = threadIdx.x / kLanes, member = threadIdx.x % kLanes;
  const int64_t source = index * kPanelPoints + point;
  Quad<float> centred[kQuads];
  float norm = 0, largest = 0;
#pragma unroll
  for (int n = 0; n < kQuads; ++n) {
    centred[n] = side.given.load(source, 4 * (n * kLanes + member));
    if (source < side.given.rows) centred[n].add(origin[n * kLanes + member], -1);
    SHALLOW_FOUR(j) {
      norm += centred[n][j] * centred[n][j];
      largest = fmaxf(largest, fabsf(centred[n][j]));
    }
  }
  norm = lane_sum<kLanes>(norm);
  const HalfScale scale(lane_most<kLanes>(largest));

  PointPanel<kFeatures>& panel = side.points[index];
  Words* const row = panel.rows[row_of_point(point)];
#pragma unroll
  for (int n = 0; n < kQuads; ++n) {
    const int quad = n * kLanes + member;
    if (4 * quad >= kFeatures) break;
    const Quad<float> scaled = centred[n].times(scale.down);
    Split<2> split;
    for (int word = 0; word < 2; ++word) {
      split.set_f16(word, scaled[2 * word], scaled[2 * word + 1]);
      row[quad / 2][quad % 2 * 2 + word] = split.high[word];
      row[kFeatures / 8 + quad / 2][quad % 2 * 2 + word] = split.low[word];
    }
  }
  if (member == 0) {
    PointNotes& notes = panel.notes[point / 4];
    notes.norms[point % 4] = norm;
    notes.scales[point % 4] = scale.up;
    notes.widths.set(point % 4, sigmas ? sigma_of(*sigmas, source) : 1);
  }

  if (member >= 2 * side.output_tiles()) return;
  const Quad<float> outputs = side.given_outputs.load(source, 4 * member);
  Split<4> split;
  SHALLOW_FOUR(j) split.set_tf32(j, outputs[j]);
  Words* const tile_row =
      side.outputs[index * side.output_tiles() + member / 2].rows[row_of_point(point)];
  SHALLOW_FOUR(j) {
    tile_row[member % 2][j] = split.high[j];
    tile_row[2 + member % 2][j] = split.low[j];
  }
}

struct PanelShared {
  Quad<float> origin[kMmaFeatures / 4];
};

// A block for each panel, and first of all one for the coefficient scale.
template <int kFeatures>
__global__ void __launch_bounds__(kThreads)
    fused_mma_panels(Side<kFeatures> x, Side<kFeatures> centers, Sigmas<float> sigmas,
                     float* coeff_scale) {
  Quad<float>* const origin = block_shared<PanelShared>().origin;
  if (blockIdx.x == 0)
    return find_coeff_scale(sigmas, reinterpret_cast<float*>(origin), coeff_scale);
  if (const int f = threadIdx.x; f < kMmaFeatures) {
    origin[f / 4][f % 4] = f < centers.given.columns ? origin_at(centers.given, f) : 0;
  }
  __syncthreads();
  const int64_t index = blockIdx.x - 1;
  if (index < x.panels()) {
    write_panel(x, index, origin, nullptr);
  } else {
    write_panel(centers, index - x.panels(), origin, &sigmas);
  }
}

template <int kFeatures>
struct Panels {
  Side<kFeatures> x, centers;
  float* coeff_scale;
  Scratch<Words> memory;

  Panels(const Device& device, const Pairs<float>& pairs, Matrix<const float> row_outputs = {},
         Matrix<const float> center_outputs = {})
      : x{x_of(pairs), row_outputs}, centers{centers_of(pairs), center_outputs} {
    const auto bytes = [](const Side<kFeatures>& side) {
      return side.panels() *
             (sizeof(PointPanel<kFeatures>) + side.output_tiles() * sizeof(OutputTile));
    };
    memory = device.scratch<Words>((bytes(x) + bytes(centers)) / sizeof(Words) + 1);
    void* next = memory.get();
    for (Side<kFeatures>* side : {&x, &centers}) {
      side->points = static_cast<PointPanel<kFeatures>*>(next);
      side->outputs = reinterpret_cast<OutputTile*>(side->points + side->panels());
      next = side->outputs + side->panels() * side->output_tiles();
    }
    coeff_scale = static_cast<float*>(next);
    launch<PanelShared>(device, {1 + x.panels() + centers.panels()}, fused_mma_panels<kFeatures>, x,
                        centers, sigmas_of(pairs), coeff_scale);
  }
};

// Calls body(size), where size.value is the number of features that the kernels pad to.
template <class Body>
void with_padded_features(const Pairs<float>& pairs, const Body& body) {
  if (pairs.features <= 16) return body(std::integral_constant<int, 16>());
  if (pairs.features <= 32) return body(std::integral_constant<int, 32>());
  if (pairs.features <= 64) return body(std::integral_constant<int, 64>());
  body(std::integral_constant<int, kMmaFeatures>());
}

}  // namespace
}  // namespace shallow_ext::cuda
