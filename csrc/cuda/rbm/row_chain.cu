// The Gibbs chain at the cost of the rated entries. A block takes one row through all its steps. A
// warp reads an item's weights once in a step: it draws the item from them, and while they are
// still in registers, adds them to the next step's hidden units.
#include "cuda/primitives/column_sums.cuh"
#include "cuda/primitives/warp.cuh"
#include "cuda/rbm/chain.cuh"
#include "cuda/rbm/compressed.cuh"
#include "cuda/rbm/draw.cuh"

namespace shallow_ext::cuda {
namespace {

constexpr int kMostThreads = 512;
// Entries that are in shared memory at once. A longer row takes several chunks in each step.
constexpr int kChunk = 1024;
// Rows with more entries start first, so that none is left to run alone at the end.
constexpr int kHeavyRow = 512;
// A row's state is three vectors over the hidden units.
constexpr int kStateVectors = 3;
// Hidden units in the registers of a lane. A larger layer is taken in slices, and read twice.
template <class T>
constexpr int kMostLaneUnits = 64 / sizeof(T);

template <class T, int kLaneUnits>
struct RowShared {
  Quad<int32_t> items[kChunk / 4];
  Quad<T> values[kChunk / 4];  // before they are drawn, their uniforms
  T logits[kChunk];            // from b and the slices so far
  T warp_sums[kMostThreads / kWarp / (sizeof(T) / 4)][kWarp * kLaneUnits];
  Quad<T> state[kStateVectors * kWarp * kLaneUnits / 4];
};

template <class T, class Unit>
struct RowJob {
  Chain<T, Unit> args;
  RatedIndex index;
  const T* weight_sums;  // over all items; null where they do not matter
  Quad<T>* large_state;  // for each block, if the hidden layer has several slices
  int hidden_quads;
  int passes;  // over the rows: with two, the first takes the heavy ones
};

// What a pass over the weights does for each entry: adds to its logit, adds it to the hidden
// logits, or does both with its draw in between.
enum class Work { dot, add, draw };

template <class T, class Unit, int kLaneUnits>
class RowChain {
 public:
  __device__ __forceinline__ RowChain(const RowJob<T, Unit>& job, int64_t row)
      : shared_(block_shared<RowShared<T, kLaneUnits>>()),
        job_(job),
        args_(job.args),
        row_(row),
        entries_(args_.v0.is_compressed()
                     ? entries_of(args_.v0, row)
                     : Range{row * args_.visible,
                             job.index.counts ? job.index.counts[row] : args_.visible}),
        state_(is_sliced()
                   ? job.large_state + int64_t(blockIdx.x) * kStateVectors * job.hidden_quads
                   : shared_.state) {}

  __device__ __forceinline__ bool is_heavy() const { return entries_.count > kHeavyRow; }

  __device__ __forceinline__ void run() const {
    start();
    for (int64_t step = 0;; ++step) {
      settle(step);
      if (step == args_.steps) return __syncthreads();
      for (int64_t first = 0; first < entries_.count; first += kChunk) {
        const int count = int(least(kChunk, entries_.count - first));
        if (entries_.count > kChunk || is_sliced()) load_chunk(first, count, false);
        load_uniforms(step, first, count);
        __syncthreads();
        draw_visible(count);
        if (step + 1 == args_.steps) store_chunk(first, count);
      }
    }
  }

 private:
  static constexpr int kSlice = kWarp * kLaneUnits;
  // Quads of entries whose weights a warp has in flight at once.
  static constexpr int kTurnQuads = kLaneUnits * sizeof(T) <= 16 ? 2 : 1;

  __device__ __forceinline__ bool is_sliced() const {
    return kLaneUnits == kMostLaneUnits<T> && job_.large_state;
  }

  // Takes v0 to the logits of step 0.
  __device__ __forceinline__ void start() const {
    for (int quad = threadIdx.x; quad < job_.hidden_quads; quad += blockDim.x) {
      Quad<T> unrated = hidden_quad(args_.model.a, quad);
      if (job_.weight_sums) unrated.add(hidden_quad(job_.weight_sums, quad), args_.missing_as);
      resting()[quad] = unrated;
      logits()[quad] = {};
    }
    for (int64_t first = 0; first < entries_.count; first += kChunk) {
      const int count = int(least(kChunk, entries_.count - first));
      load_chunk(first, count, true);
      __syncthreads();
      for (int64_t unit = 0; unit < args_.hidden; unit += kSlice) {
#pragma unroll 1
        for (int conditional = 0; conditional <= args_.model.is_conditional(); ++conditional) {
          pass<Work::add>(count, unit, conditional);
        }
      }
    }
  }

  // Draws the hidden units, and clears the logits for the next step.
  __device__ __forceinline__ void settle(int64_t step) const {
    for (int quad = threadIdx.x; quad < job_.hidden_quads; quad += blockDim.x) {
      Quad<T> total = logits()[quad];
      total.add(resting()[quad]);
      h()[quad] = settle_hidden(args_, row_, step, 4 * int64_t(quad), total);
      logits()[quad] = {};
    }
  }

