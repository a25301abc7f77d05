// Conversions between float and the bits of an f16. Every way to do one gives the same bits.

namespace __strex {

// Drops the low bits, rounding to the nearest and to even on a tie.
STREX_FN unsigned round_off(unsigned bits, int dropped) {
  return (bits + (1u << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
}

#ifdef STREX_F16C
// A compiler can vectorise the arithmetic below, but not the processor's conversions. So those are used
// everywhere but in entry.h's loop over a row, where the compiler knows that no thread has a stack.
STREX_FN bool is_in_row_loop() { return __builtin_constant_p(!running.thread) && !running.thread; }
#endif

STREX_FN float from_half(unsigned short bits) {
#ifdef STREX_F16C
  if (!is_in_row_loop()) {
    float x = __uint_as_float(bits);
    __asm__("vcvtph2ps %0, %0" : "+x"(x));
    // The instruction would make a signalling NaN quiet.
    return __builtin_expect(x != x, 0) ? __uint_as_float(unsigned(short(bits)) << 13 | 0x7f800000) : x;
  }
#endif
  unsigned size = (bits & 0x7fff) << 13;
  float x = size >= 0x0f800000 ? __uint_as_float(size | 0x7f800000) : __uint_as_float(size) * 0x1p112f;
  return __uint_as_float(__float_as_uint(x) | unsigned(bits & 0x8000) << 16);
}

STREX_FN unsigned short to_half(float x) {
  if (x != x) return 0x7fff;
#ifdef STREX_F16C
  if (!is_in_row_loop()) {
    __asm__("vcvtps2ph $0, %0, %0" : "+x"(x));
    return __float_as_uint(x);
  }
#endif
  unsigned sign = __float_as_uint(x) >> 16 & 0x8000;
  float size = fabsf(x);
  if (size >= 65520.0f) return sign | 0x7c00;
  if (size < 0x1p-14f) return sign | unsigned(rintf(size * 0x1p24f));
  return sign | round_off(__float_as_uint(size * 0x1p-112f), 13);
}

}  // namespace __strex
