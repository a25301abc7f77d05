// The 8-bit floats, which are only stored and converted. The guard is the one that sources test for.
//
// E5M2 is the upper byte of a 16-bit float. E4M3 has no infinity: its last code is a NaN, and the
// one before is 448.

#ifndef __CUDA_FP8_H__
#define __CUDA_FP8_H__

#include <cuda_bf16.h>
#include <strex/narrow.h>

typedef unsigned char __nv_fp8_storage_t;
typedef unsigned short __nv_fp8x2_storage_t;
typedef unsigned __nv_fp8x4_storage_t;
enum __nv_saturation_t { __NV_NOSAT, __NV_SATFINITE };
enum __nv_fp8_interpretation_t { __NV_E4M3, __NV_E5M2 };

STREX_API __nv_fp8_storage_t __nv_cvt_float_to_fp8(float x, __nv_saturation_t saturation, __nv_fp8_interpretation_t kind) {
  if (x != x) return 0x7f;
  unsigned digits = kind == __NV_E4M3 ? 3 : 2, bias = kind == __NV_E4M3 ? 7 : 15;
  unsigned last = kind == __NV_E4M3 ? 0x7e : 0x7b, bits = __float_as_uint(fabsf(x));
  bool is_subnormal = bits < (128 - bias) << 23;
  unsigned code = is_subnormal ? unsigned(rintf(fabsf(x) * float(1u << (bias - 1 + digits))))
                               : __strex::drop_bits(bits - ((127 - bias) << 23), 23 - digits);
  // The code after the last is the infinity, or else the NaN.
  if (code > last) code = last + (saturation == __NV_NOSAT);
  return (__float_as_uint(x) >> 24 & 0x80) | code;
}

STREX_API __half_raw __nv_cvt_fp8_to_halfraw(__nv_fp8_storage_t code, __nv_fp8_interpretation_t kind) {
  if ((code & 0x7f) > (kind == __NV_E4M3 ? 0x7e : 0x7c)) return {0x7fff};
  if (kind == __NV_E5M2) return {(unsigned short)(code << 8)};
  // In a 16-bit float's fields, the exponent and the digits give 2⁻⁸ of the value.
  return __half(__strex::Binary16::widen((code & 0x80) << 8 | (code & 0x7f) << 7) * 256);
}

STREX_API __half2_raw __nv_cvt_fp8x2_to_halfraw2(__nv_fp8x2_storage_t codes, __nv_fp8_interpretation_t kind) {
  return {__nv_cvt_fp8_to_halfraw(codes, kind).x, __nv_cvt_fp8_to_halfraw(codes >> 8, kind).x};
}

#define STREX_TO_FP8(name, T, as_float)                                                                       \
  STREX_API __nv_fp8_storage_t __nv_cvt_##name##_to_fp8(T x, __nv_saturation_t saturation, __nv_fp8_interpretation_t kind) { \
    return __nv_cvt_float_to_fp8(as_float(x), saturation, kind);                                              \
  }
STREX_TO_FP8(double, double, __strex::to_odd)
STREX_TO_FP8(halfraw, __half_raw, __half2float)
STREX_TO_FP8(bfloat16raw, __nv_bfloat16_raw, __bfloat162float)

#define STREX_TO_FP8_PAIR(name, Pair)                                                                         \
  STREX_API __nv_fp8x2_storage_t __nv_cvt_##name##2_to_fp8x2(Pair v, __nv_saturation_t saturation, __nv_fp8_interpretation_t kind) { \
    return __nv_cvt_##name##_to_fp8({v.x}, saturation, kind) | __nv_cvt_##name##_to_fp8({v.y}, saturation, kind) << 8; \
  }
STREX_TO_FP8_PAIR(float, float2)
STREX_TO_FP8_PAIR(double, double2)
STREX_TO_FP8_PAIR(halfraw, __half2_raw)
STREX_TO_FP8_PAIR(bfloat16raw, __nv_bfloat162_raw)

// The constructors saturate.
#define STREX_FP8(name, kind)                                                                                  \
  struct __nv_fp8_##name {                                                                                     \
    __nv_fp8_storage_t __x;                                                                                    \
    __nv_fp8_##name() = default;                                                                               \
    STREX_METHOD explicit __nv_fp8_##name(float x) : __x(__nv_cvt_float_to_fp8(x, __NV_SATFINITE, kind)) {}    \
    template <class N, __strex::If<__strex::is_number<N>> = 0>                                                 \
    STREX_METHOD explicit __nv_fp8_##name(N x) : __nv_fp8_##name(__strex::to_odd(x)) {}                        \
    STREX_METHOD explicit __nv_fp8_##name(__half x) : __nv_fp8_##name(float(x)) {}                             \
    STREX_METHOD explicit __nv_fp8_##name(__nv_bfloat16 x) : __nv_fp8_##name(float(x)) {}                      \
    STREX_METHOD explicit operator __half() const { return __nv_cvt_fp8_to_halfraw(__x, kind); }               \
    STREX_METHOD explicit operator float() const { return operator __half(); }                                 \
    STREX_METHOD explicit operator double() const { return operator float(); }                                 \
    STREX_METHOD explicit operator __nv_bfloat16() const { return operator float(); }                          \
    template <class I, __strex::If<__strex::is_integer<I>> = 0>                                                \
    STREX_METHOD explicit operator I() const { return __strex::to_integer<I>(operator float()); }              \
  };                                                                                                           \
  struct __nv_fp8x2_##name {                                                                                   \
    __nv_fp8x2_storage_t __x;                                                                                  \
    __nv_fp8x2_##name() = default;                                                                             \
    template <class Pair, class = decltype(Pair::y)>                                                           \
    STREX_METHOD explicit __nv_fp8x2_##name(Pair v) : __x(__nv_fp8_##name(v.x).__x | __nv_fp8_##name(v.y).__x << 8) {} \
    STREX_METHOD explicit operator __half2() const { return __nv_cvt_fp8x2_to_halfraw2(__x, kind); }           \
    STREX_METHOD explicit operator float2() const { return __half22float2(operator __half2()); }               \
  };                                                                                                           \
  struct __nv_fp8x4_##name {                                                                                   \
    __nv_fp8x4_storage_t __x;                                                                                  \
    __nv_fp8x4_##name() = default;                                                                             \
    template <class Pair> STREX_METHOD explicit __nv_fp8x4_##name(Pair low, Pair high)                         \
        : __x(__nv_fp8x2_##name(low).__x | unsigned(__nv_fp8x2_##name(high).__x) << 16) {}                     \
    template <class Four, class = decltype(Four::w)> STREX_METHOD explicit __nv_fp8x4_##name(Four v)           \
        : __x(__nv_fp8x2_##name(v).__x | __nv_fp8_##name(v.z).__x << 16 | unsigned(__nv_fp8_##name(v.w).__x) << 24) {} \
    STREX_METHOD explicit operator float4() const {                                                            \
      __half2 low = __nv_cvt_fp8x2_to_halfraw2(__x, kind), high = __nv_cvt_fp8x2_to_halfraw2(__x >> 16, kind); \
      return make_float4(low.x, low.y, high.x, high.y);                                                        \
    }                                                                                                          \
  };
STREX_FP8(e4m3, __NV_E4M3)
STREX_FP8(e5m2, __NV_E5M2)

#endif
