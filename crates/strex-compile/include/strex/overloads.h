// What nvcc gets from the C++ library's <cmath>, and the backends' own headers lack.
//
// The empty packs make these lose to any other template of the same name.

#ifndef STREX_OVERLOADS
#define STREX_OVERLOADS

#ifdef STREX_CUDA
// An integer counts as a double, and so does a float beside a double. NVRTC finds these ambiguous.
#define STREX_OF_INTEGER(name) \
  template <class I, class... None, __strex::If<__strex::is_integer<I>> = 0> STREX_INLINE auto name(I x, None...) { return name(double(x)); }
#define STREX_OF_MIXED(name)                                                                                 \
  template <class A, class B, class... None, __strex::If<__strex::are_mixed<A, B>> = 0>                      \
  STREX_INLINE double name(A a, B b, None...) { return name(double(a), double(b)); }

namespace __strex {
template <class A, class B> constexpr bool are_mixed =
    is_integer<A> ? is_integer<B> : is_number<A> && is_number<B> && !is_integer<B> && !is_same<A, B>;
}  // namespace __strex

STREX_OF_INTEGER(acos) STREX_OF_INTEGER(acosh) STREX_OF_INTEGER(asin) STREX_OF_INTEGER(asinh)
STREX_OF_INTEGER(atan) STREX_OF_INTEGER(atanh) STREX_OF_INTEGER(cbrt) STREX_OF_INTEGER(ceil)
STREX_OF_INTEGER(cos) STREX_OF_INTEGER(cosh) STREX_OF_INTEGER(erf) STREX_OF_INTEGER(erfc)
STREX_OF_INTEGER(exp) STREX_OF_INTEGER(exp2) STREX_OF_INTEGER(expm1) STREX_OF_INTEGER(fabs)
STREX_OF_INTEGER(floor) STREX_OF_INTEGER(lgamma) STREX_OF_INTEGER(log) STREX_OF_INTEGER(log10)
STREX_OF_INTEGER(log1p) STREX_OF_INTEGER(log2) STREX_OF_INTEGER(nearbyint) STREX_OF_INTEGER(rint)
STREX_OF_INTEGER(round) STREX_OF_INTEGER(sin) STREX_OF_INTEGER(sinh) STREX_OF_INTEGER(sqrt)
STREX_OF_INTEGER(tan) STREX_OF_INTEGER(tanh) STREX_OF_INTEGER(tgamma) STREX_OF_INTEGER(trunc)
STREX_OF_INTEGER(isfinite) STREX_OF_INTEGER(isinf) STREX_OF_INTEGER(isnan) STREX_OF_INTEGER(signbit)
STREX_OF_MIXED(atan2) STREX_OF_MIXED(copysign) STREX_OF_MIXED(fdim) STREX_OF_MIXED(fmax) STREX_OF_MIXED(fmin)
STREX_OF_MIXED(fmod) STREX_OF_MIXED(hypot) STREX_OF_MIXED(pow) STREX_OF_MIXED(remainder)
#endif

#define STREX_QUIET_TEST(name, formula) \
  template <class A, class B, class... None> STREX_INLINE bool name(A a, B b, None...) { return formula; }
STREX_QUIET_TEST(isgreater, a > b) STREX_QUIET_TEST(isgreaterequal, a >= b)
STREX_QUIET_TEST(isless, a < b) STREX_QUIET_TEST(islessequal, a <= b)
STREX_QUIET_TEST(islessgreater, a < b || a > b) STREX_QUIET_TEST(isunordered, a != a || b != b)

// The numbers are those of FP_NAN to FP_NORMAL, which the CPU has only once a source includes <cmath>.
template <class T, class... None> STREX_INLINE int fpclassify(T x, None...) {
  double size = fabs(double(x)), least = __strex::is_same<T, float> ? FLT_MIN : DBL_MIN;
  return x != x ? 0 : size == HUGE_VAL ? 1 : size == 0 ? 2 : size < least ? 3 : 4;
}
template <class T, class... None> STREX_INLINE bool isnormal(T x, None...) { return fpclassify(x) == 4; }

#endif
