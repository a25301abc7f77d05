// The types and functions of one 16-bit float. <cuda_fp16.h> and <cuda_bf16.h> each include this, after
// they define:
//
//   STREX_H, STREX_H2            the type, and the type of a pair
//   STREX_RAW, STREX_RAW2        the structs that hold their bits
//   STREX_FORMAT                 its primitives, from narrow.h
//   STREX_NAME(before, after)    a function's name, with the type's in the middle

struct alignas(2) STREX_RAW { unsigned short x; };
struct alignas(4) STREX_RAW2 { unsigned short x, y; };

// The members for volatile objects are templates, so that the type stays trivially copyable.
struct alignas(2) STREX_H {
  unsigned short __x;

  STREX_H() = default;
  constexpr STREX_H(const STREX_RAW& raw) : __x(raw.x) {}
  STREX_METHOD STREX_H(float x) : __x(STREX_FORMAT::nearest(x)) {}
  template <class N, __strex::If<__strex::is_number<N>> = 0>
  STREX_METHOD STREX_H(N x) : STREX_H(__strex::to_odd(x)) {}
  // From the other 16-bit float.
  template <class Other, class = typename Other::__format>
  STREX_METHOD explicit STREX_H(const Other& x) : STREX_H(float(x)) {}
  template <class = void> STREX_METHOD STREX_H(const volatile STREX_H& other) : __x(other.__x) {}
  template <class = void> STREX_METHOD void operator=(const STREX_H& other) volatile { __x = other.__x; }
  template <class = void> STREX_METHOD void operator=(const volatile STREX_H& other) volatile { __x = other.__x; }

  STREX_METHOD operator float() const { return STREX_FORMAT::widen(__x); }
  STREX_METHOD operator float() const volatile { return STREX_FORMAT::widen(__x); }
  STREX_METHOD operator STREX_RAW() const { return {__x}; }
  template <class I, __strex::If<__strex::is_integer<I>> = 0>
  STREX_METHOD explicit operator I() const { return __strex::to_integer<I>(STREX_FORMAT::widen(__x)); }

  typedef STREX_FORMAT __format;
  typedef STREX_RAW __raw;
};

struct alignas(4) STREX_H2 {
  STREX_H x, y;

  STREX_H2() = default;
  constexpr STREX_H2(const STREX_H& x, const STREX_H& y) : x(x), y(y) {}
  constexpr STREX_H2(const STREX_RAW2& raw) : x(STREX_RAW{raw.x}), y(STREX_RAW{raw.y}) {}
  STREX_METHOD operator STREX_RAW2() const { return {x.__x, y.__x}; }
};

// Conversions

STREX_API unsigned short STREX_NAME(__, _as_ushort)(STREX_H x) { return x.__x; }
STREX_API short STREX_NAME(__, _as_short)(STREX_H x) { return x.__x; }
STREX_API STREX_H STREX_NAME(__ushort_as_, )(unsigned short bits) { return STREX_RAW{bits}; }
STREX_API STREX_H STREX_NAME(__short_as_, )(short bits) { return STREX_RAW{(unsigned short)bits}; }
STREX_API float STREX_NAME(__, 2float)(STREX_H x) { return x; }
STREX_API STREX_H STREX_NAME(__float2, )(float x) { return x; }
STREX_API STREX_H STREX_NAME(__double2, )(double x) { return x; }
STREX_API signed char STREX_NAME(__, 2char_rz)(STREX_H x) { return __strex::to_integer<signed char>(x); }
STREX_API unsigned char STREX_NAME(__, 2uchar_rz)(STREX_H x) { return __strex::to_integer<unsigned char>(x); }

#define STREX_FROM(name, N, r, mode)                                                    \
  STREX_API STREX_H STREX_NAME(__##name##2, _##r)(N x) {                                \
    return STREX_RAW{__strex::round_to<STREX_FORMAT>(__strex::to_odd(x), mode)};        \
  }
