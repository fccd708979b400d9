// The chain for any kind of unit. A block takes one row through all its steps. It keeps both
// layers' logits in scratch memory, and adds the weights of the units that changed.
#include "cuda/kernels.h"
#include "cuda/primitives/warp.cuh"
#include "cuda/rbm/compressed.cuh"
#include "cuda/rbm/draw.cuh"

namespace shallow_ext::cuda {
namespace {

template <class T>
struct UnitJob {
  UnitChain<T> args;
  Matrix<const T> by_hidden;  // W, as hidden × slots
  int32_t* items;             // entries: each row lists its rated ones
  T* before;                  // entries: the values of the last step
  T *fields, *room;           // entries × states
  T *logits, *flips;          // rows × hidden
};

// Lanes side by side then read a hidden unit's weights side by side.
template <class T>
__global__ void __launch_bounds__(kThreads) unit_transpose(Matrix<const T> from, T* to) {
  const int64_t place = thread_in_grid();
  if (place < from.rows * from.columns)
    to[place] = *from.at(place / from.columns, place % from.columns);
}

// An input's row of weights, and how much of it to add.
template <class T>
struct Change {
  T size;
  int32_t row;
};

// By a whole warp: the sum over inputs of their change times that row of `column`, which is each
// lane's own. With `whole` it takes the changes of 0 too, so that a NaN weight shows.
template <class T, class ChangeOf>
__device__ __forceinline__ T sum_changes(int64_t inputs, const ChangeOf& change_of, const T* column,
                                         int64_t row_stride, bool whole) {
  constexpr int kInFlight = 8;
  T total = 0;
  for (int64_t first = 0; first < inputs; first += kWarp) {
    const bool exists = first + lane_index() < inputs;
    const Change<T> own = exists ? change_of(first + lane_index()) : Change<T>{};
    T sum = 0;
    for (unsigned left = __ballot_sync(kAllLanes, exists && (whole || own.size != 0)); left;) {
      T sizes[kInFlight], weights[kInFlight];
      SHALLOW_UNROLLED(n, kInFlight) {
        const int lane = left ? first_bit(left) : 0;
        const T size = __shfl_sync(kAllLanes, own.size, lane);
        const int32_t row = __shfl_sync(kAllLanes, own.row, lane);
        sizes[n] = left ? size : 0, weights[n] = left ? column[row * row_stride] : 0;
        left &= left - 1;
      }
      SHALLOW_UNROLLED(n, kInFlight) sum += sizes[n] * weights[n];
    }
    total += sum;
  }
  return total;
}

template <class T, class Unit>
class UnitRow {
 public:
  __device__ __forceinline__ explicit UnitRow(const UnitJob<T>& job)
      : job_(job),
        args_(job.args),
        row_(blockIdx.x),
        entries_(args_.v0.is_compressed() ? entries_of(args_.v0, row_)
                                          : Range{row_ * args_.visible, args_.visible}),
        beta_(args_.beta ? args_.beta[row_] : 1),
        count_(list_rated()) {}

  __device__ __forceinline__ void run() const {
    for (int64_t step = 0;; ++step) {
      const bool is_fresh = step % kStepsPerFreshSum == 0;
      settle_hidden(step, is_fresh || step == args_.steps || (step == 1 && args_.h0), is_fresh);
      if (step == args_.steps) return;
      __syncthreads();  // every warp reads all the flips
      follow_hidden(is_fresh, step == 0);
      __syncthreads();  // an item's fields come from several warps
      draw_visible(step);
      __syncthreads();  // every warp reads all the values
    }
  }

 private:
  using M = Math<T>;

  struct Slots {
    const T* fields;
    T* rooms;
    int64_t states;

    __device__ __forceinline__ T field(int64_t state) const { return fields[state]; }
    __device__ __forceinline__ T& room(int64_t state) const { return rooms[state]; }
  };

  __device__ __forceinline__ int32_t states() const {
    return std::is_same_v<Unit, Categorical> ? int32_t(args_.states) : 1;
  }
  // Of the n-th rated entry.
  __device__ __forceinline__ int32_t item(int64_t n) const {
    return job_.items[entries_.begin + n];
  }
  __device__ __forceinline__ int64_t place(int64_t n) const {
    return entries_.begin + (args_.v0.is_compressed() ? n : item(n));
  }
  __device__ __forceinline__ T sigma(int64_t n) const {
    return args_.sigma ? args_.sigma[item(n)] : 1;
  }

  // It also copies v0 to vk, which then holds the chain's state. Each warp counts all the entries,
  // and writes its share. An item out of range becomes item 0 with a NaN value.
  __device__ __forceinline__ int32_t list_rated() const {
    const Batch<T>& v0 = args_.v0;
    int32_t count = 0;
    // No row has more entries than there are items, unless its offsets are wrong.
    for (int64_t first = 0; first < least(entries_.count, args_.visible); first += kWarp) {
      const int64_t n = first + lane_index(), entry = entries_.begin + n;
      const bool exists = n < least(entries_.count, args_.visible);
      const T value = exists ? v0.values[entry] : 0;
      const bool is_rated = exists && !(args_.masked && Unit::is_missing(value));
      const unsigned lanes = __ballot_sync(kAllLanes, is_rated);
      if (exists && first / kWarp % kWarps == warp_index()) {
        const int32_t listed = v0.is_compressed() ? v0.items[entry] : int32_t(n);
        const bool is_valid = is_item(listed, args_.visible);
        const int64_t position = count + __popc(lanes & ((1u << lane_index()) - 1));
        args_.vk[entry] = is_valid ? value : kNaN<T>;
        if (is_rated) job_.items[entries_.begin + position] = is_valid ? listed : 0;
      }
      count += __popc(lanes);
    }
    __syncthreads();  // every warp reads the whole list
    return count;
  }

