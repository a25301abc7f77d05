// CUDA's integer, byte-wise and memory intrinsics, for the CPU and AMD.

#ifndef STREX_INTRINSICS
#define STREX_INTRINSICS

// Averages, which do not overflow, and sums of differences.
STREX_API int __hadd(int a, int b) { return ((long long)a + b) >> 1; }
STREX_API int __rhadd(int a, int b) { return ((long long)a + b + 1) >> 1; }
STREX_API unsigned __uhadd(unsigned a, unsigned b) { return ((long long)a + b) >> 1; }
STREX_API unsigned __urhadd(unsigned a, unsigned b) { return ((long long)a + b + 1) >> 1; }
STREX_API unsigned __usad(unsigned a, unsigned b, unsigned sum) { return sum + (a > b ? a - b : b - a); }
STREX_API unsigned __sad(int a, int b, unsigned sum) { return sum + (a > b ? 0u + a - b : 0u + b - a); }

STREX_API unsigned umin(unsigned a, unsigned b) { return a < b ? a : b; }
STREX_API unsigned umax(unsigned a, unsigned b) { return a > b ? a : b; }
STREX_API long long llmin(long long a, long long b) { return a < b ? a : b; }
STREX_API long long llmax(long long a, long long b) { return a > b ? a : b; }
STREX_API unsigned long long ullmin(unsigned long long a, unsigned long long b) { return a < b ? a : b; }
STREX_API unsigned long long ullmax(unsigned long long a, unsigned long long b) { return a > b ? a : b; }

#ifdef STREX_ROCM
// HIP's would convert two different integers to double. The packs make these lose to other templates.
#define STREX_OF_ANY_TYPES(name, op)                                                                      \
  template <class A, class B, class... None> STREX_INLINE auto name(A a, B b, None...) -> decltype(a + b) { \
    decltype(a + b) x = a, y = b;                                                                         \
    if constexpr (__strex::is_integer<decltype(x)>) return y op x ? y : x;                                \
    else if constexpr (sizeof x <= 4) return f##name##f(x, y);                                            \
    else return f##name(x, y);                                                                            \
  }
STREX_OF_ANY_TYPES(min, <)
STREX_OF_ANY_TYPES(max, >)
#endif

STREX_API unsigned __funnelshift_lc(unsigned low, unsigned high, unsigned shift) {
  return shift < 32 ? __funnelshift_l(low, high, shift) : low;
}
STREX_API unsigned __funnelshift_rc(unsigned low, unsigned high, unsigned shift) {
  return shift < 32 ? __funnelshift_r(low, high, shift) : high;
}

// The place of the `offset`th set bit from `base`, counted downwards if `offset` is negative.
STREX_API unsigned __fns(unsigned bits, unsigned base, int offset) {
  if (offset == 0) return base < 32 && bits >> base & 1 ? base : ~0u;
  for (int step = offset < 0 ? -1 : 1; base < 32; base += step)
    if (bits >> base & 1 && (offset -= step) == 0) return base;
  return ~0u;
}

STREX_API unsigned short __nv_bswap16(unsigned short x) { return __builtin_bswap16(x); }
STREX_API unsigned __nv_bswap32(unsigned x) { return __builtin_bswap32(x); }
STREX_API unsigned long long __nv_bswap64(unsigned long long x) { return __builtin_bswap64(x); }

namespace __strex {

// The element of type E at that place in a word.
template <class E> STREX_INLINE int element(unsigned word, int index) { return E(word >> 8 * sizeof(E) * index); }

template <class E> STREX_INLINE int clamp_to(int x) {
  return x < least_of<E> ? least_of<E> : x > greatest_of<E> ? greatest_of<E> : x;
}

STREX_INLINE int magnitude(int x) { return x < 0 ? -x : x; }

template <class E, class Step> STREX_INLINE unsigned each_element(unsigned x, unsigned y, Step step) {
  constexpr int bits = 8 * sizeof(E);
  unsigned word = 0;
  for (int i = 0; i < 32 / bits; i++)
    word |= (unsigned(step(element<E>(x, i), element<E>(y, i))) & ((1u << bits) - 1)) << bits * i;
  return word;
}

template <class E> STREX_INLINE unsigned sum_of_differences(unsigned x, unsigned y) {
  unsigned sum = 0;
  for (int i = 0; i < int(4 / sizeof(E)); i++) sum += magnitude(element<E>(x, i) - element<E>(y, i));
  return sum;
}

// The products of the elements of `x` with as many bytes of `y`, from byte `first` on.
template <class E, class Byte> STREX_INLINE unsigned dot(unsigned x, unsigned y, int first, unsigned sum) {
  for (int i = 0; i < int(4 / sizeof(E)); i++) sum += element<E>(x, i) * element<Byte>(y, first + i);
  return sum;
}

}  // namespace __strex

