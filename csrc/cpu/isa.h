// Compiles every kernel for the instruction set that the including file names.
//
// Whatever other files may also define is included before the target is switched, and whatever
// follows is in an anonymous namespace. Otherwise the linker could hand the baseline an AVX-512
// copy.
#include <array>
#include <cmath>
#include <cstring>
#include <functional>
#include <numeric>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include "cpu/kernels.h"
#include "cpu/runtime.h"

#if defined(__x86_64__) && !defined(__clang__)
// Interleaves independent chains of operations, which GCC does not do on x86 unless asked.
#define SHALLOW_INTERLEAVE __attribute__((optimize("schedule-insns", "sched-pressure")))
#else
#define SHALLOW_INTERLEAVE
#endif

#ifdef SHALLOW_TARGET
#define SHALLOW_STRING(...) #__VA_ARGS__
#define SHALLOW_PRAGMA(...) _Pragma(SHALLOW_STRING(__VA_ARGS__))
#ifdef __clang__
SHALLOW_PRAGMA(clang attribute push(__attribute__((target(SHALLOW_TARGET))), apply_to = function))
#else
SHALLOW_PRAGMA(GCC target(SHALLOW_TARGET))
#endif
#endif

#include "cpu/gram.h"
#include "cpu/rbf/batch.h"
#include "cpu/rbf/directional.h"
#include "cpu/rbm/chain.h"
#include "cpu/rbm/dense_update.h"
#include "cpu/rbm/update.h"
#include "cpu/rbm/visible.h"

#if defined(SHALLOW_TARGET) && defined(__clang__)
#pragma clang attribute pop
#endif

namespace shallow_ext::cpu {

template <auto kernel, class Args>
static void with_plain_sum(const Args& args, const StoredTensors& stored) {
  kernel(args, stored, nullptr);
}

template <class T>
static constexpr Kernels<T> kKernels = {with_plain_sum<rbf_forward<T>>,
                                        with_plain_sum<rbf_backward<T>>,
                                        rbf_directional<T>,
                                        for_items<T, RbfBatchForward, forward_item<T>>,
                                        for_items<T, RbfBatchBackward, backward_item<T>>,
                                        for_items<T, RbfLinearDirectional, directional_item<T>>,
                                        rbf_linear_forward<T>,
                                        with_plain_sum<rbf_linear_backward<T>>,
                                        chain<T, Binary>,
                                        unit_chain<T>,
                                        draw_visible<T, Binary>,
                                        catch_up<T>,
                                        update<T>,
                                        dense_update<T, Binary>,
                                        transpose_matrix<T>};

const KernelSet SHALLOW_KERNEL_SET = {kKernels<float>, kKernels<double>, widen_array, narrow_array,
                                      add_gram<double>};

}  // namespace shallow_ext::cpu
