// Correct kernels that look like bugs. cases.rs says how to read the comments. The number after the
// colon is the sum of `y` at the end.
#include <cuda_fp16.h>
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
namespace cg = cooperative_groups;

#define KERNEL(name) extern "C" __global__ void name(const float* x, float* y, unsigned* zeros, float* fresh)
#define TID threadIdx.x
#define GID (blockIdx.x * blockDim.x + threadIdx.x)
constexpr unsigned ALL = 0xffffffff;

struct Padded { char tag; double value; };
__device__ unsigned tickets;
__constant__ float scale[2] = {1, 2};
const float weights[4] = {1, 2, 3, 4};
extern __shared__ float outer[];

// 4 x 64: 32640
KERNEL(exact_fit) { y[GID] = x[GID]; }
// 1 x 64: 32640
KERNEL(vectors) { ((float4*)y)[TID] = ((const float4*)x)[TID]; }
// 1 x 256: 32640
KERNEL(neighbouring_bytes) {
  ((unsigned char*)fresh)[TID] = TID;
  ((__half*)zeros)[TID] = x[TID];
  __syncthreads();
  y[TID] = (((unsigned char*)fresh)[255 - TID] + __half2float(((__half*)zeros)[255 - TID])) / 2;
}
template <class T> __device__ float shared_pair() {
  __shared__ T pair[2];
  pair[TID] = 1;
  __syncthreads();
  return pair[1 - TID];
}
// 1 x 2: 2
KERNEL(shared_with_a_constructor) { y[TID] = shared_pair<__half>(); }
// 1 x 1: 6
KERNEL(padding) {
  Padded* stored = (Padded*)fresh;
  stored->tag = 1, stored->value = 5;
  Padded copy = stored[*zeros];
  *y = copy.tag + copy.value;
}
struct __align__(8) Ranked { float value; short rank; };
// 1 x 2: 3
KERNEL(short_padding) {
  __shared__ Ranked s[2];
  s[TID].value = 1, s[TID].rank = TID;
  __syncthreads();
  Ranked other = s[1 - TID];
  y[TID] = other.value + other.rank;
}
struct Shape { static const int rows = 3; };
__device__ int by_reference(const int& value) { return value; }
// 1 x 1: 3
KERNEL(member_with_no_definition) { *y = by_reference(Shape::rows); }
// 1 x 1: 0
KERNEL(copies_unwritten_bytes) { memcpy(zeros, fresh, 100); }
// 1 x 4: 28
KERNEL(constants_and_locals) {
  float own[4];
  for (int i = 0; i < 4; i++) own[i] = weights[i] * scale[1];
  const float* through = own;
  y[TID] = through[TID] + ("2222"[TID] - '0');
}
// 1 x 1: 4
KERNEL(math_results) {
  sincosf(x[0], fresh, fresh + 1);
  frexpf(x[4], (int*)fresh + 2);
  *y = fresh[0] + fresh[1] + ((int*)fresh)[2];
}
// 2 x 64: 128
KERNEL(flat_tile) {
  __shared__ float tile[8][8];
  tile[0][TID] = 1;
  __syncthreads();
  y[GID] = tile[TID % 8][TID / 8];
}
// 4 x 64 + 256: 32640
KERNEL(tree_sum) {
  outer[TID] = x[GID];
  for (int step = 32; __syncthreads(), step; step /= 2)
    if (TID < step) outer[TID] += outer[TID + step];
  if (TID == 0) atomicAdd(y, outer[0]);
}
// 2 x 64: 100
KERNEL(early_return) {
  __shared__ float s[64];
  if (GID >= 100) return;
  s[TID] = 1;
  __syncthreads();
  y[GID] = s[TID / 2];
}
// 1 x 64: 64
KERNEL(barrier_in_a_uniform_branch) {
  if (*zeros == 0) y[TID] = __syncthreads_or(TID == 3);
  else __syncthreads();
}
__device__ __attribute__((cold)) void rarely(float* y) { y[TID] += 1; }
// 1 x 64: 96
KERNEL(barrier_between_two_tests_of_one_condition) {
  bool is_odd = TID % 2;
  if (is_odd) rarely(y);
  __syncthreads();
  if (is_odd) y[TID] += 2;
}
// 1 x 64: 2016
KERNEL(warp_sum_in_shared) {
  __shared__ float s[64];
  s[TID] = x[TID];
  for (int step = 16; __syncwarp(), step; step /= 2)
    if (TID % 32 < step) s[TID] += s[TID + step];
  if (TID % 32 == 0) y[TID] = s[TID];
}
// 1 x 32: 1
KERNEL(through_a_third_lane) {
  __shared__ float s;
  if (TID == 0) s = 1;
  if (TID < 2) __syncwarp(3);
  if (TID == 1 || TID == 2) __syncwarp(6);
  if (TID == 2) *y = s;
}
// 1 x 32: 190
KERNEL(ballot_then_shuffle) {
  unsigned mask = __ballot_sync(ALL, TID < 20);
  if (TID >= 20) return;
  float sum = x[TID];
  for (int step = 16; step; step /= 2) {
    float other = __shfl_down_sync(mask, sum, step);
    if (TID + step < 20) sum += other;
  }
  if (TID == 0) *y = sum;
}
// 1 x 32: 120
KERNEL(groups_of_eight_return) {
  if (TID >= 16) return;
  y[TID] = __shfl_xor_sync(ALL, x[TID], 1, 8);
}
__device__ void swap_pairs(const float* x, float* y) {
  if (TID >= 16) return;
  y[TID] = __shfl_xor_sync(ALL, x[TID], 1);
}
// 1 x 32: 120
KERNEL(return_in_a_helper) { swap_pairs(x, y); }
// 1 x 8: 28
KERNEL(short_warp) { y[TID] = __shfl_xor_sync(ALL, x[TID], 1); }
// 1 x 32: 496
KERNEL(two_halves_of_a_warp) {
  if (TID < 16) y[TID] = __shfl_xor_sync(0xffff, x[TID], 1);
  else y[TID] = __shfl_xor_sync(0xffff0000, x[TID], 2);
  __syncwarp();
}
// 1 x 64: 2027
KERNEL(cooperative) {
  auto tile = cg::tiled_partition<16>(cg::this_thread_block());
  float sum = cg::reduce(tile, x[TID], cg::plus<float>());
  if (tile.thread_rank() == 0) y[TID] = sum;
  cg::this_thread_block().sync();
  if (TID < 11) y[100 + TID] = cg::coalesced_threads().any(1);
}
// 4 x 64: 256
KERNEL(histogram) {
  __shared__ unsigned bins[8];
  if (TID < 8) bins[TID] = 0;
  __syncthreads();
  atomicAdd_block(&bins[GID % 8], 1);
  __syncthreads();
  if (TID < 8) atomicAdd(y + TID, bins[TID]);
}
// 4 x 64: 255
KERNEL(compare_loop) {
  int* bits = (int*)y;
  for (int old = *bits; __int_as_float(old) < x[GID];) old = atomicCAS(bits, old, __float_as_int(x[GID]));
}
// 4 x 64: 0
KERNEL(exchange_stores) { atomicExch(fresh, 1); }
// 4 x 64: 1
KERNEL(one_value) {
  __shared__ float s;
  for (int i = 0; i < 3; i++) s = 1, *y = s;
}
// 8 x 32: 32640
KERNEL(last_block) {
  __shared__ bool is_last;
  float sum = x[GID];
  for (int step = 16; step; step /= 2) sum += __shfl_down_sync(ALL, sum, step);
  if (TID == 0) {
    fresh[blockIdx.x] = sum;
    __threadfence();
    is_last = atomicInc(&tickets, 99) == gridDim.x - 1;
  }
  __syncthreads();
  if (is_last && TID < gridDim.x) y[TID] = fresh[TID];
  if (is_last && TID == 5) tickets = 0;
}
template <bool all_fence> __device__ void gather(const float* x, float* y, unsigned* count, float* parts) {
  parts[GID] = x[GID];
  if (all_fence) __threadfence();
  __syncthreads();
  if (!all_fence && TID == 0) __threadfence();
  if (__syncthreads_or(TID == 0 && atomicAdd(count, 1) == gridDim.x - 1))
    for (int i = TID; i < 256; i += blockDim.x) y[i] = parts[255 - i];
}
// 4 x 64: 32640
KERNEL(last_block_all_fence) { gather<true>(x, y, zeros, fresh); }
// 4 x 64: 32640
KERNEL(last_block_one_fences) { gather<false>(x, y, zeros, fresh); }
// 4 x 64: 256
KERNEL(lock) {
  while (atomicCAS(zeros, 0, 1)) {}
  __threadfence();
  *y += 1;
  __threadfence();
  atomicExch(zeros, 0);
}
// 100 x 1: 4950
KERNEL(chain_of_flags) {
  volatile unsigned* ready = zeros;
  if (GID > 0) while (!ready[GID - 1]) {}
  __threadfence();
  fresh[GID] = GID;
  __threadfence();
  ready[GID] = 1;
  if (GID == 99) for (int i = 0; i < 100; i++) *y += fresh[i];
}
// 1 x 64: 64
extern "C" __global__ void __launch_bounds__(64) bounded(const float*, float* y, unsigned*, float*) { y[TID] = 1; }
