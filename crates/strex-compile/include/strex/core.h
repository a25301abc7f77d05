// What every source has without asking, beyond its compiler's own built-ins.
//
// The dialect's functions are templates (STREX_API). A template loses to a plain function with the
// same parameters, so each gives way to a compiler's own, and to one that the source defines.

#ifndef STREX_CORE
#define STREX_CORE

#define STREX_METHOD __device__ inline __attribute__((always_inline))
#define STREX_INLINE static STREX_METHOD
#define STREX_API template <class = void> STREX_INLINE

#ifndef STREX_CUDA
// The first capability with all of the 16-bit and 8-bit floats.
#if !defined(__CUDA_ARCH__) && !defined(STREX_NO_ARCHITECTURE)
#define __CUDA_ARCH__ 890
#endif
#ifndef __CUDACC_VER_MAJOR__
#define __CUDACC_VER_MAJOR__ 12
#define __CUDACC_VER_MINOR__ 4
#define __CUDACC_VER_BUILD__ 0
#endif
#ifndef CUDART_VERSION
#define CUDART_VERSION 12040
#endif
#ifndef __CUDACC__
#define __CUDACC__ 1
#endif
#ifndef __CUDACC_RTC__
#define __CUDACC_RTC__ 1
#endif
#ifndef __grid_constant__
#define __grid_constant__
#endif
#define __builtin_align__(bytes) __align__(bytes)
#define __maxnreg__(count)
#define __assume(condition) __builtin_assume(condition)
typedef long clock_t;
enum cudaRoundMode { cudaRoundNearest, cudaRoundZero, cudaRoundPosInf, cudaRoundMinInf };
#endif

#ifdef STREX_CUDA
#define STREX_COPY memcpy
#else
#define STREX_COPY (__builtin_memcpy)
#endif

namespace __strex {

typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t, ushort;
typedef unsigned uint32_t, uint;
typedef unsigned long ulong;
// nvcc's are `long`. A toolkit's headers under NVRTC, and most sources that bring their own, differ.
#if defined(STREX_LONG_LONG) && !defined(STREX_HOST)
typedef long long int64_t, intptr_t;
typedef unsigned long long uint64_t, uintptr_t;
#else
typedef long int64_t, intptr_t;
typedef unsigned long uint64_t, uintptr_t;
#endif

template <bool condition, class T> struct Enable {};
template <class T> struct Enable<true, T> { typedef T Type; };
template <bool condition, class T = int> using If = typename Enable<condition, T>::Type;

// Keeps an argument out of template deduction, so that it converts as it would in CUDA.
template <class T> using Given = If<sizeof(T) != 0, T>;

template <class A, class B> constexpr bool is_same = false;
template <class T> constexpr bool is_same<T, T> = true;

template <class T> constexpr bool is_integer = false;
#define STREX_INTEGER(T) template <> inline constexpr bool is_integer<T> = true;
STREX_INTEGER(bool) STREX_INTEGER(char) STREX_INTEGER(signed char) STREX_INTEGER(unsigned char)
STREX_INTEGER(short) STREX_INTEGER(unsigned short) STREX_INTEGER(int) STREX_INTEGER(unsigned)
STREX_INTEGER(long) STREX_INTEGER(unsigned long) STREX_INTEGER(long long) STREX_INTEGER(unsigned long long)
#undef STREX_INTEGER
template <class T> constexpr bool is_number = is_integer<T>;
template <> inline constexpr bool is_number<float> = true;
template <> inline constexpr bool is_number<double> = true;

template <class I> constexpr I greatest_of = I(~0ull >> (64 - 8 * sizeof(I) + (I(-1) < I(1))));
template <class I> constexpr I least_of = I(~greatest_of<I>);

// The same bytes as another type of the same size.
template <class To, class From> STREX_INLINE To recast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  STREX_COPY((void*)&to, (const void*)&from, sizeof to);
  return to;
}

// Passes a value of any type through a function that moves 32 bits between lanes.
template <class T, class Move> STREX_INLINE T by_words(T value, Move move) {
  unsigned words[(sizeof(T) + 3) / 4] = {};
  STREX_COPY(words, (const void*)&value, sizeof value);
  for (unsigned& word : words) word = move(word);
  STREX_COPY((void*)&value, words, sizeof value);
  return value;
}

}  // namespace __strex

#include <strex/constants.h>
#ifdef STREX_ROCM
#include <strex/vectors.h>
#include <strex/hip.h>
#endif

namespace __strex {
// The thread's number in its block, with x fastest.
STREX_INLINE unsigned thread_rank() { return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z); }
}  // namespace __strex

#if defined(STREX_ROCM) || STREX_WAVE_WIDTH == 64
#include <strex/warp.h>
#endif
#ifndef STREX_CUDA
#include <strex/intrinsics.h>
#include <strex/math.h>
#include <strex/rounding.h>
#endif
#include <strex/overloads.h>

#if defined(STREX_ROCM) || defined(STREX_CUDA) && __CUDA_ARCH__ < 700
// These devices exchange no less than the word that the two bytes are in.
STREX_API unsigned short atomicCAS(unsigned short* address, unsigned short expected, unsigned short value) {
  unsigned offset = (size_t)address & 2, shift = 8 * offset;
  unsigned* word = (unsigned*)((char*)address - offset);
  for (unsigned old = *word;;) {
    unsigned rest = old & ~(0xffffu << shift), assumed = rest | unsigned(expected) << shift;
    old = atomicCAS(word, assumed, rest | unsigned(value) << shift);
    if (old == assumed || (old >> shift & 0xffff) != expected) return old >> shift;
  }
}
#endif

#endif
