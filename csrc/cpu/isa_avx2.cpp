#ifdef __x86_64__
#define SHALLOW_VECTOR_BYTES 32
#define SHALLOW_KERNEL_SET kAvx2
#define SHALLOW_TARGET "avx2,fma,f16c"
#include "cpu/isa.h"
#endif
