// The formats of the 16-bit floats, and rounding to them.
//
// A format has two primitives: `widen` to a float, and `nearest` from one. A float has more than
// twice their digits, so a sum, product, quotient or root that goes through it is rounded correctly.
// Wider values first become a float that is "rounded to odd": its last bit is set if it is inexact.
// That never lands on a tie or on a 16-bit value by accident, so a second rounding does no harm.

#ifndef STREX_NARROW_FORMATS
#define STREX_NARROW_FORMATS

namespace __strex {

// Drops the low bits, rounding to the nearest and to even on a tie.
STREX_INLINE unsigned drop_bits(unsigned bits, int dropped) {
  return (bits + (1u << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
}

struct Binary16 {
  static constexpr unsigned short infinity = 0x7c00;
  static constexpr int digits = 11;
#if defined(STREX_CUDA)
  STREX_INLINE float widen(unsigned short bits) {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
  }
  STREX_INLINE unsigned short nearest(float x) {
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return bits;
  }
#elif defined(STREX_ROCM)
  STREX_INLINE float widen(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
  STREX_INLINE unsigned short nearest(float x) { return __builtin_bit_cast(unsigned short, _Float16(x)); }
#else
  // The CPU's runtime has these, in strex-host's binary16.h.
  STREX_INLINE float widen(unsigned short bits) { return from_half(bits); }
  STREX_INLINE unsigned short nearest(float x) { return to_half(x); }
#endif
};

struct Brain16 {
  static constexpr unsigned short infinity = 0x7f80;
  static constexpr int digits = 8;
  STREX_INLINE float widen(unsigned short bits) { return __uint_as_float(unsigned(bits) << 16); }
  STREX_INLINE unsigned short nearest(float x) {
#if defined(STREX_CUDA) && __CUDA_ARCH__ >= 800
    unsigned short bits;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return bits;
#else
    return x != x ? 0x7fff : drop_bits(__float_as_uint(x), 16);
#endif
  }
};

// The true value, which is `nearest + error`, rounded to odd. A NaN counts as no error.
template <class Error> STREX_INLINE float to_odd(float nearest, Error error) {
  unsigned bits = __float_as_uint(nearest);
  if (!(error < 0 || error > 0)) return nearest;
  return __uint_as_float((bits - ((error < 0) != (bits >> 31))) | 1);
}

STREX_INLINE float to_odd(float x) { return x; }
STREX_INLINE float to_odd(double x) { return to_odd(float(x), x - float(x)); }

template <class I, If<is_integer<I>> = 0> STREX_INLINE float to_odd(I x) {
  if (sizeof(I) <= 2) return float(x);
  bool is_negative = x < I(1) && x != 0;
  unsigned long long size = is_negative ? 0ull - x : x;
  int excess = 40 - __clzll(size | 0xffffff);
  unsigned long long kept = size >> excess << excess;
  float value = float(kept | (unsigned long long)(kept != size) << excess);
  return is_negative ? -value : value;
}

template <class Format> STREX_INLINE unsigned short round_to(float x, cudaRoundMode mode) {
  unsigned short bits = Format::nearest(x);
  float size = fabsf(Format::widen(bits));
  if (mode == cudaRoundNearest) return bits;
  bool is_outward = mode == (x < 0 ? cudaRoundMinInf : cudaRoundPosInf);
  return is_outward ? bits + (size < fabsf(x)) : bits - (size > fabsf(x));
}

// `a · b + c` for 16-bit operands, whose product a float holds exactly.
STREX_INLINE float fused_to_odd(float a, float b, float c) {
  float product = a * b, sum = fmaf(a, b, c);
  float error = fabsf(product) < fabsf(c) ? product - (sum - c) : c - (sum - product);
  return isinf(product) ? sum : to_odd(sum, error);
}

// Drops the fraction. The result saturates, and a NaN gives zero.
template <class I> STREX_INLINE I to_integer(float x) {
  return x != x ? 0 : x <= float(least_of<I>) ? least_of<I> : x >= float(greatest_of<I>) ? greatest_of<I> : I(x);
}
template <> STREX_METHOD bool to_integer<bool>(float x) { return x != 0; }

template <class Word, class T, class Step> STREX_INLINE T update_as(T* address, Step step) {
  for (Word old = *(volatile Word*)address;;) {
    Word seen = atomicCAS((Word*)address, old, recast<Word>(step(recast<T>(old))));
    if (seen == old) return recast<T>(old);
    old = seen;
  }
}

}  // namespace __strex

#endif
