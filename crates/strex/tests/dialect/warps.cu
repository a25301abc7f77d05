// Kernels that assume warps of 32 lanes, for a block of three warps.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cuda_fp16.h>

#define CHECK(...) atomicMax(line, (__VA_ARGS__) ? 1 : __LINE__)
#define KERNEL(name) extern "C" __global__ void name(int* line)

namespace cg = cooperative_groups;
constexpr unsigned everyone = 0xffffffff;

KERNEL(shuffles) {
  int t = threadIdx.x, lane = t % 32, first = t - lane;
  CHECK(warpSize == 32);
  CHECK(__shfl_sync(everyone, t, 3) == first + 3);
  CHECK(__shfl_sync(everyone, t, 35) == first + 3);
  CHECK(__shfl_sync(everyone, t, 1, 8) == t / 8 * 8 + 1);
  CHECK(__shfl_up_sync(everyone, t, 2) == (lane < 2 ? t : t - 2));
  CHECK(__shfl_down_sync(everyone, t, 5) == (lane < 27 ? t + 5 : t));
  CHECK(__shfl_down_sync(everyone, t, 1, 4) == (t % 4 < 3 ? t + 1 : t));
  CHECK(__shfl_xor_sync(everyone, t + 0x1p40, 16) == (t ^ 16) + 0x1p40);
  CHECK(__high2float(__shfl_xor_sync(everyone, __floats2half2_rn(0, t), 1)) == (t ^ 1));
  CHECK(__half2float(__shfl_sync(everyone, __float2half(t), 0)) == first);
  CHECK(__half2float(__shfl_down_sync(everyone, __float2half(t), 1u)) == t + (lane < 31));
}

KERNEL(votes) {
  int t = threadIdx.x, warp = t / 32, is_same;
  CHECK(__ballot_sync(everyone, t % 32 == warp) == 1u << warp);
  CHECK(!!__any_sync(everyone, t == 40) == (warp == 1));
  CHECK(!!__all_sync(everyone, t != 40) == (warp != 1));
  CHECK(__match_any_sync(everyone, t % 2) == 0x55555555u << t % 2);
  CHECK(__match_all_sync(everyone, t == 40 ? 1 : 0, &is_same) == (warp == 1 ? 0 : everyone) && !is_same == (warp == 1));
#if __CUDA_ARCH__ >= 800
  CHECK(__reduce_add_sync(everyone, t) == 496 + 1024 * warp);
  CHECK(__reduce_max_sync(everyone, t) == 32 * warp + 31);
#endif
}

// Each warp takes another branch, and only some of its lanes.
KERNEL(partial) {
  int t = threadIdx.x, lane = t % 32, count = 8 + t / 32 * 4;
  unsigned mask = __ballot_sync(everyone, lane < count);
  if (lane >= count) return;
  CHECK(__popc(mask) == count && __ballot_sync(mask, 1) == mask);
  if (t / 32 == 1) CHECK(__shfl_sync(mask, t, count - 1) == 43);
  __syncwarp(mask);
}

KERNEL(block_sum) {
  __shared__ int sums[3];
  int sum = threadIdx.x;
  for (int step = warpSize / 2; step > 0; step /= 2) sum += __shfl_down_sync(everyone, sum, step);
  if (threadIdx.x % warpSize == 0) sums[threadIdx.x / 32] = sum;
  __syncthreads();
  CHECK(sums[0] == 496 && sums[0] + sums[1] + sums[2] == 95 * 48);
}

KERNEL(groups) {
  __shared__ int ranks[96];
  cg::thread_block block = cg::this_thread_block();
  int t = block.thread_rank();
  ranks[t] = t;
  block.sync();
  CHECK(ranks[95 - t] == 95 - t && block.size() == 96 && cg::this_grid().thread_rank() == t);
  cg::thread_block_tile<32> warp = cg::tiled_partition<32>(block);
  auto eight = cg::tiled_partition<8>(warp);
  CHECK(warp.meta_group_rank() == t / 32 && warp.meta_group_size() == 3 && eight.meta_group_rank() == t % 32 / 8);
  CHECK(eight.shfl(t, 7) == (t | 7));
  CHECK(eight.ballot(t % 2) == 0xaa);
  CHECK(!!eight.any(t == 50) == (t / 8 == 6));
  CHECK(cg::reduce(warp, t, cg::greater<int>()) == (t | 31));
  CHECK(cg::reduce(eight, 0.5f, cg::plus<float>()) == 4);
  CHECK(cg::inclusive_scan(warp, 1) == t % 32 + 1);
  CHECK(cg::exclusive_scan(eight, 2) == t % 8 * 2);
  cg::coalesced_group thirds = cg::labeled_partition(eight, t % 8 % 3), odd = cg::binary_partition(warp, t % 2);
  CHECK(thirds.size() == (t % 8 % 3 == 2 ? 2 : 3) && thirds.thread_rank() == t % 8 / 3);
  CHECK(thirds.shfl(t, 1) == t / 8 * 8 + t % 8 % 3 + 3);
  CHECK(odd.shfl_down(t, 1) == (t % 32 < 30 ? t + 2 : t));
  CHECK(odd.ballot(t % 32 < 6) == 7);
  CHECK(cg::reduce(odd, t % 32, cg::plus<int>()) == 240 + 16 * (t % 2));
  cg::thread_group four = cg::tiled_partition(block, 4);
  four.sync();
  CHECK(four.thread_rank() == t % 4 && four.size() == 4);
}

// One atomic for all the lanes that take a branch together.
KERNEL(coalesced) {
  __shared__ int count, taken[32];
  cg::invoke_one(cg::this_thread_block(), [&] { count = 0; });
  __syncthreads();
  int place = 0;
  if (threadIdx.x % 3 == 0) {
    cg::coalesced_group active = cg::coalesced_threads();
    if (active.thread_rank() == 0) place = atomicAdd(&count, active.size());
    place = active.shfl(place, 0) + active.thread_rank();
    taken[place % 32] = threadIdx.x;
  }
  __syncthreads();
  CHECK(count == 32 && (threadIdx.x % 3 != 0 || taken[place % 32] == threadIdx.x));
}
