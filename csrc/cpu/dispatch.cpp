// Chooses the instruction set at run time.
#include <atomic>
#include <stdexcept>

#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "cpu/kernels.h"

namespace shallow_ext::cpu {
namespace {

constexpr const char* kNames[] = {"baseline", "avx2", "avx512"};

#ifdef __x86_64__
constexpr const KernelSet* kSets[] = {&kBaseline, &kAvx2, &kAvx512};

// Clang's __builtin_cpu_supports does not know this one.
bool has_f16c() {
  unsigned eax, ebx, ecx, edx;
  return __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
}

int fastest_supported() {
  __builtin_cpu_init();
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !has_f16c()) return 0;
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
  return avx512 ? 2 : 1;
}
#else
constexpr const KernelSet* kSets[] = {&kBaseline};

int fastest_supported() { return 0; }
#endif

std::atomic<int> active{fastest_supported()};

}  // namespace

std::vector<std::string> supported_isas() { return {kNames, kNames + fastest_supported() + 1}; }

std::string active_isa() { return kNames[active]; }

void cap_isa(const std::string& name) {
  for (int level = 0; level < 3; ++level) {
    if (name == kNames[level]) {
      active = std::min(level, fastest_supported());
      return;
    }
  }
  throw std::invalid_argument("SHALLOW_EXT_CPU_ISA is '" + name +
                              "', but must be baseline, avx2 or avx512");
}

const KernelSet& active_kernels() { return *kSets[active]; }

}  // namespace shallow_ext::cpu
