// The scalar parts of <cuda_fp16.h> and <cuda_bf16.h>. Arithmetic goes through float.
#pragma once

namespace __strex {

STREX_FN float from_bfloat16(unsigned short bits) { return __uint_as_float(unsigned(bits) << 16); }
STREX_FN unsigned short to_bfloat16(float x) { return x != x ? 0x7fff : round_off(__float_as_uint(x), 16); }

}  // namespace __strex

#define STREX_NARROW_OPERATOR(T, op, name)                                \
  STREX_FN T operator op(T a, T b) { return float(a) op float(b); }       \
  STREX_FN T& operator op##=(T& a, T b) { return a = a op b; }            \
  STREX_FN T __h##name(T a, T b) { return a op b; }
#define STREX_NARROW_COMPARISON(T, op, name) STREX_FN bool __h##name(T a, T b) { return float(a) op float(b); }
#define STREX_NARROW_UNARY(T, name, function) STREX_FN T name(T x) { return function(float(x)); }

#define STREX_NARROW(T, name)                                                                \
  struct T {                                                                                 \
    unsigned short __bits;                                                                   \
    T() = default;                                                                           \
    T(float x) : __bits(__strex::to_##name(x)) {}                                            \
    operator float() const { return __strex::from_##name(__bits); }                          \
  };                                                                                         \
  struct alignas(4) T##2 { T x, y; };                                                        \
  STREX_FN T __float2##name(float x) { return x; }                                           \
  STREX_FN T __float2##name##_rn(float x) { return x; }                                      \
  STREX_FN float __##name##2float(T x) { return x; }                                         \
  STREX_FN T##2 __floats2##name##2_rn(float x, float y) { return {x, y}; }                   \
  STREX_FN float2 __##name##22float2(T##2 v) { return {v.x, v.y}; }                          \
  STREX_FN unsigned short __##name##_as_ushort(T x) { return x.__bits; }                     \
  STREX_FN T __ushort_as_##name(unsigned short bits) { return __strex::bit_cast<T>(bits); }  \
  STREX_NARROW_OPERATOR(T, +, add) STREX_NARROW_OPERATOR(T, -, sub)                          \
  STREX_NARROW_OPERATOR(T, *, mul) STREX_NARROW_OPERATOR(T, /, div)                          \
  STREX_NARROW_COMPARISON(T, ==, eq) STREX_NARROW_COMPARISON(T, <, lt)                       \
  STREX_NARROW_COMPARISON(T, <=, le) STREX_NARROW_COMPARISON(T, >, gt)                       \
  STREX_NARROW_COMPARISON(T, >=, ge)                                                         \
  STREX_NARROW_UNARY(T, operator-, -) STREX_NARROW_UNARY(T, __hneg, -)                       \
  STREX_NARROW_UNARY(T, __habs, fabsf) STREX_NARROW_UNARY(T, hexp, expf)                     \
  STREX_NARROW_UNARY(T, hlog, logf) STREX_NARROW_UNARY(T, hsqrt, sqrtf)                      \
  STREX_FN T __hmax(T a, T b) { return fmaxf(a, b); }                                        \
  STREX_FN T __hmin(T a, T b) { return fminf(a, b); }                                        \
  STREX_FN T __hfma(T a, T b, T c) { return fmaf(a, b, c); }

STREX_NARROW(__half, half)
STREX_NARROW(__nv_bfloat16, bfloat16)
typedef __half half;
typedef __half2 half2;
typedef __nv_bfloat16 nv_bfloat16;