#define STREX_WITH_INTEGER(name, I, r, mode, whole) \
  STREX_FROM(name, I, r, mode) STREX_API I STREX_NAME(__, 2##name##_##r)(STREX_H x) { return __strex::to_integer<I>(whole(x)); }
#define STREX_IN_MODE(r, mode, whole)                                                                            \
  STREX_FROM(float, float, r, mode)                                                                              \
  STREX_WITH_INTEGER(short, short, r, mode, whole) STREX_WITH_INTEGER(ushort, unsigned short, r, mode, whole)    \
  STREX_WITH_INTEGER(int, int, r, mode, whole) STREX_WITH_INTEGER(uint, unsigned, r, mode, whole)                \
  STREX_WITH_INTEGER(ll, long long, r, mode, whole) STREX_WITH_INTEGER(ull, unsigned long long, r, mode, whole)
STREX_IN_MODE(rn, cudaRoundNearest, rintf)
STREX_IN_MODE(rz, cudaRoundZero, truncf)
STREX_IN_MODE(ru, cudaRoundPosInf, ceilf)
STREX_IN_MODE(rd, cudaRoundMinInf, floorf)

STREX_API STREX_H2 STREX_NAME(make_, 2)(STREX_H x, STREX_H y) { return {x, y}; }
STREX_API STREX_H2 STREX_NAME(__halves2, 2)(STREX_H x, STREX_H y) { return {x, y}; }
STREX_API STREX_H2 STREX_NAME(__floats2, 2_rn)(float x, float y) { return {x, y}; }
STREX_API STREX_H2 STREX_NAME(__float22, 2_rn)(float2 v) { return {v.x, v.y}; }
STREX_API STREX_H2 STREX_NAME(__float2, 2_rn)(float x) { return {x, x}; }
STREX_API float2 STREX_NAME(__, 22float2)(STREX_H2 v) { return make_float2(v.x, v.y); }
STREX_API float __low2float(STREX_H2 v) { return v.x; }
STREX_API float __high2float(STREX_H2 v) { return v.y; }
STREX_API STREX_H STREX_NAME(__low2, )(STREX_H2 v) { return v.x; }
STREX_API STREX_H STREX_NAME(__high2, )(STREX_H2 v) { return v.y; }
STREX_API STREX_H2 STREX_NAME(__low2, 2)(STREX_H2 v) { return {v.x, v.x}; }
STREX_API STREX_H2 STREX_NAME(__high2, 2)(STREX_H2 v) { return {v.y, v.y}; }
STREX_API STREX_H2 STREX_NAME(__lows2, 2)(STREX_H2 a, STREX_H2 b) { return {a.x, b.x}; }
STREX_API STREX_H2 STREX_NAME(__highs2, 2)(STREX_H2 a, STREX_H2 b) { return {a.y, b.y}; }
STREX_API STREX_H2 __lowhigh2highlow(STREX_H2 v) { return {v.y, v.x}; }

// Arithmetic. Each line defines a function of one value, and the same function of a pair.

#define STREX_OF_ONE(one, two, formula)                          \
  STREX_API STREX_H one(STREX_H a) { return formula; }           \
  STREX_API STREX_H2 two(STREX_H2 a) { return {one(a.x), one(a.y)}; }
#define STREX_OF_TWO(one, two, formula)                          \
  STREX_API STREX_H one(STREX_H a, STREX_H b) { return formula; } \
  STREX_API STREX_H2 two(STREX_H2 a, STREX_H2 b) { return {one(a.x, b.x), one(a.y, b.y)}; }
#define STREX_OF_THREE(one, two, formula)                        \
  STREX_API STREX_H one(STREX_H a, STREX_H b, STREX_H c) { return formula; } \
  STREX_API STREX_H2 two(STREX_H2 a, STREX_H2 b, STREX_H2 c) { return {one(a.x, b.x, c.x), one(a.y, b.y, c.y)}; }
#define STREX_BASIC(name, op)                                                             \
  STREX_OF_TWO(__h##name, __h##name##2, float(a) op float(b))                             \
  STREX_OF_TWO(__h##name##_rn, __h##name##2_rn, float(a) op float(b))                     \
  STREX_OF_TWO(__h##name##_sat, __h##name##2_sat, __saturatef(float(a) op float(b)))
STREX_BASIC(add, +)
STREX_BASIC(sub, -)
STREX_BASIC(mul, *)
STREX_OF_TWO(__hdiv, __h2div, float(a) / float(b))
STREX_OF_ONE(__hneg, __hneg2, STREX_RAW{(unsigned short)(a.__x ^ 0x8000)})
STREX_OF_ONE(__habs, __habs2, STREX_RAW{(unsigned short)(a.__x & 0x7fff)})
STREX_OF_THREE(__hfma, __hfma2, __strex::fused_to_odd(a, b, c))
STREX_OF_THREE(__hfma_sat, __hfma2_sat, __saturatef(__strex::fused_to_odd(a, b, c)))

STREX_API bool __hisnan(STREX_H x) { return __habs(x).__x > STREX_FORMAT::infinity; }
STREX_API STREX_H2 __hisnan2(STREX_H2 v) { return {float(__hisnan(v.x)), float(__hisnan(v.y))}; }
STREX_API int __hisinf(STREX_H x) { return __habs(x).__x != STREX_FORMAT::infinity ? 0 : x.__x >> 15 ? -1 : 1; }

// A NaN loses to a number, except in the `_nan` forms. +0 is greater than -0.
#define STREX_EXTREMUM(name, op, on_tie)                                                                         \
  STREX_OF_TWO(__h##name, __h##name##2, float(a) == float(b) ? STREX_H(STREX_RAW{(unsigned short)(a.__x on_tie b.__x)}) \
                                        : float(a) op float(b) || __hisnan(b) ? a : b)                           \
  STREX_OF_TWO(__h##name##_nan, __h##name##2_nan, __hisnan(a) || __hisnan(b) ? STREX_H(STREX_RAW{0x7fff}) : __h##name(a, b))
STREX_EXTREMUM(max, >, &)
STREX_EXTREMUM(min, <, |)
STREX_OF_THREE(__hfma_relu, __hfma2_relu, __hmax_nan(__hfma(a, b, c), STREX_H(STREX_RAW{0})))

// Each pair is a complex number.
STREX_API STREX_H2 __hcmadd(STREX_H2 a, STREX_H2 b, STREX_H2 c) {
  return {__hfma(__hneg(a.y), b.y, __hfma(a.x, b.x, c.x)), __hfma(a.y, b.x, __hfma(a.x, b.y, c.y))};
}

#define STREX_FUNCTION(name) STREX_OF_ONE(h##name, h2##name, name##f(a))
STREX_FUNCTION(ceil) STREX_FUNCTION(floor) STREX_FUNCTION(rint) STREX_FUNCTION(trunc)
STREX_FUNCTION(exp) STREX_FUNCTION(exp2) STREX_FUNCTION(exp10)
STREX_FUNCTION(log) STREX_FUNCTION(log2) STREX_FUNCTION(log10)
STREX_FUNCTION(sin) STREX_FUNCTION(cos) STREX_FUNCTION(tanh) STREX_FUNCTION(sqrt) STREX_FUNCTION(rsqrt)
STREX_OF_ONE(htanh_approx, h2tanh_approx, tanhf(a))
STREX_OF_ONE(hrcp, h2rcp, 1 / float(a))

// Comparisons. The forms that end in `u` also hold if either operand is a NaN.

#define STREX_TEST(name, formula)                                                                         \
  STREX_API bool __h##name(STREX_H x, STREX_H y) { float a = x, b = y; return formula; }                  \
  STREX_API bool __hb##name##2(STREX_H2 a, STREX_H2 b) { return __h##name(a.x, b.x) && __h##name(a.y, b.y); } \
  STREX_API STREX_H2 __h##name##2(STREX_H2 a, STREX_H2 b) { return {float(__h##name(a.x, b.x)), float(__h##name(a.y, b.y))}; } \
  STREX_API unsigned __h##name##2_mask(STREX_H2 a, STREX_H2 b) { return __h##name(a.x, b.x) * 0xffffu | __h##name(a.y, b.y) * 0xffff0000u; }
STREX_TEST(eq, a == b) STREX_TEST(equ, !(a < b || a > b))
STREX_TEST(ne, a < b || a > b) STREX_TEST(neu, a != b)
STREX_TEST(lt, a < b) STREX_TEST(ltu, !(a >= b))
STREX_TEST(le, a <= b) STREX_TEST(leu, !(a > b))
STREX_TEST(gt, a > b) STREX_TEST(gtu, !(a <= b))
STREX_TEST(ge, a >= b) STREX_TEST(geu, !(a < b))

// Operators. With an ordinary number on one side, the result is what a float would give.

#define STREX_WITH_NUMBER(op)                                                                              \
  template <class N, __strex::If<__strex::is_number<N>> = 0> STREX_INLINE auto operator op(STREX_H a, N b) { return float(a) op b; } \
  template <class N, __strex::If<__strex::is_number<N>> = 0> STREX_INLINE auto operator op(N a, STREX_H b) { return a op float(b); }
#define STREX_OPERATOR(op, one, two)                                                                       \
  STREX_WITH_NUMBER(op)                                                                                    \
  STREX_API STREX_H operator op(STREX_H a, STREX_H b) { return one(a, b); }                                \
  STREX_API STREX_H2 operator op(STREX_H2 a, STREX_H2 b) { return two(a, b); }                             \
  STREX_API STREX_H& operator op##=(STREX_H& a, STREX_H b) { return a = one(a, b); }                       \
  STREX_API STREX_H2& operator op##=(STREX_H2& a, STREX_H2 b) { return a = two(a, b); }                    \
  STREX_API void operator op##=(volatile STREX_H& a, STREX_H b) { a = one(a, b); }
STREX_OPERATOR(+, __hadd, __hadd2)
STREX_OPERATOR(-, __hsub, __hsub2)
STREX_OPERATOR(*, __hmul, __hmul2)
STREX_OPERATOR(/, __hdiv, __h2div)

#define STREX_RELATION(op, name)                                                    \
  STREX_WITH_NUMBER(op)                                                             \
  STREX_API bool operator op(STREX_H a, STREX_H b) { return __h##name(a, b); }      \
  STREX_API bool operator op(STREX_H2 a, STREX_H2 b) { return __hb##name##2(a, b); }
STREX_RELATION(==, eq) STREX_RELATION(!=, neu) STREX_RELATION(<, lt)
STREX_RELATION(<=, le) STREX_RELATION(>, gt) STREX_RELATION(>=, ge)

#define STREX_UNARY_OPERATORS(T, negate, one)                                  \
  STREX_API T operator+(T a) { return a; }                                     \
  STREX_API T operator-(T a) { return negate(a); }                             \
  STREX_API T& operator++(T& a) { return a += one; }                           \
  STREX_API T& operator--(T& a) { return a -= one; }                           \
  STREX_API T operator++(T& a, int) { T old = a; return a += one, old; }       \
  STREX_API T operator--(T& a, int) { T old = a; return a -= one, old; }
STREX_UNARY_OPERATORS(STREX_H, __hneg, STREX_H(1.0f))
STREX_UNARY_OPERATORS(STREX_H2, __hneg2, STREX_H2(1.0f, 1.0f))

// Memory and warps

#define STREX_ATOMIC_ADD(T, Word)                                                      \
  STREX_API T atomicAdd(T* address, T value) {                                         \
    return __strex::update_as<Word>(address, [=](T old) { return old + value; });      \
  }
#ifndef STREX_HOST  // There, every atomic takes any type.
STREX_ATOMIC_ADD(STREX_H, unsigned short)
STREX_ATOMIC_ADD(STREX_H2, unsigned)
#endif

// Elsewhere, these take any type.
#ifdef STREX_CUDA
#define STREX_LOAD_AS(name, T, Word) \
  STREX_API T name(const T* address) { return __strex::recast<T>(name((const Word*)address)); }
#define STREX_STORE_AS(name, T, Word) \
  STREX_API void name(T* address, T value) { name((Word*)address, __strex::recast<Word>(value)); }
#define STREX_SHUFFLE_AS(name, T)                                                                 \
  template <class M, class V, class N, class W = int, __strex::If<__strex::is_same<V, T>> = 0>    \
  STREX_INLINE T name(M mask, V value, N n, W width = 32) {                                       \
    return __strex::by_words(value, [=](unsigned word) { return name(mask, word, n, width); });   \
  }
#define STREX_MOVES(T, Word)                                                                      \
  STREX_LOAD_AS(__ldg, T, Word) STREX_LOAD_AS(__ldca, T, Word) STREX_LOAD_AS(__ldcg, T, Word)     \
  STREX_LOAD_AS(__ldcs, T, Word) STREX_LOAD_AS(__ldlu, T, Word) STREX_LOAD_AS(__ldcv, T, Word)    \
  STREX_STORE_AS(__stwb, T, Word) STREX_STORE_AS(__stcg, T, Word)                                 \
  STREX_STORE_AS(__stcs, T, Word) STREX_STORE_AS(__stwt, T, Word)                                 \
  STREX_SHUFFLE_AS(__shfl_sync, T) STREX_SHUFFLE_AS(__shfl_up_sync, T)                            \
  STREX_SHUFFLE_AS(__shfl_down_sync, T) STREX_SHUFFLE_AS(__shfl_xor_sync, T)
STREX_MOVES(STREX_H, unsigned short)
STREX_MOVES(STREX_H2, unsigned)
#endif

#undef STREX_H
#undef STREX_H2
#undef STREX_RAW
#undef STREX_RAW2
#undef STREX_FORMAT
#undef STREX_NAME
