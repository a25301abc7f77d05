// Arithmetic and conversions that round up (`_ru`), down (`_rd`) or towards zero (`_rz`), for the
// CPU and AMD.
//
// Each takes the nearest result, finds exactly on which side of it the true one lies, and steps to
// the neighbour if the direction asks for that.

#ifndef STREX_ROUNDING_MODES
#define STREX_ROUNDING_MODES

#ifdef __clang__
#define STREX_UNFUSED _Pragma("clang fp contract(off)")
#else
#define STREX_UNFUSED
#endif

namespace __strex {

// `error` has the sign of the true result less `nearest`. A NaN counts as no error.
template <class F> STREX_INLINE F directed(F nearest, double error, cudaRoundMode mode) {
  bool up = mode == cudaRoundPosInf || (mode == cudaRoundZero && nearest < 0);
  bool down = mode == cudaRoundMinInf || (mode == cudaRoundZero && nearest > 0);
  return up && error > 0 ? nextafter(nearest, F(INFINITY)) : down && error < 0 ? nextafter(nearest, -F(INFINITY)) : nearest;
}

// What rounding took from `a + b`.
STREX_INLINE double sum_error(double a, double b) {
  STREX_UNFUSED
  return fabs(a) < fabs(b) ? a - ((a + b) - b) : b - ((a + b) - a);
}

// The sign of `a · b − c`, where c is near the product. Scaling keeps the difference from underflowing.
STREX_INLINE double product_error(double a, double b, double c) {
  int first, second;
  a = frexp(a, &first), b = frexp(b, &second);
  return fma(a, b, -ldexp(c, -first - second));
}

template <class F> STREX_INLINE F directed_fma(F a, F b, F c, cudaRoundMode mode) {
  STREX_UNFUSED
  // Rounding down is the mirror of rounding up, which also gives an exact zero its sign.
  F sign = mode == cudaRoundMinInf ? -1 : 1;
  a *= sign, c *= sign;
  F nearest = fma(a, b, c);
  double high = double(a) * b, low = fma(double(a), double(b), -high), rest = c + low;
  double error = (((high + rest) - nearest) + sum_error(high, rest)) + sum_error(c, low);
  if (isinf(nearest) && isfinite(a) && isfinite(b) && isfinite(c)) error = -nearest;
  return sign * directed(nearest, error, sign < 0 ? cudaRoundPosInf : mode);
}

template <class F> STREX_INLINE F directed_mul(F a, F b, cudaRoundMode mode) {
  return directed(a * b, product_error(a, b, a * b), mode);
}

template <class F> STREX_INLINE F directed_div(F a, F b, cudaRoundMode mode) {
  F nearest = a / b;
  if (b == 0 || !isfinite(a) || !isfinite(b)) return nearest;
  double excess = nearest == 0 ? -a : product_error(nearest, b, a);
  return directed(nearest, b < 0 ? excess : -excess, mode);
}

template <class F> STREX_INLINE F directed_sqrt(F x, cudaRoundMode mode) {
  F nearest = __builtin_sqrt(x);
  return directed(nearest, -product_error(nearest, nearest, x), mode);
}

template <class F, class I> STREX_INLINE F directed_from(I x, cudaRoundMode mode) {
  F nearest = F(x);
  bool is_beyond = nearest >= F(greatest_of<I>);
  return directed(nearest, is_beyond || x < I(nearest) ? -1 : x > I(nearest), mode);
}

}  // namespace __strex

#define STREX_DIRECTED_ARITHMETIC(p, fused, F, r, mode)                                       \
  STREX_API F fused##_##r(F a, F b, F c) { return __strex::directed_fma(a, b, c, mode); }     \
  STREX_API F __##p##add_##r(F a, F b) { return fused##_##r(a, F(1), b); }                    \
  STREX_API F __##p##sub_##r(F a, F b) { return fused##_##r(a, F(1), -b); }                   \
  STREX_API F __##p##mul_##r(F a, F b) { return __strex::directed_mul(a, b, mode); }          \
  STREX_API F __##p##div_##r(F a, F b) { return __strex::directed_div(a, b, mode); }          \
  STREX_API F __##p##rcp_##r(F x) { return __strex::directed_div(F(1), x, mode); }            \
  STREX_API F __##p##sqrt_##r(F x) { return __strex::directed_sqrt(x, mode); }
#define STREX_DIRECTED_FROM(name, I, F, r, mode) \
  STREX_API F __##name##2##F##_##r(I x) { return __strex::directed_from<F>(x, mode); }
#define STREX_DIRECTED(r, mode)                                                               \
  STREX_DIRECTED_ARITHMETIC(f, __fmaf, float, r, mode)                                        \
  STREX_DIRECTED_ARITHMETIC(d, __fma, double, r, mode)                                        \
  STREX_DIRECTED_FROM(int, int, float, r, mode) STREX_DIRECTED_FROM(uint, unsigned, float, r, mode) \
  STREX_DIRECTED_FROM(ll, long long, float, r, mode) STREX_DIRECTED_FROM(ull, unsigned long long, float, r, mode) \
  STREX_DIRECTED_FROM(ll, long long, double, r, mode) STREX_DIRECTED_FROM(ull, unsigned long long, double, r, mode) \
  STREX_API float __fmaf_ieee_##r(float a, float b, float c) { return __fmaf_##r(a, b, c); }  \
  STREX_API float __double2float_##r(double x) { return __strex::directed(float(x), x - float(x), mode); }
STREX_DIRECTED(rz, cudaRoundZero)
STREX_DIRECTED(ru, cudaRoundPosInf)
STREX_DIRECTED(rd, cudaRoundMinInf)
STREX_API float __fmaf_ieee_rn(float a, float b, float c) { return fmaf(a, b, c); }

#endif