  // An item out of range becomes item 0 with a NaN value. The last entry repeats to fill its turn.
  __device__ __forceinline__ void load_chunk(int64_t first, int count, bool with_values) const {
    const int32_t* items = args_.v0.is_compressed() ? args_.v0.items : job_.index.table;
    for (int n = threadIdx.x; n < round_up(count, 4 * kTurnQuads); n += blockDim.x) {
      const int64_t entry = first + least(n, count - 1);
      const int32_t listed = items ? items[entries_.begin + entry] : int32_t(entry);
      const bool valid = is_item(listed, args_.visible);
      item(n) = valid ? listed : 0;
      if (args_.steps) shared_.logits[n] = args_.model.b[item(n)];
      if (!with_values) continue;
      const T given = valid ? args_.v0.values[place_of(entry, listed)] : kNaN<T>;
      value(n) = args_.masked ? checked_value<Unit>(given) : given;
    }
  }

  // The last threads take this, while the first draw the hidden units.
  __device__ __forceinline__ void load_uniforms(int64_t step, int64_t first, int count) const {
    for (int quad = blockDim.x - 1 - threadIdx.x; 4 * quad < count; quad += blockDim.x) {
      shared_.values[quad] =
          uniforms_of<T>(stream_of(args_.noise, row_, step, Layer::visible), first / 4 + quad);
    }
  }

  __device__ __forceinline__ void store_chunk(int64_t first, int count) const {
    for (int n = threadIdx.x; n < count; n += blockDim.x) {
      args_.vk[place_of(first + n, item(n))] = value(n);
    }
    __syncthreads();
  }

  __device__ __forceinline__ void draw_visible(int count) const {
    int64_t last = 0;
    for (; is_sliced() && last + kSlice < args_.hidden; last += kSlice)
      pass<Work::dot>(count, last);
    pass<Work::draw>(count, last);
    for (int64_t unit = 0; unit < last; unit += kSlice) pass<Work::add>(count, unit);
  }

  // Goes through the chunk, for the slice of hidden units that starts at `unit`. Adding takes W to
  // the logits, or if `conditional`, U to the resting logits; it ends in a barrier.
  template <Work work>
  __device__ __forceinline__ void pass(int count, int64_t unit, bool conditional = false) const {
    const int lane = lane_index(), units = int(least(args_.hidden - unit, kSlice));
    const T* const weights = (conditional ? args_.model.U : args_.model.W) + unit + lane;
    T hidden[kLaneUnits], sums[kLaneUnits] = {}, rows[4 * kTurnQuads][kLaneUnits] = {};
    SHALLOW_UNROLLED(u, kLaneUnits) {
      const int place = u * kWarp + lane;
      hidden[u] = work != Work::add && place < units ? h()[unit / 4 + place / 4][place % 4] : 0;
    }
#pragma unroll 1
    for (int quad = warp_index() * kTurnQuads; 4 * quad < count;
         quad += blockDim.x / kWarp * kTurnQuads) {
      SHALLOW_UNROLLED(q, kTurnQuads) {
        const Quad<int32_t> items = shared_.items[quad + q];
        SHALLOW_FOUR(e) {
          const T* row = weights + uint64_t(uint32_t(items[e])) * uint32_t(args_.hidden);
          SHALLOW_UNROLLED(u, kLaneUnits) {
            if (u * kWarp + lane < units) rows[4 * q + e][u] = row[u * kWarp];
          }
        }
      }
      // Eight lanes share each entry of a quad, and the q-th of them takes it in the q-th quad.
      const int n = 4 * (quad + lane % 8) + lane / 8;
      const bool owns = lane % 8 < kTurnQuads && n < count;
      T logit = 0;
      if constexpr (work != Work::add) {
        SHALLOW_UNROLLED(q, kTurnQuads) {
          Quad<T> dots{};
          SHALLOW_FOUR(e) SHALLOW_UNROLLED(u, kLaneUnits) dots[e] += rows[4 * q + e][u] * hidden[u];
          const T total = lane_sum<8>(spread_sum<8>(dots));
          if (lane % 8 == q) logit = total;
        }
        if (owns) logit += shared_.logits[n];
        if (owns && work != Work::draw) shared_.logits[n] = logit;
      }
      if constexpr (work != Work::dot) {
        T factor = 0;
        if (owns) {
          if (work == Work::draw)
            value(n) = Unit::template draw<Math<T>>(Unit::template mean<Math<T>>(logit), value(n));
          factor = conditional ? 1 : value(n) - args_.missing_as;
        }
        SHALLOW_UNROLLED(e, 4 * kTurnQuads) {
          const T of_entry = __shfl_sync(kAllLanes, factor, e % 4 * 8 + e / 4);
          SHALLOW_UNROLLED(u, kLaneUnits) sums[u] += of_entry * rows[e][u];
        }
      }
    }
    if constexpr (work != Work::dot)
      add_warps(sums, units, (conditional ? resting() : logits()) + unit / 4);
  }

