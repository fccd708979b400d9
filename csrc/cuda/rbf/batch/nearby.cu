// Skips far pairs. Both sides are copied in their order in space, and given a tree of bounds, which
// the walks then search. Whether that pays is known only on the GPU, so a plain sum queues the
// direct kernels too, and those of one kind return at once.
#include "common/rbf/nearby/order.h"
#include "common/rbf/nearby/tree.h"
#include "cuda/primitives/warp.cuh"
#include "cuda/rbf/batch/batch.cuh"

namespace shallow_ext::cuda {

namespace {

struct Survey {
  int pays;
  Cells cells[2];  // for each side
};

template <class T>
struct SampledCenters {
  Bounds<T> of[kSampled];
};

// One block of two warps. The first judges the sample, and the second lays out the cells.
template <class T>
__global__ void __launch_bounds__(2 * kWarp)
    nearby_survey(const __grid_constant__ Scene<T> scene, float most_kept, Survey* survey) {
  static_assert(kSampled == kWarp);
  Bounds<T>* const centers = block_shared<SampledCenters<T>>().of;
  const Pairs<T>& pairs = scene.batch.pairs;
  const int lane = lane_index();
  if (warp_index() == 0) {
    centers[lane] = scene.bounds(Side::centers, sampled_point(lane, pairs.num_centers));
  }
  __syncthreads();  // each lane reads all the sampled centres
  if (warp_index() == 1) {
    if (lane < 2) survey->cells[lane] = Cells(scene, Side(lane));
    return;
  }
  const int neighbours = lane_sum(sampled_neighbours(scene, lane, centers));
  if (lane > 0) return;
  survey->pays = pairs.skipping == Skipping::always ||
                 kept_share(pairs, neighbours, kLeafPoints, kLeafPoints) < most_kept;
}

// The rows and then the centres, counted as one list, so that one sort orders both.
struct Listed {
  Side side;
  int64_t point;

