// `rbf` and `rbf_linear` for a medium number of features. The rows are the own side.
#include "cuda/medium_sweep.cuh"

namespace shallow_ext::cuda {
namespace {

template <int kFeatures>
constexpr int kResidentBlocks = kFeatures <= 64 ? 2 : 1;

template <int kFeatures>
__device__ __forceinline__ Square<float> values_of(const OwnPoints<kFeatures>& rows, Radial radial,
                                                   const OtherPanel<kFeatures>& panel) {
  unsigned close;
  Square<float> square = rows.distances(panel, close);
  evaluate_square(radial, square, [&](int r, int k) { return panel.notes(r % 2).widths.get(k); });
  return square;
}

template <int kFeatures>
__global__ void __launch_bounds__(kThreads, kResidentBlocks<kFeatures>)
    medium_forward(Sweep<kFeatures> sweep, StoredMatrix<float> out) {
  if (!ptx::has_tf32()) return;
  const OwnPoints<kFeatures> rows(sweep);
  const auto visit = [&](const OtherPanel<kFeatures>& panel) {
    const int64_t center = panel.first + 4 * lane_column();
    out.store(values_of(rows, sweep.radial, panel), [&](const auto& matrix, const auto& square) {
      if (!rows.is_at_edge(panel) && matrix.is_packed()) {
        auto* const corner = matrix.data + rows.first * matrix.row_stride + center;
        SHALLOW_FOUR(r)
        store_whole_quad(square[r], corner + r / 2 * matrix.row_stride + r % 2 * 16);
      } else {
        SHALLOW_FOUR(r) matrix.store(rows.first + r / 2, center + r % 2 * 16, square[r]);
      }
    });
  };
  for_panels<false>(sweep, visit, [](Write) {});
}

template <int kFeatures>
__global__ void __launch_bounds__(kThreads, kResidentBlocks<kFeatures>)
    medium_linear(Sweep<kFeatures> sweep, const float* bias, Sink<float> out) {
  if (!ptx::has_tf32()) return;
  const OwnPoints<kFeatures> rows(sweep);
  OutputSums sums;
  for_panels<true>(
      sweep,
      [&](const OtherPanel<kFeatures>& panel) {
        sums.add(values_of(rows, sweep.radial, panel), panel.outputs, sweep.others.output_tiles());
      },
      [&](Write again) {
        const bool is_first = sweep.part() == 0 && again == Write::replace;
        sums.drain(out, sweep.part(), rows.first, again, is_first ? bias : nullptr);
      });
}

}  // namespace

void run_medium(const Device& device, const RbfForward<float>& args) {
  with_padded_features(args.pairs, [&](auto size) {
    constexpr int kFeatures = decltype(size)::value;
    const Panels<kFeatures> panels(device, args.pairs);
    const Sweep<kFeatures> sweep(device, panels.x, panels.centers, args.pairs.radial,
                                 kResidentBlocks<kFeatures>);
    launch<SweepShared<kFeatures, false>>(device, sweep.grid(), medium_forward<kFeatures>, sweep,
                                          StoredMatrix<float>::of(args));
  });
}

void run_medium(const Device& device, const RbfLinearForward<float>& args) {
  const Pairs<float>& pairs = args.pairs;
  const auto weights = row_major(args.weight, args.outputs, pairs.centers).transposed();
  for (int64_t group = 0; group * kMediumOutputs < args.outputs; ++group) {
    const Span outputs = piece_of(args.outputs, kMediumOutputs, group);
    with_padded_features(pairs, [&](auto size) {
      constexpr int kFeatures = decltype(size)::value;
      const Panels<kFeatures> panels(device, pairs, {}, weights.columns_in(outputs));
      const Sweep<kFeatures> sweep(device, panels.x, panels.centers, pairs.radial,
                                   kResidentBlocks<kFeatures>);
      const PartialSums<float> out(
          device, row_major(args.out, pairs.rows, args.outputs).columns_in(outputs), sweep.parts());
      launch<SweepShared<kFeatures, true>>(device, sweep.grid(), medium_linear<kFeatures>, sweep,
                                           args.bias ? args.bias + outputs.begin : nullptr,
                                           out.sink());
      finish<float>(device, {&out});
    });
  }
}

}  // namespace shallow_ext::cuda
