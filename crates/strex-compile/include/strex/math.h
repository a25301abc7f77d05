// The rest of CUDA's math library, for the CPU and AMD. HIP has nearly all of it already.

#ifndef STREX_MATH
#define STREX_MATH

#ifdef STREX_HOST
STREX_MIXED(scalbln, long)
STREX_LIBM(double, remquo, double, double, int*) STREX_LIBM(float, remquof, float, float, int*)
STREX_LIBM(double, j0, double) STREX_LIBM(double, j1, double) STREX_LIBM(double, jn, int, double)
STREX_LIBM(double, y0, double) STREX_LIBM(double, y1, double) STREX_LIBM(double, yn, int, double)
STREX_LIBM(float, j0f, float) STREX_LIBM(float, j1f, float) STREX_LIBM(float, jnf, int, float)
STREX_LIBM(float, y0f, float) STREX_LIBM(float, y1f, float) STREX_LIBM(float, ynf, int, float)

namespace __strex {

constexpr double root_of_pi = 1.772453850905516;

// exp(x²) · erfc(x). Where the first factor nears overflow, the asymptotic series takes over.
static inline double scaled_erfc(double x) {
  if (x < -27) return HUGE_VAL;
  if (x < 25) return exp(x * x) * erfc(x) * (1 + fma(x, x, -(x * x)));
  double sum = 1;
  for (int n = 8; n > 0; n--) sum = 1 - sum * (n - 0.5) / x / x;
  return sum / x / root_of_pi;
}

// Newton's method on erf, for |p| up to a half.
static inline double invert_erf(double p) {
  double x = p * root_of_pi / 2;
  for (int step = 0; step < 5; step++) x -= (erf(x) - p) * exp(x * x) * root_of_pi / 2;
  return x;
}

// In the tails, Newton's method runs on the logarithm of erfc, which is nearly a parabola.
static inline double invert_erfc(double p) {
  if (p >= 0.5 && p <= 1.5) return invert_erf(1 - p);
  if (p > 1) return -invert_erfc(2 - p);
  double x = sqrt(-log(p));
  for (int step = 0; step < 7 && p > 0; step++) {
    double scaled = scaled_erfc(x);
    x += (log(scaled) - x * x - log(p)) * scaled * root_of_pi / 2;
  }
  return x;
}

// The modified Bessel function of order 0 or 1, by its power series, whose terms have one sign.
static inline double bessel_i(int order, double x) {
  double term = order ? x / 2 : 1, sum = term;
  for (double k = 1; fabs(term) > fabs(sum) * 0x1p-56; k++) sum += term *= x * x / (4 * k * (k + order));
  return x != x ? x : sum;
}

template <class T> static inline double length(int count, const T* parts) {
  double total = 0;
  for (int i = 0; i < count; i++) total = hypot(total, double(parts[i]));
  return total;
}

}  // namespace __strex