  template <class T>
  __device__ __forceinline__ Listed(const Pairs<T>& pairs, int64_t place)
      : side(place < pairs.rows ? Side::rows : Side::centers),
        point(place < pairs.rows ? place : place - pairs.rows) {}
};

template <class T>
__global__ void __launch_bounds__(kThreads)
    nearby_keys(const __grid_constant__ Scene<T> scene, const Survey* survey, int64_t* keys) {
  const auto [side, point] = Listed(scene.batch.pairs, thread_in_grid());
  if (point >= scene.count(side)) return;
  uint64_t key = uint64_t(side == Side::rows) << 63;  // the sign bit puts the rows first
  if (survey->pays) {
    const Cells& cells = survey->cells[int(side)];
    uint32_t cell[kNearFeatures] = {}, high, low;
    SHALLOW_UNROLLED(f, kNearFeatures) {
      if (f < cells.features) cell[f] = cells.cell(scene.position(side, point)[f], f);
    }
    hilbert_index(cells, cell, high, low);
    key |= uint64_t(high) << 32 | low;
    if (side == Side::centers) key |= breadth_class(scene.bounds(side, point));
  }
  keys[thread_in_grid()] = int64_t(key);
}

// Copies the inputs into their order, or the outputs back.
template <class T>
__global__ void __launch_bounds__(kThreads)
    nearby_copy(Pairs<T> pairs, PointArrays<T> given, PointArrays<T> ordered, const int64_t* places,
                Nearby nearby, bool outputs) {
  const auto [side, point] = Listed(pairs, thread_in_grid());
  const int64_t points = points_on(side, pairs);
  if (point >= points || nearby.is_idle()) return;
  const int64_t source = Listed(pairs, places[thread_in_grid()]).point;
  for (int n = 0; n < given.count; ++n) {
    const PointArray<T>&array = given.of[n], &copy = ordered.of[n];
    if (array.side != side || (array.role == Role::output) != outputs) continue;
    for (int64_t column = 0; column < array.width; ++column) {
      T &there = array.at(source, column, points), &here = copy.at(point, column, points);
      outputs ? there = here : here = there;
    }
  }
}

// A thread for each node of one level. The rows' tree is built after the centres'.
template <class T>
__global__ void __launch_bounds__(kThreads)
    nearby_bounds(const __grid_constant__ Scene<T> scene, Side side, BoundsTree<T> tree,
                  BoundsTree<T> centers, int level, Nearby nearby) {
  const int64_t index = thread_in_grid(), first = index * kLeafPoints;
  if (index >= tree.count(level) || !nearby.skips()) return;
  if (level > 0) return tree.build(level, index);
  Bounds<T> leaf = scene.bounds(side, least(kLeafPoints, scene.count(side) - first),
                                [&](int64_t n) { return first + n; });
  if (side == Side::rows && scene.seeks_maxima()) {
    constexpr int64_t kMostLeaves = 256;  // one thread reads them, one after another
    leaf = centers.with_maxima(scene.batch.pairs.radial, leaf, kMostLeaves);
  }
  tree.at(0, index) = leaf;
}

template <class T>
bool suits_direct(const RbfBatch<T>& batch) {
  return batch.pairs.metric == Metric::isotropic && !batch.normalizes() &&
         batch.outputs <= kDirectOutputs;
}

template <class T>
void queue_direct(const Device& device, const RbfBatchForward<T>& job, const Pairs<T>& pairs) {
  run_direct(device,
             RbfLinearForward<T>{pairs, job.batch.outputs, job.batch.weight, job.bias, job.out});
}

template <class T>
void queue_direct(const Device& device, const RbfBatchBackward<T>& job, const Pairs<T>& pairs) {
  run_direct(device, RbfLinearBackward<T>{pairs, job.batch.outputs, job.batch.weight, job.grad_out,
                                          job.grads, job.grad_weight});
}

// For a job of one item.
template <template <class> class Job, class T>
void skip_far_pairs(const Device& device, const Job<T>& job) {
  constexpr bool kHasDirect = !std::is_same_v<Job<T>, RbfLinearDirectional<T>>;
  const Pairs<T>& pairs = job.batch.pairs;
  const Scene<T> given(job);
  const Grid all_points{ceil_div(pairs.rows + pairs.num_centers, kThreads)};
  BoundsTree<T> rows(ceil_div(pairs.rows, kLeafPoints)),
      centers(ceil_div(pairs.num_centers, kLeafPoints));
  const auto nodes = device.scratch<Bounds<T>>(rows.size() + centers.size());
  const auto survey = device.scratch<Survey>(1);
  rows.nodes = nodes.get(), centers.nodes = rows.nodes + rows.size();
  const Nearby nearby{rows.nodes, centers.nodes, &survey.get()->pays,
                      kHasDirect && suits_direct(job.batch)};

  // A walk takes several times as long for a pair as the direct kernels do.
  launch<SampledCenters<T>>(device, {1, 2 * kWarp}, nearby_survey<T>, given,
                            nearby.is_backed ? 0.2f : 0.9f, survey.get());
  if constexpr (kHasDirect) {  // first, since their last step writes the results in any case
    Pairs<T> unless_skipped = pairs;
    unless_skipped.superseded = nearby.pays;
    if (nearby.is_backed) queue_direct(device, job, unless_skipped);
  }
  const auto places = device.order(pairs.rows + pairs.num_centers, [&](int64_t* keys) {
    launch(device, all_points, nearby_keys<T>, given, survey.get(), keys);
  });

  PointArrays<T> copies = given.arrays;
  Scratch<T> memory[PointArrays<T>::kMost];
  for (int n = 0; n < copies.count; ++n) {
    memory[n] = device.scratch<T>(copies.of[n].width * given.count(copies.of[n].side));
    copies.of[n].data = memory[n].get();
  }
  const auto copy = [&](bool outputs) {
    launch(device, all_points, nearby_copy<T>, pairs, given.arrays, copies, places.get(), nearby,
           outputs);
  };
  copy(false);
  const Job<T> ordered = copies.given_to(job);
  for (const Side side : {Side::centers, Side::rows}) {
    const BoundsTree<T>& tree = side == Side::rows ? rows : centers;
    for (int level = 0; level < tree.levels; ++level) {
      launch(device, {ceil_div(tree.count(level), kThreads)}, nearby_bounds<T>, Scene<T>(ordered),
             side, tree, centers, level, nearby);
    }
  }
  walk_pairs(device, ordered, nearby);
  copy(true);
}

// The sort and some twenty launches must be a small share of all pairs' time.
template <class T>
bool tries_skipping(const RbfBatch<T>& batch) {
  const Pairs<T>& pairs = batch.pairs;
  return may_skip(batch, least(pairs.rows, pairs.num_centers) >= 4096 &&
                             double(pairs.rows) * pairs.num_centers >= 4e9);
}

template <class Job>
void run_items(const Device& device, const Job& job) {
  if (!tries_skipping(job.batch)) return walk_pairs(device, job, {});
  for (int64_t item = 0; item < job.batch.items; ++item) skip_far_pairs(device, item_of(job, item));
}

}  // namespace

bool layer_may_skip(const RbfBatch<float>& batch) {
  return tries_skipping(batch) && suits_direct(batch);
}

template <class T>
void run(const Device& device, const RbfBatchForward<T>& job) {
  run_items(device, job);
}
template <class T>
void run(const Device& device, const RbfBatchBackward<T>& job) {
  run_items(device, job);
}
template <class T>
void run(const Device& device, const RbfLinearDirectional<T>& job) {
  run_items(device, job);
}

SHALLOW_INSTANTIATE(run, RbfBatchForward);
SHALLOW_INSTANTIATE(run, RbfBatchBackward);
SHALLOW_INSTANTIATE(run, RbfLinearDirectional);

}  // namespace shallow_ext::cuda