  __device__ __forceinline__ void add_warps(const T (&sums)[kLaneUnits], int units,
                                            Quad<T>* target) const {
    SHALLOW_UNROLLED(u, kLaneUnits)
    shared_.warp_sums[warp_index()][u * kWarp + lane_index()] = sums[u];
    __syncthreads();
    for (int place = threadIdx.x; place < units; place += blockDim.x) {
      T total = 0;
#pragma unroll 8
      for (int warp = 0; warp < int(blockDim.x / kWarp); ++warp)
        total += shared_.warp_sums[warp][place];
      target[place / 4][place % 4] += total;
    }
    __syncthreads();
  }

  __device__ __forceinline__ Quad<T> hidden_quad(const T* vector, int quad) const {
    return load_quad(vector + 4 * quad, int(args_.hidden) - 4 * quad);
  }
  // Where in v0 and vk the n-th rated entry lies.
  __device__ __forceinline__ int64_t place_of(int64_t n, int32_t item) const {
    return entries_.begin + (args_.v0.is_compressed() ? n : item);
  }
  __device__ __forceinline__ int32_t& item(int n) const { return shared_.items[n / 4][n % 4]; }
  __device__ __forceinline__ T& value(int n) const { return shared_.values[n / 4][n % 4]; }
  __device__ __forceinline__ Quad<T>* h() const { return state_; }
  // The logits with every entry missing, and what the rated entries add to them.
  __device__ __forceinline__ Quad<T>* resting() const { return state_ + job_.hidden_quads; }
  __device__ __forceinline__ Quad<T>* logits() const { return state_ + 2 * job_.hidden_quads; }

  RowShared<T, kLaneUnits>& shared_;
  const RowJob<T, Unit>& job_;
  const Chain<T, Unit>& args_;
  const int64_t row_;
  const Range entries_;
  Quad<T>* const state_;
};

template <class T, class Unit, int kLaneUnits>
__global__ void __launch_bounds__(sizeof(T) == 4 ? kMostThreads : kThreads, 1)
    row_chain(RowJob<T, Unit> job) {
  if (job.index.use_tiles && *job.index.use_tiles) return;
  const int64_t rows = job.args.v0.rows;
  for (int64_t task = blockIdx.x; task < job.passes * rows; task += gridDim.x) {
    const RowChain<T, Unit, kLaneUnits> chain(job, task < rows ? task : task - rows);
    if (job.passes == 1 || chain.is_heavy() == (task < rows)) chain.run();
  }
}

template <class T, class Unit, int kLaneUnits>
void launch_rows(const Device& device, const Chain<T, Unit>& args, const RatedIndex& index,
                 const T* weight_sums) {
  // A small batch waits for its heaviest row, so blocks are large. Otherwise small ones pack
  // better.
  const int64_t rows = args.v0.rows, multiprocessors = device.multiprocessors;
  const int threads = sizeof(T) == 4 && rows <= 8 * multiprocessors ? kMostThreads : kThreads;
  const int passes = rows <= multiprocessors ? 1 : 2;
  const int hidden_quads = int(ceil_div(args.hidden, 4));
  const bool sliced = args.hidden > kWarp * kLaneUnits;
  const int64_t blocks = least(passes * rows, sliced ? 4 * multiprocessors : kMostBlocks);
  const auto state = device.scratch<Quad<T>>(sliced ? blocks * kStateVectors * hidden_quads : 0);
  launch<RowShared<T, kLaneUnits>>(
      device, {blocks, threads}, row_chain<T, Unit, kLaneUnits>,
      RowJob<T, Unit>{args, index, weight_sums, state.get(), hidden_quads, passes});
}

}  // namespace

template <class T, class Unit>
void run_row_chain(const Device& device, const Chain<T, Unit>& args, const RatedIndex& index) {
  // A dense batch pays for these even at missing_as = 0, so that a NaN weight shows as in a
  // product.
  Scratch<T> weight_sums;
  if (args.masked && (args.missing_as != 0 || !args.v0.is_compressed())) {
    weight_sums = column_sums(device, row_major(args.model.W, args.visible, args.hidden));
  }
  const auto launch_with = args.hidden <= 4 * kWarp   ? launch_rows<T, Unit, 4>
                           : args.hidden <= 8 * kWarp ? launch_rows<T, Unit, 8>
                                                      : launch_rows<T, Unit, kMostLaneUnits<T>>;
  launch_with(device, args, index, weight_sums.get());
}

template void run_row_chain(const Device&, const Chain<float>&, const RatedIndex&);
template void run_row_chain(const Device&, const Chain<double>&, const RatedIndex&);

}  // namespace shallow_ext::cuda
