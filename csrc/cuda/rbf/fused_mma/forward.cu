// `rbf` and `rbf_linear` for up to kMmaFeatures features. The rows are the own side.
#include "cuda/rbf/fused_mma/pass.cuh"

namespace shallow_ext::cuda {
namespace {

template <int kFeatures>
constexpr BlockShape kShape = kFeatures <= 64 ? BlockShape{8, 2} : BlockShape{4, 3};

template <int kFeatures>
__device__ __forceinline__ Square<float> values_of(const OwnPoints<kFeatures>& rows, Radial radial,
                                                   const OtherPanel<kFeatures>& panel) {
  unsigned close;
  Square<float> square = rows.distances(panel, close);
  evaluate_square(radial, square, [&](int r, int k) { return panel.notes(r % 2).widths.get(k); });
  return square;
}

template <int kFeatures>
struct ForwardShared {
  PassShared<kFeatures, false> pass;
  Quad<float> tiles[kShape<kFeatures>.warps][kWarpPoints][kPanelPoints / 4 + 1];

  // Gives each lane one centre and all 16 rows. Where rows are not aligned for quads, a warp then
  // still writes one piece of memory at a time.
  __device__ __forceinline__ Square<float> by_column(const Square<float>& values) {
    auto& tile = tiles[warp_index()];
    __syncwarp();
    SHALLOW_FOUR(r) tile[2 * lane_row() + r / 2][r % 2 * 4 + lane_column()] = values[r];
    __syncwarp();
    Square<float> column;
    SHALLOW_SQUARE(r, k) column[r][k] = tile[4 * r + k][lane_index() / 4][lane_index() % 4];
    return column;
  }
};

template <int kFeatures>
__global__ void __launch_bounds__(kShape<kFeatures>.warps* kWarp, kShape<kFeatures>.resident)
    fused_mma_forward(Pass<kFeatures> pass, StoredMatrix<float> out) {
  if (!ptx::has_tf32()) return;
  const OwnPoints<kFeatures> rows(pass);
  const auto visit = [&](const OtherPanel<kFeatures>& panel) {
    const Square<float> values = values_of(rows, pass.radial, panel);
    const int64_t top = pass.first_of_warp();
    const bool whole =
        top + kWarpPoints <= out.layout.rows && panel.first + kPanelPoints <= out.layout.columns;
    if (whole && out.is_packed()) {
      return out.store(values, [&](const auto& matrix, const auto& square) {
        auto* const corner = matrix.at(rows.first, panel.first + 4 * lane_column());
        SHALLOW_FOUR(r)
        store_whole_quad(square[r], corner + r / 2 * matrix.row_stride + r % 2 * 16);
      });
    }
    out.store(block_shared<ForwardShared<kFeatures>>().by_column(values), [&](const auto& matrix,
                                                                              const auto& column) {
      const int64_t center = panel.first + lane_index();
      const int count = center < matrix.columns ? int(least(matrix.rows - top, kWarpPoints)) : 0;
      auto* const first = matrix.at(top, center);
      SHALLOW_SQUARE(r, k) {
        if (4 * r + k < count) first[(4 * r + k) * matrix.row_stride] = column[r][k];
      }
    });
  };
  for_panels<false>(pass, visit, [](Write) {});
}

template <int kFeatures>
__global__ void __launch_bounds__(kShape<kFeatures>.warps* kWarp, kShape<kFeatures>.resident)
    fused_mma_linear(Pass<kFeatures> pass, const float* bias, Sink<float> out) {
  if (!ptx::has_tf32()) return;
  const OwnPoints<kFeatures> rows(pass);
  OutputSums sums;
  for_panels<true>(
      pass,
      [&](const OtherPanel<kFeatures>& panel) {
        sums.add(values_of(rows, pass.radial, panel), panel.outputs, pass.others.output_tiles());
      },
      [&](Write again) {
        const bool is_first = pass.part() == 0 && again == Write::replace;
        sums.drain(out, pass.part(), rows.first, again, is_first ? bias : nullptr);
      });
}

}  // namespace

void run_fused_mma(const Device& device, const RbfForward<float>& args) {
  with_padded_features(args.pairs, [&](auto size) {
    constexpr int kFeatures = decltype(size)::value;
    const Panels<kFeatures> panels(device, args.pairs);
    const Pass<kFeatures> pass(device, panels.x, panels.centers, args.pairs.radial,
                               kShape<kFeatures>);
    launch<ForwardShared<kFeatures>>(device, pass.grid(), fused_mma_forward<kFeatures>, pass,
                                     StoredMatrix<float>::of(args));
  });
}

void run_fused_mma(const Device& device, const RbfLinearForward<float>& args) {
  const Pairs<float>& pairs = args.pairs;
  const auto weights = by_center(args, args.weight);
  for_pieces(args.outputs, kMmaOutputs, [&](Range outputs) {
    with_padded_features(pairs, [&](auto size) {
      constexpr int kFeatures = decltype(size)::value;
      const Panels<kFeatures> panels(device, pairs, {}, weights.columns_in(outputs));
      const Pass<kFeatures> pass(device, panels.x, panels.centers, pairs.radial, kShape<kFeatures>);
      const PartialSums<float> out(device, by_row(args, args.out).columns_in(outputs),
                                   pass.parts());
      launch<PassShared<kFeatures, true>>(device, pass.grid(), fused_mma_linear<kFeatures>, pass,
                                          args.bias ? args.bias + outputs.begin : nullptr,
                                          out.sink());
      finish<float>(device, {&out});
    });
  });
}

}  // namespace shallow_ext::cuda
