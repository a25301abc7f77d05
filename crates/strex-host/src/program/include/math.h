// CUDA's math functions and intrinsics. The C library's are declared here, because parsing <cmath>
// would take longer than compiling most kernels. Overloads for float are templates, so that a source
// can still include <math.h>. A fast intrinsic such as `__expf` is the exact function.

namespace __strex {
template <class A, class B = A> struct Floats {};
template <> struct Floats<float> { typedef float Type; };
template <class... T> using Float = typename Floats<T...>::Type;
}  // namespace __strex

#define STREX_LIBM(result, name, ...)                                                 \
  extern "C" result name(__VA_ARGS__) noexcept __attribute__((visibility("default")));
#define STREX_UNARY(name)                                                             \
  STREX_LIBM(double, name, double) STREX_LIBM(float, name##f, float)                  \
  template <class T> STREX_FN __strex::Float<T> name(T x) { return name##f(x); }
#define STREX_BINARY(name)                                                            \
  STREX_LIBM(double, name, double, double) STREX_LIBM(float, name##f, float, float)   \
  template <class A, class B> STREX_FN __strex::Float<A, B> name(A a, B b) { return name##f(a, b); }
#define STREX_MIXED(name, Second)                                                     \
  STREX_LIBM(double, name, double, Second) STREX_LIBM(float, name##f, float, Second)
#define STREX_ROUNDING(result, name) STREX_LIBM(result, name, double) STREX_LIBM(result, name##f, float)

STREX_UNARY(acos) STREX_UNARY(acosh) STREX_UNARY(asin) STREX_UNARY(asinh) STREX_UNARY(atan)
STREX_UNARY(atanh) STREX_UNARY(cbrt) STREX_UNARY(ceil) STREX_UNARY(cos) STREX_UNARY(cosh)
STREX_UNARY(erf) STREX_UNARY(erfc) STREX_UNARY(exp) STREX_UNARY(exp10) STREX_UNARY(exp2)
STREX_UNARY(expm1) STREX_UNARY(fabs) STREX_UNARY(floor) STREX_UNARY(lgamma) STREX_UNARY(log)
STREX_UNARY(log10) STREX_UNARY(log1p) STREX_UNARY(log2) STREX_UNARY(logb) STREX_UNARY(nearbyint)
STREX_UNARY(rint) STREX_UNARY(round) STREX_UNARY(sin) STREX_UNARY(sinh) STREX_UNARY(sqrt)
STREX_UNARY(tan) STREX_UNARY(tanh) STREX_UNARY(tgamma) STREX_UNARY(trunc)
STREX_BINARY(atan2) STREX_BINARY(copysign) STREX_BINARY(fdim) STREX_BINARY(fmax) STREX_BINARY(fmin)
STREX_BINARY(fmod) STREX_BINARY(hypot) STREX_BINARY(nextafter) STREX_BINARY(pow) STREX_BINARY(remainder)
STREX_MIXED(frexp, int*) STREX_MIXED(ldexp, int) STREX_MIXED(scalbn, int)
STREX_ROUNDING(int, ilogb) STREX_ROUNDING(long, lrint) STREX_ROUNDING(long, lround)
STREX_ROUNDING(long long, llrint) STREX_ROUNDING(long long, llround)
STREX_LIBM(double, fma, double, double, double) STREX_LIBM(float, fmaf, float, float, float)
STREX_LIBM(double, modf, double, double*) STREX_LIBM(float, modff, float, float*)
STREX_LIBM(void, sincos, double, double*, double*) STREX_LIBM(void, sincosf, float, float*, float*)
STREX_LIBM(double, nan, const char*) STREX_LIBM(float, nanf, const char*)
STREX_LIBM(long, labs, long) STREX_LIBM(long long, llabs, long long)

template <class T> STREX_FN __strex::Float<T> fma(T a, T b, T c) { return fmaf(a, b, c); }
// The packs make these lose to the C++ library's templates, where a source includes those.
template <class T, class... None> STREX_FN bool isnan(T x, None...) { return x != x; }
template <class T, class... None> STREX_FN bool isinf(T x, None...) { return __builtin_isinf(+x * 1.0f); }
template <class T, class... None> STREX_FN bool isfinite(T x, None...) { return __builtin_isfinite(+x * 1.0f); }
template <class T, class... None> STREX_FN bool signbit(T x, None...) { return __builtin_signbit(+x * 1.0f); }
template <class T, class... None> STREX_FN T abs(T x, None...) { return x <= 0 ? 0 - x : x; }

// As in CUDA, a NaN loses to a number. The first choice is one instruction, with no branch to mispredict.
template <class A, class B, class... None> STREX_FN auto min(A a, B b, None...) -> decltype(a + b) {
  decltype(a + b) x = a, y = b, least = y < x ? y : x;
  return x != x ? y : least;
}
template <class A, class B, class... None> STREX_FN auto max(A a, B b, None...) -> decltype(a + b) {
  decltype(a + b) x = a, y = b, most = y > x ? y : x;
  return x != x ? y : most;
}

// The C library's are calls, which would keep a ReLU from being vectorised.
#define STREX_INLINED extern inline __attribute__((gnu_inline, always_inline))
extern "C" {
STREX_INLINED float fminf(float a, float b) noexcept { return min(a, b); }
STREX_INLINED float fmaxf(float a, float b) noexcept { return max(a, b); }
}

// What newer C libraries declare too is a template, which loses to their declaration.
#define STREX_DERIVED(name, value)                                        \
  template <class = void> STREX_FN double name(double x) { return value; } \
  template <class = void> STREX_FN float name##f(float x) { return name(double(x)); }
STREX_DERIVED(rsqrt, 1 / sqrt(x))
STREX_DERIVED(rcbrt, 1 / cbrt(x))
STREX_DERIVED(sinpi, x == rint(x) ? 0 * x : sin(remainder(x, 2.0) * 3.141592653589793))
STREX_DERIVED(cospi, sinpi(0.5 - fabs(remainder(x, 2.0))))
STREX_DERIVED(normcdf, 0.5 * erfc(x * -0.7071067811865476))

// The C library's headers declare these names too, so they cannot be static.
#define STREX_FAST(name) extern "C" inline float __##name(float x) noexcept { return name(x); }
STREX_FAST(expf) STREX_FAST(exp10f) STREX_FAST(logf) STREX_FAST(log2f) STREX_FAST(log10f)
STREX_FAST(sinf) STREX_FAST(cosf) STREX_FAST(tanf) STREX_FAST(tanhf)
extern "C" inline float __powf(float x, float y) noexcept { return powf(x, y); }
extern "C" inline void __sincosf(float x, float* s, float* c) noexcept { sincosf(x, s, c); }

STREX_FN float __fdividef(float a, float b) { return a / b; }
STREX_FN float fdividef(float a, float b) { return a / b; }
STREX_FN float __saturatef(float x) { return x > 0 ? (x < 1 ? x : 1) : 0; }
STREX_FN float __frsqrt_rn(float x) { return rsqrtf(x); }
STREX_FN float __fmaf_rn(float a, float b, float c) { return fmaf(a, b, c); }
STREX_FN double __fma_rn(double a, double b, double c) { return fma(a, b, c); }

#define STREX_NEAREST(p, T)                               \
  STREX_FN T __##p##add_rn(T a, T b) { return a + b; }    \
  STREX_FN T __##p##sub_rn(T a, T b) { return a - b; }    \
  STREX_FN T __##p##mul_rn(T a, T b) { return a * b; }    \
  STREX_FN T __##p##div_rn(T a, T b) { return a / b; }    \
  STREX_FN T __##p##rcp_rn(T x) { return 1 / x; }         \
  STREX_FN T __##p##sqrt_rn(T x) { return sqrt(x); }
STREX_NEAREST(f, float)
STREX_NEAREST(d, double)

// Conversions to integers saturate, and a NaN gives zero.
#define STREX_CONVERT(F, name, I, low, high)                                                      \
  STREX_FN I __##F##2##name##_rz(F x) { return x != x ? 0 : x <= F(low) ? low : x >= F(high) ? high : (I)x; } \
  STREX_FN I __##F##2##name##_rn(F x) { return __##F##2##name##_rz(rint(x)); }                    \
  STREX_FN I __##F##2##name##_rd(F x) { return __##F##2##name##_rz(floor(x)); }                   \
  STREX_FN I __##F##2##name##_ru(F x) { return __##F##2##name##_rz(ceil(x)); }                    \
  STREX_FN F __##name##2##F##_rn(I x) { return F(x); }
#define STREX_CONVERSIONS(F)                                                     \
  STREX_CONVERT(F, int, int, -__INT_MAX__ - 1, __INT_MAX__)                      \
  STREX_CONVERT(F, uint, unsigned, 0u, ~0u)                                      \
  STREX_CONVERT(F, ll, long long, -__LONG_LONG_MAX__ - 1, __LONG_LONG_MAX__)     \
  STREX_CONVERT(F, ull, unsigned long long, 0ull, ~0ull)
STREX_CONVERSIONS(float)
STREX_CONVERSIONS(double)
STREX_FN float __double2float_rn(double x) { return float(x); }

#define STREX_REINTERPRET(F, name, I)                                    \
  STREX_FN I __##F##_as_##name(F x) { return __strex::bit_cast<I>(x); }  \
  STREX_FN F __##name##_as_##F(I x) { return __strex::bit_cast<F>(x); }
STREX_REINTERPRET(float, int, int)
STREX_REINTERPRET(float, uint, unsigned)
STREX_REINTERPRET(double, longlong, long long)

STREX_FN int __popc(unsigned x) { return __builtin_popcount(x); }
STREX_FN int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
STREX_FN int __clz(int x) { return x ? __builtin_clz(x) : 32; }
STREX_FN int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
STREX_FN int __ffs(int x) { return __builtin_ffs(x); }
STREX_FN int __ffsll(long long x) { return __builtin_ffsll(x); }
STREX_FN unsigned long long __brevll(unsigned long long x) {
  x = (x & 0x5555555555555555) << 1 | (x >> 1 & 0x5555555555555555);
  x = (x & 0x3333333333333333) << 2 | (x >> 2 & 0x3333333333333333);
  return __builtin_bswap64((x & 0x0f0f0f0f0f0f0f0f) << 4 | (x >> 4 & 0x0f0f0f0f0f0f0f0f));
}
STREX_FN unsigned __brev(unsigned x) { return __brevll(x) >> 32; }
STREX_FN int __mulhi(int a, int b) { return (long long)a * b >> 32; }
STREX_FN unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
STREX_FN long long __mul64hi(long long a, long long b) { return (__int128)a * b >> 64; }
STREX_FN unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return (unsigned __int128)a * b >> 64;
}
STREX_FN unsigned __umul24(unsigned a, unsigned b) { return (a & 0xffffff) * (b & 0xffffff); }
STREX_FN int __mul24(int a, int b) { return (long long)(int(unsigned(a) << 8) >> 8) * (int(unsigned(b) << 8) >> 8); }
STREX_FN unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
  return ((unsigned long long)high << 32 | low) << (shift & 31) >> 32;
}
STREX_FN unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return ((unsigned long long)high << 32 | low) >> (shift & 31);
}
STREX_FN unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors) {
  unsigned long long bytes = (unsigned long long)high << 32 | low;
  unsigned picked = 0;
  for (int i = 0; i < 4; i++) picked |= unsigned(bytes >> 8 * (selectors >> 4 * i & 7) & 0xff) << 8 * i;
  return picked;
}