// The overloads for float of functions that the CPU's runtime has only under their names in C.
#define STREX_ON_FLOAT(name, parameters, arguments) \
  template <class T, class... None> STREX_INLINE auto name parameters -> decltype(__strex::Float<T>(), name##f arguments) { return name##f arguments; }
#define STREX_ON_ONE_FLOAT(name) STREX_ON_FLOAT(name, (T x, None...), (x))

STREX_DERIVED(erfcx, __strex::scaled_erfc(x))
STREX_DERIVED(erfcinv, __strex::invert_erfc(x))
STREX_DERIVED(erfinv, fabs(x) <= 0.5 ? __strex::invert_erf(x) : copysign(erfcinv(1 - fabs(x)), x) + 0 * sqrt(1 - fabs(x)))
STREX_DERIVED(normcdfinv, -M_SQRT2 * erfcinv(2 * x))
STREX_DERIVED(cyl_bessel_i0, __strex::bessel_i(0, x))
STREX_DERIVED(cyl_bessel_i1, __strex::bessel_i(1, x))

#define STREX_OF_TYPE(T, f)                                                                          \
  STREX_API T norm##f(int count, const T* parts) { return __strex::length(count, parts); }           \
  STREX_API T rnorm##f(int count, const T* parts) { return 1 / __strex::length(count, parts); }      \
  STREX_API T rhypot##f(T a, T b) { return 1 / hypot(double(a), double(b)); }                        \
  STREX_API T norm3d##f(T a, T b, T c) { T parts[] = {a, b, c}; return norm##f(3, parts); }          \
  STREX_API T rnorm3d##f(T a, T b, T c) { T parts[] = {a, b, c}; return rnorm##f(3, parts); }        \
  STREX_API T norm4d##f(T a, T b, T c, T d) { T parts[] = {a, b, c, d}; return norm##f(4, parts); }  \
  STREX_API T rnorm4d##f(T a, T b, T c, T d) { T parts[] = {a, b, c, d}; return rnorm##f(4, parts); } \
  STREX_API void sincospi##f(T x, T* sine, T* cosine) { *sine = sinpi##f(x), *cosine = cospi##f(x); }
STREX_OF_TYPE(double, )
STREX_OF_TYPE(float, f)

STREX_ON_ONE_FLOAT(ilogb) STREX_ON_ONE_FLOAT(lrint) STREX_ON_ONE_FLOAT(lround)
STREX_ON_ONE_FLOAT(llrint) STREX_ON_ONE_FLOAT(llround)
STREX_ON_FLOAT(ldexp, (T x, int n, None...), (x, n)) STREX_ON_FLOAT(scalbn, (T x, int n, None...), (x, n))
STREX_ON_FLOAT(frexp, (T x, int* n, None...), (x, n)) STREX_ON_FLOAT(modf, (T x, float* whole, None...), (x, whole))
STREX_ON_FLOAT(remquo, (T x, T y, int* n, None...), (x, y, n))
#endif

// The overloads for float of CUDA's own additions to C. They take nothing but a float.
#define STREX_FLOAT_OVERLOAD(name) \
  template <class T, __strex::If<__strex::is_same<T, float>> = 0> STREX_INLINE float name(T x) { return name##f(x); }
STREX_FLOAT_OVERLOAD(rsqrt) STREX_FLOAT_OVERLOAD(rcbrt) STREX_FLOAT_OVERLOAD(sinpi) STREX_FLOAT_OVERLOAD(cospi)
STREX_FLOAT_OVERLOAD(erfcx) STREX_FLOAT_OVERLOAD(erfinv) STREX_FLOAT_OVERLOAD(erfcinv)
STREX_FLOAT_OVERLOAD(normcdf) STREX_FLOAT_OVERLOAD(normcdfinv)
STREX_FLOAT_OVERLOAD(j0) STREX_FLOAT_OVERLOAD(j1) STREX_FLOAT_OVERLOAD(y0) STREX_FLOAT_OVERLOAD(y1)
STREX_FLOAT_OVERLOAD(cyl_bessel_i0) STREX_FLOAT_OVERLOAD(cyl_bessel_i1)
STREX_API void sincos(float x, float* sine, float* cosine) { sincosf(x, sine, cosine); }
STREX_API void sincospi(float x, float* sine, float* cosine) { sincospif(x, sine, cosine); }

#ifdef STREX_ROCM
STREX_FLOAT_OVERLOAD(exp10)
STREX_API float __tanhf(float x) { return tanhf(x); }
STREX_API float __saturatef(float x) { return x > 0 ? (x < 1 ? x : 1) : 0; }
STREX_API float __fsqrt_rn(float x) { return __builtin_sqrtf(x); }
#endif

STREX_API int __double2hiint(double x) { return __double_as_longlong(x) >> 32; }
STREX_API int __double2loint(double x) { return __double_as_longlong(x); }
STREX_API double __hiloint2double(int high, int low) {
  return __longlong_as_double((unsigned long long)high << 32 | unsigned(low));
}

#endif
