// IEEE 754's 16-bit float. The guard is the one that sources test for.

#ifndef __CUDA_FP16_H__
#define __CUDA_FP16_H__

#include <strex/narrow.h>

#define STREX_H __half
#define STREX_H2 __half2
#define STREX_RAW __half_raw
#define STREX_RAW2 __half2_raw
#define STREX_FORMAT __strex::Binary16
#define STREX_NAME(before, after) before##half##after
#include <strex/narrow_api.h>

STREX_API __half2 __half2half2(__half x) { return {x, x}; }

typedef __half half, nv_half, __nv_half;
typedef __half2 half2, nv_half2, __nv_half2;
typedef __half_raw __nv_half_raw;
typedef __half2_raw __nv_half2_raw;

#define CUDART_ZERO_FP16 __ushort_as_half(0x0000)
#define CUDART_NEG_ZERO_FP16 __ushort_as_half(0x8000)
#define CUDART_MIN_DENORM_FP16 __ushort_as_half(0x0001)
#define CUDART_ONE_FP16 __ushort_as_half(0x3c00)
#define CUDART_MAX_NORMAL_FP16 __ushort_as_half(0x7bff)
#define CUDART_INF_FP16 __ushort_as_half(0x7c00)
#define CUDART_NAN_FP16 __ushort_as_half(0x7fff)

#endif
