// CUDA's qualifiers, barriers, wave functions and atomics.
// `__global__` and `__shared__` are left for source/mod.rs, which rewrites them after preprocessing.

#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __noinline__
#define __forceinline__ inline
#ifndef STREX_CHECKED
#define __launch_bounds__(...)
#endif
#define __align__(bytes) __attribute__((aligned(bytes)))
// To a C++ compiler these would also promise that no other thread writes during a barrier.
#define __restrict__
#define __restrict

namespace __strex {

// Keeps an argument out of template deduction, so that it converts as it would in CUDA.
template <class T> struct Identity { typedef T Type; };
template <class T> using Same = typename Identity<T>::Type;

template <class To, class From> STREX_FN To bit_cast(From from) {
  To to{};
  (__builtin_memcpy)((void*)&to, &from, sizeof to < sizeof from ? sizeof to : sizeof from);
  return to;
}

// A lane that is out of range, or takes no part, gives the caller its own value.
template <class T, class Source> STREX_FN T shuffle(Bits mask, T value, int width, Source source) {
  static_assert(sizeof(T) <= 8, "a shuffle moves at most eight bytes");
  Block& b = exchange(mask, bit_cast<Bits>(value));
  int lane = running_lane(), first = lane & -width;
  unsigned from = source(lane, first);
  if (from < unsigned(first + width) && from < warpSize) STREX_TELL(shuffle_from, from);
  bool is_present = from < unsigned(first + width) && from < warpSize && b.released >> from & 1;
  return is_present ? bit_cast<T>(b.result[from]) : value;
}

// The lanes that gave `wanted`.
STREX_OUTLINED Bits lanes_with(const Block& b, Bits wanted) {
  Bits lanes = 0;
  for (int lane = 0; lane < warpSize; lane++) lanes |= Bits(b.result[lane] == wanted) << lane;
  return lanes & b.released;
}

template <class T, class Step> STREX_FN T reduce(Bits mask, T value, Step step) {
  Block& b = exchange(mask, value);
  for (Bits lanes = b.released & ~bit(running_lane()); lanes; lanes &= lanes - 1)
    value = step(value, T(b.result[__builtin_ctzll(lanes)]));
  return value;
}

template <class T, class Step> STREX_STEP T update(T* address, Step step) {
  T old, next;
  __atomic_load(address, &old, __ATOMIC_RELAXED);
  do next = step(old);
  while (!__atomic_compare_exchange(address, &old, &next, true, __ATOMIC_ACQ_REL, __ATOMIC_RELAXED));
  return old;
}

template <class T> STREX_STEP T compare_exchange(T* address, T expected, T value) {
  __atomic_compare_exchange_n(address, &expected, value, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);
  return expected;
}

STREX_STEP void fence() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
STREX_STEP void block_fence() { __atomic_signal_fence(__ATOMIC_SEQ_CST); }

#ifdef STREX_CHECKED
#define STREX_TELL_ATOMIC(event, address) __strex::tell_atomic(__strex::Event::event, address, sizeof *address)
#else
#define STREX_TELL_ATOMIC(event, address)
#endif

#if STREX_WAVE_WIDTH == 32
typedef unsigned Mask;
#else
typedef Bits Mask;
#endif

}  // namespace __strex

STREX_FN void __syncthreads() { STREX_TELL(barrier), __strex::barrier(); }
STREX_FN int __syncthreads_count(int vote) { return STREX_TELL(barrier), __strex::vote_at_barrier(vote).last_ayes; }
STREX_FN int __syncthreads_or(int vote) { return __syncthreads_count(vote) != 0; }
STREX_FN int __syncthreads_and(int vote) { return STREX_TELL(barrier), !__strex::vote_at_barrier(vote).last_noes; }
STREX_FN void __threadfence_block() { STREX_TELL(fence, false), __strex::block_fence(); }
STREX_FN void __threadfence() { STREX_TELL(fence, true), __strex::fence(); }
STREX_FN void __threadfence_system() { __threadfence(); }

#define STREX_SHUFFLE(name, source)                                                        \
  template <class T> STREX_FN T name(__strex::Mask mask, T value, int n, int width = warpSize) { \
    return __strex::shuffle(mask, value, width, [=](int lane, int first) { return source; });    \
  }
