// Cooperative groups: the block, its tiles of up to 32 threads, sets of lanes, and the grid's coordinates.

#ifndef STREX_COOPERATIVE_GROUPS
#define STREX_COOPERATIVE_GROUPS

namespace cooperative_groups {

// The block, or a tile whose size is known only at run time.
class thread_group {
 public:
  STREX_METHOD explicit thread_group(unsigned width = 0) : width(width) {}
  STREX_METHOD unsigned num_threads() const { return width ? width : blockDim.x * blockDim.y * blockDim.z; }
  STREX_METHOD unsigned size() const { return num_threads(); }
  STREX_METHOD unsigned thread_rank() const { return __strex::thread_rank() & (width - 1); }
  STREX_METHOD void sync() const { width ? __syncwarp(tile_mask(width)) : __syncthreads(); }

 protected:
  // The first lane of the caller's tile in its warp, and the tile's lanes.
  STREX_INLINE unsigned tile_start(unsigned width) { return __strex::thread_rank() % 32 & -width; }
  STREX_INLINE unsigned tile_mask(unsigned width) { return ~0u >> (32 - width) << tile_start(width); }

 private:
  unsigned width;  // Zero for the block.
};

struct thread_block : thread_group {
  STREX_METHOD thread_block() {}
  STREX_INLINE void sync() { __syncthreads(); }
  STREX_INLINE unsigned num_threads() { return blockDim.x * blockDim.y * blockDim.z; }
  STREX_INLINE unsigned size() { return num_threads(); }
  STREX_INLINE unsigned thread_rank() { return __strex::thread_rank(); }
  STREX_INLINE dim3 group_index() { return dim3(blockIdx.x, blockIdx.y, blockIdx.z); }
  STREX_INLINE dim3 thread_index() { return dim3(threadIdx.x, threadIdx.y, threadIdx.z); }
  STREX_INLINE dim3 dim_threads() { return dim3(blockDim.x, blockDim.y, blockDim.z); }
  STREX_INLINE dim3 group_dim() { return dim_threads(); }
};

template <unsigned Size, class Parent = void> class thread_block_tile : public thread_group {
  static_assert(Size > 0 && Size <= 32 && (Size & (Size - 1)) == 0, "a tile has 1, 2, 4, 8, 16 or 32 threads");
  unsigned rank, count;  // Among the tiles of its parent.

  STREX_INLINE unsigned mask() { return tile_mask(Size); }
  STREX_INLINE unsigned own(unsigned lanes) { return (lanes & mask()) >> tile_start(Size); }

 public:
  STREX_METHOD thread_block_tile(unsigned rank, unsigned count) : thread_group(Size), rank(rank), count(count) {}
  template <class Other> STREX_METHOD thread_block_tile(const thread_block_tile<Size, Other>& tile)
      : thread_block_tile(tile.meta_group_rank(), tile.meta_group_size()) {}

  static constexpr unsigned num_threads() { return Size; }
  static constexpr unsigned size() { return Size; }
  STREX_INLINE unsigned __lanes() { return mask(); }
  STREX_INLINE unsigned thread_rank() { return __strex::thread_rank() % Size; }
  STREX_METHOD unsigned meta_group_rank() const { return rank; }
  STREX_METHOD unsigned meta_group_size() const { return count; }
  STREX_INLINE void sync() { __syncwarp(mask()); }

#define STREX_TILE_SHUFFLE(name)                                                                       \
  template <class T> STREX_INLINE T name(T value, unsigned n) {                                        \
    return __strex::by_words(value, [=](unsigned word) { return __##name##_sync(mask(), word, n, Size); }); \
  }
  STREX_TILE_SHUFFLE(shfl) STREX_TILE_SHUFFLE(shfl_up) STREX_TILE_SHUFFLE(shfl_down) STREX_TILE_SHUFFLE(shfl_xor)

  STREX_INLINE unsigned ballot(int vote) { return own(__ballot_sync(mask(), vote)); }
  STREX_INLINE int any(int vote) { return ballot(vote) != 0; }
  STREX_INLINE int all(int vote) { return ballot(!vote) == 0; }
  template <class T> STREX_INLINE unsigned match_any(T value) { return own(__match_any_sync(mask(), value)); }
  template <class T> STREX_INLINE unsigned match_all(T value, int& is_same) {
    return own(__match_all_sync(mask(), value, &is_same));
  }
};

// Any set of the lanes of one warp, ranked in their order.
class coalesced_group {
  unsigned lanes;

  STREX_METHOD int lane_of(unsigned rank) const {
    unsigned rest = lanes;
    while (rank--) rest &= rest - 1;
    return __ffs(rest) - 1;
  }

 public:
  STREX_METHOD explicit coalesced_group(unsigned lanes) : lanes(lanes) {}
  STREX_METHOD unsigned __lanes() const { return lanes; }
  STREX_METHOD unsigned num_threads() const { return __popc(lanes); }
  STREX_METHOD unsigned size() const { return num_threads(); }
  STREX_METHOD unsigned thread_rank() const { return __popc(lanes & ((1u << __strex::thread_rank() % 32) - 1)); }
  STREX_METHOD void sync() const { __syncwarp(lanes); }

  template <class T> STREX_METHOD T shfl(T value, unsigned rank) const {
    int lane = lane_of(rank % size());
    return __strex::by_words(value, [&](unsigned word) { return __shfl_sync(lanes, word, lane); });
  }
  template <class T> STREX_METHOD T shfl_up(T value, unsigned n) const {
    return shfl(value, thread_rank() - (n <= thread_rank() ? n : 0));
  }
  template <class T> STREX_METHOD T shfl_down(T value, unsigned n) const {
    return shfl(value, thread_rank() + (n < size() - thread_rank() ? n : 0));
  }

  STREX_METHOD unsigned ballot(int vote) const {
    unsigned ayes = __ballot_sync(lanes, vote), packed = 0;
    for (unsigned rest = lanes, rank = 0; rest; rest &= rest - 1, rank++) packed |= unsigned((ayes & rest & -rest) != 0) << rank;
    return packed;
  }
  STREX_METHOD int any(int vote) const { return __ballot_sync(lanes, vote) != 0; }
  STREX_METHOD int all(int vote) const { return !any(!vote); }
};

struct grid_group {
  STREX_INLINE dim3 dim_blocks() { return dim3(gridDim.x, gridDim.y, gridDim.z); }
  STREX_INLINE dim3 group_dim() { return dim_blocks(); }
  STREX_INLINE dim3 block_index() { return thread_block::group_index(); }
  STREX_INLINE unsigned long long num_blocks() { return 1ull * gridDim.x * gridDim.y * gridDim.z; }
  STREX_INLINE unsigned long long block_rank() { return blockIdx.x + gridDim.x * (blockIdx.y + 1ull * gridDim.y * blockIdx.z); }
  STREX_INLINE unsigned long long num_threads() { return num_blocks() * thread_block::size(); }
  STREX_INLINE unsigned long long size() { return num_threads(); }
  STREX_INLINE unsigned long long thread_rank() { return block_rank() * thread_block::size() + __strex::thread_rank(); }
  template <bool is_supported = false> STREX_INLINE void sync() {
    static_assert(is_supported, "a barrier for the whole grid is unsupported; end the kernel and launch another");
  }
};

STREX_API thread_block this_thread_block() { return {}; }
STREX_API grid_group this_grid() { return {}; }
STREX_API thread_block_tile<1> this_thread() { return {0, 1}; }

template <unsigned Size, class Parent> STREX_INLINE thread_block_tile<Size, Parent> tiled_partition(const Parent& parent) {
  return {parent.thread_rank() / Size, (parent.size() + Size - 1) / Size};
}
STREX_API thread_group tiled_partition(const thread_group&, unsigned size) { return thread_group(size); }

STREX_API coalesced_group coalesced_threads() { return coalesced_group(__activemask()); }
template <class Group, class Label> STREX_INLINE coalesced_group labeled_partition(const Group& group, Label label) {
  return coalesced_group(__match_any_sync(group.__lanes(), label));
}
template <class Group> STREX_INLINE coalesced_group binary_partition(const Group& group, bool side) {
  unsigned ayes = __ballot_sync(group.__lanes(), side), noes = __ballot_sync(group.__lanes(), !side);
  return coalesced_group(side ? ayes : noes);
}

template <class Group, class Function, class... Arguments>
STREX_INLINE void invoke_one(const Group& group, Function&& function, Arguments&&... arguments) {
  if (group.thread_rank() == 0) function(static_cast<Arguments&&>(arguments)...);
}

template <class Group> STREX_INLINE void sync(const Group& group) { group.sync(); }
template <class Group> STREX_INLINE auto thread_rank(const Group& group) { return group.thread_rank(); }
template <class Group> STREX_INLINE auto group_size(const Group& group) { return group.size(); }

#define STREX_GROUP_OPERATION(name, formula) \
  template <class T> struct name { STREX_METHOD T operator()(T a, T b) const { return formula; } };
STREX_GROUP_OPERATION(plus, a + b)
STREX_GROUP_OPERATION(less, b < a ? b : a)
STREX_GROUP_OPERATION(greater, a < b ? b : a)
STREX_GROUP_OPERATION(bit_and, a & b)
STREX_GROUP_OPERATION(bit_or, a | b)
STREX_GROUP_OPERATION(bit_xor, a ^ b)

template <class Tile, class T, class Operation> STREX_INLINE T reduce(const Tile& tile, T value, Operation operation) {
  for (unsigned step = Tile::size() / 2; step > 0; step /= 2) value = operation(value, tile.shfl_xor(value, step));
  return value;
}

template <class Tile, class T, class Operation = plus<T>>
STREX_INLINE T inclusive_scan(const Tile& tile, T value, Operation operation = {}) {
  for (unsigned step = 1; step < tile.size(); step *= 2) {
    T earlier = tile.shfl_up(value, step);
    if (tile.thread_rank() >= step) value = operation(earlier, value);
  }
  return value;
}

template <class T, class Operation> STREX_INLINE T reduce(const coalesced_group& group, T value, Operation operation) {
  return group.shfl(inclusive_scan(group, value, operation), group.size() - 1);
}

template <class Tile, class T, class Operation = plus<T>>
STREX_INLINE T exclusive_scan(const Tile& tile, T value, Operation operation = {}) {
  T earlier = tile.shfl_up(inclusive_scan(tile, value, operation), 1);
  return tile.thread_rank() ? earlier : T{};
}

}  // namespace cooperative_groups

#endif