// A word as `n` elements of type E. In a formula, `a` and `b` are one element of each operand.
#define STREX_ELEMENTWISE(name, Element, formula)                                                \
  STREX_API unsigned name(unsigned x, unsigned y) {                                              \
    return __strex::each_element<Element>(x, y, [](int a, int b) { using E = Element; return formula; }); \
  }
#define STREX_ORDER(name, n, E, op) \
  STREX_ELEMENTWISE(__vcmp##name##n, E, -(a op b)) STREX_ELEMENTWISE(__vset##name##n, E, a op b)
#define STREX_OF_SIGN(sign, n, Element)                                                          \
  STREX_ELEMENTWISE(__vabsdiff##sign##n, Element, __strex::magnitude(a - b))                     \
  STREX_ELEMENTWISE(__vadd##sign##s##n, Element, __strex::clamp_to<E>(a + b))                    \
  STREX_ELEMENTWISE(__vsub##sign##s##n, Element, __strex::clamp_to<E>(a - b))                    \
  STREX_ELEMENTWISE(__vavg##sign##n, Element, (a + b + (a + b >= 0)) >> 1)                       \
  STREX_ELEMENTWISE(__vmax##sign##n, Element, a > b ? a : b)                                     \
  STREX_ELEMENTWISE(__vmin##sign##n, Element, a < b ? a : b)                                     \
  STREX_ORDER(ge##sign, n, Element, >=) STREX_ORDER(gt##sign, n, Element, >)                     \
  STREX_ORDER(le##sign, n, Element, <=) STREX_ORDER(lt##sign, n, Element, <)                     \
  STREX_API unsigned __vsad##sign##n(unsigned x, unsigned y) { return __strex::sum_of_differences<Element>(x, y); }
#define STREX_SIMD(n, Signed, Unsigned)                                                          \
  STREX_OF_SIGN(s, n, Signed) STREX_OF_SIGN(u, n, Unsigned)                                      \
  STREX_ORDER(eq, n, Unsigned, ==) STREX_ORDER(ne, n, Unsigned, !=)                              \
  STREX_ELEMENTWISE(__vadd##n, Unsigned, a + b) STREX_ELEMENTWISE(__vsub##n, Unsigned, a - b)    \
  STREX_ELEMENTWISE(__vhaddu##n, Unsigned, (a + b) >> 1)                                         \
  STREX_API unsigned __vneg##n(unsigned x) { return __vsub##n(0, x); }                           \
  STREX_API unsigned __vnegss##n(unsigned x) { return __vsubss##n(0, x); }                       \
  STREX_API unsigned __vabs##n(unsigned x) { return __vabsdiffs##n(x, 0); }                      \
  STREX_API unsigned __vabsss##n(unsigned x) { return __vmaxs##n(x, __vnegss##n(x)); }
STREX_SIMD(2, short, unsigned short)
STREX_SIMD(4, signed char, unsigned char)

// Three operands, as in dynamic programming. `_relu` also raises a negative result to zero.
#define STREX_EXTREME(extreme, type, T, add, pick)                                            \
  STREX_API T __vi##extreme##3_##type(T a, T b, T c) { return pick(pick(a, b), c); }          \
  STREX_API T __viadd##extreme##_##type(T a, T b, T c) { return pick(add, c); }
#define STREX_RELU(extreme, type, T, pick, larger)                                            \
  STREX_API T __vi##extreme##_##type##_relu(T a, T b) { return larger(pick(a, b), T(0)); }    \
  STREX_API T __vi##extreme##3_##type##_relu(T a, T b, T c) { return larger(__vi##extreme##3_##type(a, b, c), T(0)); } \
  STREX_API T __viadd##extreme##_##type##_relu(T a, T b, T c) { return larger(__viadd##extreme##_##type(a, b, c), T(0)); }
#define STREX_WITH_FLAGS(extreme, sign, T, op, test)                                          \
  STREX_API T __vib##extreme##_##sign##32(T a, T b, bool* is_first) { return (*is_first = a op b) ? a : b; } \
  STREX_API unsigned __vib##extreme##_##sign##16x2(unsigned a, unsigned b, bool* high, bool* low) { \
    unsigned flags = __vset##test##sign##2(a, b);                                             \
    return *high = flags >> 16, *low = flags & 1, __v##extreme##sign##2(a, b);                \
  }
#define STREX_EXTREMES(extreme, op, test)                                                     \
  STREX_EXTREME(extreme, s32, int, int(0u + a + b), extreme)                                  \
  STREX_EXTREME(extreme, u32, unsigned, a + b, extreme)                                       \
  STREX_EXTREME(extreme, s16x2, unsigned, __vadd2(a, b), __v##extreme##s2)                    \
  STREX_EXTREME(extreme, u16x2, unsigned, __vadd2(a, b), __v##extreme##u2)                    \
  STREX_RELU(extreme, s32, int, extreme, max)                                                 \
  STREX_RELU(extreme, s16x2, unsigned, __v##extreme##s2, __vmaxs2)                            \
  STREX_WITH_FLAGS(extreme, s, int, op, test) STREX_WITH_FLAGS(extreme, u, unsigned, op, test)
STREX_EXTREMES(max, >=, ge)
STREX_EXTREMES(min, <=, le)

#define STREX_DOT(name, first, T, E, Byte, X, Y)                                                       \
  STREX_API T name(T x, T y, T sum) { return __strex::dot<E, Byte>(x, y, first, sum); }                \
  STREX_API T name(X x, Y y, T sum) { return name(__strex::recast<T>(x), __strex::recast<T>(y), sum); }
#define STREX_DOTS(T, Short, Byte, Shorts, Bytes)                                                      \
  STREX_DOT(__dp4a, 0, T, Byte, Byte, Bytes, Bytes)                                                    \
  STREX_DOT(__dp2a_lo, 0, T, Short, Byte, Shorts, Bytes) STREX_DOT(__dp2a_hi, 2, T, Short, Byte, Shorts, Bytes)
STREX_DOTS(int, short, signed char, short2, char4)
STREX_DOTS(unsigned, unsigned short, unsigned char, ushort2, uchar4)

template <class M> STREX_INLINE int __uni_sync(M mask, int vote) {
  return __all_sync(mask, vote) | !__any_sync(mask, vote);
}
template <class M, class T, class... None> STREX_INLINE M __match_all_sync(M mask, T value, int* is_same, None...) {
  auto present = __ballot_sync(mask, 1);
  *is_same = __match_any_sync(mask, value) == present;
  return *is_same ? mask : 0;
}

// A hint about caches changes no result. The loads that ask for a fresh value get one.
#define STREX_HINTED_LOAD(name, barrier) \
  template <class T> STREX_INLINE T name(const T* address) { barrier; return *address; }
#define STREX_HINTED_STORE(name) \
  template <class T> STREX_INLINE void name(T* address, __strex::Given<T> value) { *address = value; }
STREX_HINTED_LOAD(__ldca, ) STREX_HINTED_LOAD(__ldcs, ) STREX_HINTED_LOAD(__ldlu, )
STREX_HINTED_LOAD(__ldcg, ) STREX_HINTED_LOAD(__ldcv, __threadfence())
STREX_HINTED_STORE(__stwb) STREX_HINTED_STORE(__stcg) STREX_HINTED_STORE(__stcs) STREX_HINTED_STORE(__stwt)

#ifdef STREX_ROCM
STREX_HINTED_LOAD(__ldg, )

STREX_API void __nanosleep(unsigned) { __builtin_amdgcn_s_sleep(1); }
#else
template <class T> STREX_INLINE T atomicCAS_block(T* address, __strex::Given<T> expected, __strex::Given<T> value) {
  return atomicCAS(address, expected, value);
}
template <class T> STREX_INLINE T atomicCAS_system(T* address, __strex::Given<T> expected, __strex::Given<T> value) {
  return atomicCAS(address, expected, value);
}

STREX_API void __nanosleep(unsigned) {}

// The processor's own counter of ticks.
STREX_API long long clock64() {
#ifdef __x86_64__
  return __builtin_ia32_rdtsc();
#else
  long long ticks;
  asm volatile("mrs %0, cntvct_el0" : "=r"(ticks));
  return ticks;
#endif
}
STREX_API clock_t clock() { return clock64(); }

extern "C" {
void* malloc(size_t) noexcept __attribute__((visibility("default")));
void free(void*) noexcept __attribute__((visibility("default")));
}
#endif

STREX_API void __brkpt() { __trap(); }

#endif