STREX_SHUFFLE(__shfl_sync, first + (n & (width - 1)))
STREX_SHUFFLE(__shfl_up_sync, lane - n < first ? lane : lane - n)
STREX_SHUFFLE(__shfl_down_sync, lane + n)
STREX_SHUFFLE(__shfl_xor_sync, lane ^ n)

STREX_FN void __syncwarp(__strex::Mask mask = ~__strex::Mask()) { __strex::exchange(mask, 0); }
STREX_FN __strex::Mask __activemask() { return __strex::exchange(0, 0).released; }
STREX_FN __strex::Mask __ballot_sync(__strex::Mask mask, int vote) {
  return __strex::lanes_with(__strex::exchange(mask, vote != 0), 1);
}
STREX_FN int __any_sync(__strex::Mask mask, int vote) { return __ballot_sync(mask, vote) != 0; }
STREX_FN int __all_sync(__strex::Mask mask, int vote) { return __ballot_sync(mask, !vote) == 0; }
template <class T> STREX_FN __strex::Mask __match_any_sync(__strex::Mask mask, T value) {
  auto bits = __strex::bit_cast<__strex::Bits>(value);
  return __strex::lanes_with(__strex::exchange(mask, bits), bits);
}

#define STREX_REDUCE(name, step)                                                  \
  template <class T> STREX_FN T __reduce_##name##_sync(__strex::Mask mask, T value) { \
    return __strex::reduce(mask, value, [](T a, T b) -> T { return step; });      \
  }
STREX_REDUCE(add, a + b)
STREX_REDUCE(min, b < a ? b : a)
STREX_REDUCE(max, b > a ? b : a)
STREX_REDUCE(and, a & b)
STREX_REDUCE(or, a | b)
STREX_REDUCE(xor, a ^ b)

#define STREX_SCOPED_ATOMIC(name, event, step)                             \
  template <class T> STREX_FN T name(T* address, __strex::Same<T> value) { \
    STREX_TELL_ATOMIC(event, address);                                     \
    return __strex::update(address, [=](T old) -> T { return step; });     \
  }
#define STREX_ATOMICS(name, event, block_event, step)  \
  STREX_SCOPED_ATOMIC(name, event, step)               \
  STREX_SCOPED_ATOMIC(name##_block, block_event, step) \
  STREX_SCOPED_ATOMIC(name##_system, event, step)
#define STREX_ATOMIC(name, step) STREX_ATOMICS(name, atomic, block_atomic, step)
STREX_ATOMIC(atomicAdd, old + value)
STREX_ATOMIC(atomicSub, old - value)
STREX_ATOMICS(atomicExch, exchange, exchange, value)
STREX_ATOMIC(atomicMin, value < old ? value : old)
STREX_ATOMIC(atomicMax, value > old ? value : old)
STREX_ATOMIC(atomicAnd, old & value)
STREX_ATOMIC(atomicOr, old | value)
STREX_ATOMIC(atomicXor, old ^ value)
STREX_ATOMIC(atomicInc, old >= value ? 0 : old + 1)
STREX_ATOMIC(atomicDec, old == 0 || old > value ? value : old - 1)

template <class T> STREX_FN T atomicCAS(T* address, __strex::Same<T> expected, __strex::Same<T> value) {
  STREX_TELL_ATOMIC(compare, address);
  return __strex::compare_exchange<T>(address, expected, value);
}

template <class T> STREX_FN T __ldg(const T* address) { return *address; }

[[noreturn]] STREX_FN void __trap() { __strex::fault("trapped"); }
#define __builtin_trap __trap
#define __builtin_assume(condition) ((void)0)

#ifdef NDEBUG
#define assert(...) ((void)0)
#else
#define assert(...) ((__VA_ARGS__) ? (void)0 : __strex::fault("failed the assertion ", #__VA_ARGS__, __LINE__))
#endif

extern "C" {
void* memcpy(void*, const void*, size_t) noexcept;
void* memset(void*, int, size_t) noexcept;
int vdprintf(int, const char*, __builtin_va_list);

// Unbuffered, so that the text is out when the kernel is complete.
__attribute__((visibility("hidden"))) inline int printf(const char* format, ...) {
  __builtin_va_list arguments;
  __builtin_va_start(arguments, format);
  int written = vdprintf(1, format, arguments);
  __builtin_va_end(arguments);
  return written;
}
}
