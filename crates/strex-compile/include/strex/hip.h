// Where hipRTC's built-in header is not CUDA's. Options have renamed its own definitions of these
// names, which are now `__hip_own_NAME`.

#ifndef STREX_HIP
#define STREX_HIP

// HIP has atomics that CUDA lacks and sources define, such as `atomicMax` of a float. As templates,
// these give way to the source's. An atomic for the whole device is also one for the block.
#define STREX_HIP_ATOMIC(name, Operand)                                                                \
  template <class T, class... Values, __strex::If<__strex::is_number<T>> = 0>                          \
  STREX_INLINE T name(T* address, Values... values) { return __hip_own_##name((Operand*)address, Operand(values)...); } \
  template <class T, class... Values> STREX_INLINE T name##_block(T* address, Values... values) { return name(address, T(values)...); }

namespace __strex {
template <class T> struct Bitwise { typedef T Type; };
template <> struct Bitwise<long long> { typedef unsigned long long Type; };
template <class T> using BitsOf = typename Bitwise<T>::Type;
}  // namespace __strex

STREX_HIP_ATOMIC(atomicAdd, T) STREX_HIP_ATOMIC(atomicSub, T) STREX_HIP_ATOMIC(atomicExch, T)
STREX_HIP_ATOMIC(atomicMin, T) STREX_HIP_ATOMIC(atomicMax, T) STREX_HIP_ATOMIC(atomicCAS, T)
STREX_HIP_ATOMIC(atomicInc, T) STREX_HIP_ATOMIC(atomicDec, T) STREX_HIP_ATOMIC(atomicAnd, __strex::BitsOf<T>)
STREX_HIP_ATOMIC(atomicOr, __strex::BitsOf<T>) STREX_HIP_ATOMIC(atomicXor, __strex::BitsOf<T>)

// CUDA's own stay plain functions, which beat a source's templates.
#define STREX_ATOMIC_OF(name, T) STREX_INLINE T name(T* address, T value) { return __hip_own_##name(address, value); }
#define STREX_ATOMICS_OF(T)                                                                             \
  STREX_ATOMIC_OF(atomicAdd, T) STREX_ATOMIC_OF(atomicExch, T) STREX_ATOMIC_OF(atomicMin, T)            \
  STREX_ATOMIC_OF(atomicMax, T) STREX_ATOMIC_OF(atomicAnd, T) STREX_ATOMIC_OF(atomicOr, T)              \
  STREX_ATOMIC_OF(atomicXor, T)                                                                         \
  STREX_INLINE T atomicCAS(T* address, T expected, T value) { return __hip_own_atomicCAS(address, expected, value); }
STREX_ATOMICS_OF(int) STREX_ATOMICS_OF(unsigned) STREX_ATOMICS_OF(unsigned long long)
STREX_ATOMIC_OF(atomicSub, int) STREX_ATOMIC_OF(atomicSub, unsigned)
STREX_ATOMIC_OF(atomicAdd, float) STREX_ATOMIC_OF(atomicExch, float)

// HIP's indices do not convert to `uint3`.
template <class Own> struct __strex_index : Own {
  STREX_METHOD operator uint3() const { return {this->x, this->y, this->z}; }
};
#define STREX_HIP_INDEX(name) static constexpr __device__ __strex_index<decltype(__hip_own_##name)> name{};
STREX_HIP_INDEX(threadIdx) STREX_HIP_INDEX(blockIdx) STREX_HIP_INDEX(blockDim) STREX_HIP_INDEX(gridDim)

// Clang takes no `alignas` after `__shared__`, but it takes the attribute anywhere.
template <class T> constexpr size_t __strex_alignment() { return alignof(T); }
template <size_t bytes> constexpr size_t __strex_alignment() { return bytes ? bytes : 1; }
#define alignas(...) __attribute__((aligned(__strex_alignment<__VA_ARGS__>())))

#endif
