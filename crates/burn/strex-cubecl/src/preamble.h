// Lets the HIP that CubeCL generates compile with strex's dialect, on AMD and on the CPU.
#include <cuda_fp16.h>

#define __shfl strex_shfl
#define __shfl_up strex_shfl_up
#define __shfl_down strex_shfl_down
#define __shfl_xor strex_shfl_xor
#define __all strex_all
#define __any strex_any
#define __ballot strex_ballot

#ifdef STREX_HOST
#define __builtin_amdgcn_fence(order, scope)
#define __builtin_amdgcn_wave_barrier strex_sync_wave
#endif