  // Finds the hidden logits, writes what the chain returns of them, and leaves the draws in hk.
  __device__ __forceinline__ void settle_hidden(int64_t step, bool sums_afresh,
                                                bool flips_afresh) const {
    const auto change_of = [&](int64_t slot) {
      const int32_t n = int32_t(slot) / states(), state = int32_t(slot) % states();
      const auto input = [&](T value) { return Unit::template input<M>(value, state, sigma(n)); };
      const T earlier = sums_afresh ? 0 : input(job_.before[entries_.begin + n]);
      return Change<T>{input(args_.vk[place(n)]) - earlier, item(n) * states() + state};
    };
    const bool is_given = step == 0 && args_.h0;
    for (int64_t first = warp_index() * kWarp; first < args_.hidden; first += kThreads) {
      const int64_t unit = least(first + lane_index(), args_.hidden - 1),
                    at = row_ * args_.hidden + unit;
      const T added = sum_changes<T>(is_given ? 0 : count_ * states(), change_of, args_.W + unit,
                                     args_.hidden, step == 0 && states() == 1);
      if (unit < first + lane_index()) continue;
      job_.logits[at] =
          added + (sums_afresh ? args_.a[row_ * args_.a_stride + unit] : job_.logits[at]);
      const T chance = Binary::mean<M>(beta_ * job_.logits[at]);
      if (step == 0 && !is_given) args_.ph0[at] = chance;
      if (step == args_.steps) args_.phk[at] = chance;
      const T h =
          is_given ? args_.h0[at] : Binary::draw<M>(chance, uniform(step, Layer::hidden, unit));
      job_.flips[at] = flips_afresh ? h : h - args_.hk[at];
      args_.hk[at] = h;
    }
  }

  __device__ __forceinline__ void follow_hidden(bool afresh, bool whole) const {
    const auto change_of = [&](int64_t unit) {
      return Change<T>{job_.flips[row_ * args_.hidden + unit], int32_t(unit)};
    };
    const int32_t slots = count_ * states();
    for (int64_t first = warp_index() * kWarp; first < slots; first += kThreads) {
      const int32_t slot = int32_t(least(first + lane_index(), slots - 1));
      const int32_t column = item(slot / states()) * states() + slot % states();
      const T added = sum_changes<T>(args_.hidden, change_of, job_.by_hidden.at(0, column),
                                     job_.by_hidden.row_stride, whole);
      T& field = job_.fields[entries_.begin * states() + slot];
      if (slot == first + lane_index()) field = added + (afresh ? args_.b[column] : field);
    }
  }

  __device__ __forceinline__ void draw_visible(int64_t step) const {
    for (int64_t n = threadIdx.x; n < count_; n += kThreads) {
      T& value = args_.vk[place(n)];
      job_.before[entries_.begin + n] = value;
      if (args_.clamp && args_.clamp[place(n)]) continue;
      const int64_t slot = (entries_.begin + n) * states();
      const Slots slots{job_.fields + slot, job_.room + (states() > 1 ? slot : 0), states()};
      value = Unit::template sample<M>(slots, beta_, sigma(n), uniform(step, Layer::visible, n));
    }
  }

  __device__ __forceinline__ T uniform(int64_t step, Layer layer, int64_t position) const {
    const Quad<T> four = uniforms_of<T>(stream_of(args_.noise, row_, step, layer), position / 4);
    return position & 2 ? (position & 1 ? four[3] : four[2]) : (position & 1 ? four[1] : four[0]);
  }

  const UnitJob<T>& job_;
  const UnitChain<T>& args_;
  const int64_t row_;
  const Range entries_;
  const T beta_;
  const int32_t count_;  // of rated entries
};

template <class T, class Unit>
__global__ void __launch_bounds__(kThreads) unit_rows(UnitJob<T> job) {
  UnitRow<T, Unit>(job).run();
}

}  // namespace

template <class T>
void run(const Device& device, const UnitChain<T>& args) {
  const Batch<T>& v0 = args.v0;
  const int64_t slots = args.visible * args.states, per_hidden = v0.rows * args.hidden;
  Matrix<const T> by_hidden = row_major(args.W, slots, args.hidden).transposed();
  // With fewer entries than items, the copy would read more of W than a step does.
  const auto copy =
      device.scratch<T>(args.steps && v0.entries >= args.visible ? slots * args.hidden : 0);
  if (copy) {
    launch(device, {ceil_div(slots * args.hidden, kThreads)}, unit_transpose<T>, by_hidden,
           copy.get());
    by_hidden = row_major<const T>(copy.get(), args.hidden, slots);
  }
  const auto items = device.scratch<int32_t>(v0.entries);
  const auto before = device.scratch<T>(v0.entries),
             fields = device.scratch<T>(v0.entries * args.states),
             room = device.scratch<T>(args.states > 1 ? v0.entries * args.states : 0),
             hidden = device.scratch<T>(2 * per_hidden);
  const UnitJob<T> job{args,         by_hidden,  items.get(),  before.get(),
                       fields.get(), room.get(), hidden.get(), hidden.get() + per_hidden};
  with_unit(args.kind,
            [&](auto unit) { launch(device, {v0.rows}, unit_rows<T, decltype(unit)>, job); });
}

SHALLOW_INSTANTIATE(run, UnitChain);

}  // namespace shallow_ext::cuda
