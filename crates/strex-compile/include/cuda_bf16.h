// The 16-bit float that has a float's range. The guard is the one that sources test for.

#ifndef __CUDA_BF16_H__
#define __CUDA_BF16_H__

#include <cuda_fp16.h>
#include <strex/narrow.h>

#define STREX_H __nv_bfloat16
#define STREX_H2 __nv_bfloat162
#define STREX_RAW __nv_bfloat16_raw
#define STREX_RAW2 __nv_bfloat162_raw
#define STREX_FORMAT __strex::Brain16
#define STREX_NAME(before, after) before##bfloat16##after
#include <strex/narrow_api.h>

STREX_API __nv_bfloat162 __bfloat162bfloat162(__nv_bfloat16 x) { return {x, x}; }

typedef __nv_bfloat16 nv_bfloat16;
typedef __nv_bfloat162 nv_bfloat162;

#define CUDART_ZERO_BF16 __ushort_as_bfloat16(0x0000)
#define CUDART_NEG_ZERO_BF16 __ushort_as_bfloat16(0x8000)
#define CUDART_MIN_DENORM_BF16 __ushort_as_bfloat16(0x0001)
#define CUDART_ONE_BF16 __ushort_as_bfloat16(0x3f80)
#define CUDART_MAX_NORMAL_BF16 __ushort_as_bfloat16(0x7f7f)
#define CUDART_INF_BF16 __ushort_as_bfloat16(0x7f80)
#define CUDART_NAN_BF16 __ushort_as_bfloat16(0x7fff)

#endif
