// CUDA's vector types, which are plain structs. HIP's own are classes whose operators collide with
// those that CUDA sources define for themselves.

#ifndef STREX_VECTORS
#define STREX_MAKE(name, ...) static __attribute__((always_inline)) constexpr name make_##name(__VA_ARGS__)
#define STREX_VECTORS(name, T)                                                  \
  struct name##1 { T x; };                                                      \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                            \
  struct alignas(sizeof(T) > 4 ? 16 : 4 * sizeof(T)) name##4 { T x, y, z, w; }; \
  STREX_MAKE(name##1, T x) { return {x}; }                                      \
  STREX_MAKE(name##2, T x, T y) { return {x, y}; }                              \
  STREX_MAKE(name##3, T x, T y, T z) { return {x, y, z}; }                      \
  STREX_MAKE(name##4, T x, T y, T z, T w) { return {x, y, z, w}; }
#define STREX_ALL_VECTORS(name, T) struct name##3 { T x, y, z; }; STREX_VECTORS(name, T)

#ifdef STREX_HOST
STREX_VECTORS(uint, unsigned)  // The CPU's runtime declares uint3.
#else
STREX_ALL_VECTORS(uint, unsigned)
#endif
STREX_ALL_VECTORS(char, signed char)
STREX_ALL_VECTORS(uchar, unsigned char)
STREX_ALL_VECTORS(short, short)
STREX_ALL_VECTORS(ushort, unsigned short)
STREX_ALL_VECTORS(int, int)
STREX_ALL_VECTORS(long, long)
STREX_ALL_VECTORS(ulong, unsigned long)
STREX_ALL_VECTORS(longlong, long long)
STREX_ALL_VECTORS(ulonglong, unsigned long long)
STREX_ALL_VECTORS(float, float)
STREX_ALL_VECTORS(double, double)
#endif
