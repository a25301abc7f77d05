// CUDA's `_sync` functions on AMD, and on the CPU when it plays a card with 64 lanes.
//
// A wave of 64 lanes is two warps of 32. A mask, a lane's number and a ballot are all within the
// caller's own warp, and `warpSize` is 32. A mask with any of its upper 32 bits set, as HIP's
// sources write it, means the whole wave.
//
// With STREX_WHOLE_WAVES, `warpSize` stays 64 and a 32-bit mask does not compile. A source that names
// `warpSize` is tried that way first, so that one which is written for whole waves keeps its meaning.

#if !defined(STREX_WARP) && !defined(HIP_ENABLE_WARP_SYNC_BUILTINS)
#define STREX_WARP

namespace __strex {

typedef unsigned long long Lanes;

// The primitives, over the lanes of the whole wave.
#ifdef STREX_HOST
STREX_INLINE unsigned wave_read(Lanes lanes, unsigned word, int lane) { return __shfl_sync(lanes, word, lane); }
STREX_INLINE Lanes wave_ballot(Lanes lanes, bool vote) { return __ballot_sync(lanes, vote); }
STREX_INLINE void wave_sync(Lanes lanes) { __syncwarp(lanes); }
STREX_INLINE Lanes wave_active() { return __activemask(); }
#else
STREX_INLINE unsigned wave_read(Lanes, unsigned word, int lane) { return __builtin_amdgcn_ds_bpermute(4 * lane, word); }
STREX_INLINE Lanes wave_ballot(Lanes lanes, bool vote) { return __ballot(vote) & lanes; }
STREX_INLINE void wave_sync(Lanes) { strex_sync_wave(); }
STREX_INLINE Lanes wave_active() { return __ballot(1); }
#endif

template <bool is_wide> struct Masks { typedef unsigned Type; };
template <> struct Masks<true> { typedef Lanes Type; };
template <class M> using MaskLike = typename Masks<sizeof(M) == 8>::Type;

// The lanes that a mask names.
struct Team {
  int size, first, rank;  // The warp's or the wave's width, its first lane, and the caller's place in it.
  Lanes lanes;

  template <class M> STREX_METHOD explicit Team(M mask) {
#ifdef STREX_WHOLE_WAVES
    static_assert(sizeof(M) == 8, "a mask of 32 lanes");
#endif
    Lanes bits = MaskLike<M>(mask);
    size = bits >> 32 ? STREX_WAVE_WIDTH : 32;
    first = strex_lane() & -size, rank = strex_lane() - first;
    lanes = bits << first;
  }

  STREX_METHOD Lanes ballot(bool vote) const { return wave_ballot(lanes, vote) >> first; }

  template <class T> STREX_METHOD T read(T value, int from) const {
    return by_words(value, [&](unsigned word) { return wave_read(lanes, word, first + from); });
  }

  // Folds every member's rank and value into `total`, in the order of their ranks.
  template <class T, class Total, class Step> STREX_METHOD Total fold(T value, Total total, Step step) const {
    for (Lanes left = ballot(true); left; left &= left - 1) {
      int from = __builtin_ctzll(left);
      total = step(total, from, read(value, from));
    }
    return total;
  }
};

}  // namespace __strex

// A source lane beyond the caller's segment of `width` lanes gives the caller its own value.
#define STREX_SHUFFLE_WITHIN(name, source)                                                    \
  template <class M, class T> STREX_INLINE T __strex_##name(M mask, T value, int n, int width = 0) { \
    __strex::Team team(mask);                                                                 \
    if (width <= 0 || width > team.size) width = team.size;                                   \
    int lane = team.rank, start = lane & -width;                                              \
    unsigned from = source;                                                                   \
    return team.read(value, from < unsigned(start + width) ? from : lane);                    \
  }
STREX_SHUFFLE_WITHIN(shfl_sync, start + (n & (width - 1)))
STREX_SHUFFLE_WITHIN(shfl_up_sync, lane - n < start ? lane : lane - n)
STREX_SHUFFLE_WITHIN(shfl_down_sync, lane + n)
STREX_SHUFFLE_WITHIN(shfl_xor_sync, lane ^ n)

template <class M> STREX_INLINE __strex::MaskLike<M> __strex_ballot_sync(M mask, int vote) {
  return __strex::Team(mask).ballot(vote);
}
template <class M> STREX_INLINE int __strex_any_sync(M mask, int vote) { return __strex::Team(mask).ballot(vote) != 0; }
template <class M> STREX_INLINE int __strex_all_sync(M mask, int vote) { return __strex::Team(mask).ballot(!vote) == 0; }

template <class M> STREX_INLINE void __strex_syncwarp(M mask) { __strex::wave_sync(__strex::Team(mask).lanes); }
STREX_API void __strex_syncwarp() {
#ifdef STREX_WHOLE_WAVES
  __strex_syncwarp(~0ull);
#else
  __strex_syncwarp(~0u);
#endif
}

template <class M = unsigned> STREX_INLINE M __strex_activemask() {
  return __strex::wave_active() >> __strex::Team(~M()).first;
}

template <class M, class T> STREX_INLINE __strex::MaskLike<M> __strex_match_any_sync(M mask, T value) {
  __strex::Lanes bits = 0;
  STREX_COPY(&bits, &value, sizeof value);
  return __strex::Team(mask).fold(bits, 0ull, [&](__strex::Lanes same, int rank, __strex::Lanes other) {
    return same | __strex::Lanes(other == bits) << rank;
  });
}

#define STREX_REDUCE_WITHIN(name, neutral, step)                                         \
  template <class M, class T> STREX_INLINE T __strex_reduce_##name##_sync(M mask, T value) { \
    return __strex::Team(mask).fold(value, T(neutral), [](T a, int, T b) -> T { return step; }); \
  }
STREX_REDUCE_WITHIN(add, 0, a + b)
STREX_REDUCE_WITHIN(min, value, b < a ? b : a)
STREX_REDUCE_WITHIN(max, value, b > a ? b : a)
STREX_REDUCE_WITHIN(and, value, a & b)
STREX_REDUCE_WITHIN(or, value, a | b)
STREX_REDUCE_WITHIN(xor, 0, a ^ b)

// The CPU's runtime and newer versions of HIP have functions of these names, for whole waves.
#define __shfl_sync __strex_shfl_sync
#define __shfl_up_sync __strex_shfl_up_sync
#define __shfl_down_sync __strex_shfl_down_sync
#define __shfl_xor_sync __strex_shfl_xor_sync
#define __ballot_sync __strex_ballot_sync
#define __any_sync __strex_any_sync
#define __all_sync __strex_all_sync
#define __syncwarp __strex_syncwarp
#define __activemask __strex_activemask
#define __match_any_sync __strex_match_any_sync
#define __reduce_add_sync __strex_reduce_add_sync
#define __reduce_min_sync __strex_reduce_min_sync
#define __reduce_max_sync __strex_reduce_max_sync
#define __reduce_and_sync __strex_reduce_and_sync
#define __reduce_or_sync __strex_reduce_or_sync
#define __reduce_xor_sync __strex_reduce_xor_sync

#if STREX_WAVE_WIDTH == 64 && !defined(STREX_WHOLE_WAVES)
constexpr int __strex_warp_size = 32;
#define warpSize __strex_warp_size
#endif

#endif
