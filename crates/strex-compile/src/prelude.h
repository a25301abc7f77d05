// What differs between NVRTC, hipRTC and the host's compiler. STREX_WAVE_WIDTH is already defined.
// Every thread of a wave that has not returned must reach each strex_* wave function together.

#ifndef STREX_PRELUDE
#define STREX_PRELUDE

#if defined(STREX_HOST)
#define STREX_WAVE_CALL(name, ...) __##name##_sync(~__strex::Mask(), __VA_ARGS__)
#elif defined(__HIPCC_RTC__) || defined(__HIP__)
#define STREX_ROCM 1
#define STREX_WAVE_CALL(name, ...) __##name(__VA_ARGS__)
#ifndef __trap
#define __trap() __builtin_trap()
#endif
#if !defined(assert) && defined(NDEBUG)
#define assert(...) ((void)0)
#elif !defined(assert)
#define assert(...) ((__VA_ARGS__) ? (void)0 : __builtin_trap())
#endif
#else
#define STREX_CUDA 1
#define STREX_WAVE_CALL(name, ...) __##name##_sync(~0u, __VA_ARGS__)
#endif

#define STREX_INLINE static __device__ inline __attribute__((always_inline))

STREX_INLINE int strex_lane() {
  return (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % STREX_WAVE_WIDTH;
}

template <class T> STREX_INLINE T strex_shfl(T value, int lane, int width = STREX_WAVE_WIDTH) {
  return STREX_WAVE_CALL(shfl, value, lane, width);
}

template <class T> STREX_INLINE T strex_shfl_up(T value, unsigned delta, int width = STREX_WAVE_WIDTH) {
  return STREX_WAVE_CALL(shfl_up, value, delta, width);
}

template <class T> STREX_INLINE T strex_shfl_down(T value, unsigned delta, int width = STREX_WAVE_WIDTH) {
  return STREX_WAVE_CALL(shfl_down, value, delta, width);
}

template <class T> STREX_INLINE T strex_shfl_xor(T value, int bits, int width = STREX_WAVE_WIDTH) {
  return STREX_WAVE_CALL(shfl_xor, value, bits, width);
}

STREX_INLINE unsigned long long strex_ballot(bool vote) { return STREX_WAVE_CALL(ballot, vote); }
STREX_INLINE bool strex_any(bool vote) { return STREX_WAVE_CALL(any, vote); }
STREX_INLINE bool strex_all(bool vote) { return STREX_WAVE_CALL(all, vote); }

STREX_INLINE void strex_sync_wave() {
#ifdef STREX_ROCM
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
#else
  __syncwarp();
#endif
}

// The sum over a full wave, in every lane.
template <class T> STREX_INLINE T strex_wave_sum(T value) {
  for (int bits = STREX_WAVE_WIDTH / 2; bits > 0; bits /= 2) value += strex_shfl_xor(value, bits);
  return value;
}

#undef STREX_INLINE
#undef STREX_WAVE_CALL
#endif
