// Kernels that each have one bug. cases.rs says how to read the comments, and what the buffers hold.
#include <cuda_fp16.h>
#include <cooperative_groups.h>

#define KERNEL(name) extern "C" __global__ void name(const float* x, float* y, unsigned* zeros, float* fresh)
#define TID threadIdx.x
#define GID (blockIdx.x * blockDim.x + threadIdx.x)

struct Triple { float a, b, c; };
__device__ float table[8];
__device__ float total;
const float weights[4] = {1, 2, 3, 4};
extern __shared__ float outer[];

// This one is not run. Clang copies its argument in code that has no line, and the others must keep theirs.
struct Large { double values[3]; };
__global__ void takes_a_large_struct(Large large, double* y) { *y = large.values[TID]; }

// 2 x 256, bounds: thread (0, 0, 0) of block (1, 0, 0) writes 4 bytes out of bounds, at offset 1024 of argument 2 (`y`) labelled "output", which has 1024 bytes
extern "C" __global__ void overrun(const float* x, float* y, unsigned* zeros, float* fresh) {
  y[GID] = 7;  // here
}
// 1 x 1, bounds: reads 4 bytes out of bounds, at offset -4 of argument 1 (`x`)
KERNEL(underrun) { *y = x[int(TID) - 1]; }  // here
// 1 x 2, bounds: thread (1, 0, 0) of block (0, 0, 0) reads 4 bytes out of bounds
KERNEL(far_from_a_local) {
  __shared__ float* pointer;
  float own = 1;
  if (TID == 0) pointer = &own - 100000;
  __syncthreads();
  if (TID == 1) *y = pointer[-100000];  // here
  __syncthreads();
}
// 1 x 1, bounds: which is in no live buffer; that is offset
KERNEL(wild_read) { *y = x[1ull << 40]; }  // here
// 1 x 1, bounds: at offset 8 of a null pointer
KERNEL(null_write) { ((float*)size_t(*zeros))[2] = 1; }  // here
// 1 x 1, bounds: 12 bytes out of bounds, at offset 1020 of argument 2
KERNEL(straddle) { ((Triple*)y)[85] = *(const Triple*)x; }  // here
// 1 x 1, bounds: at offset 1024 of argument 3
KERNEL(atomic_overrun) { atomicAdd(zeros + 256, 1); }  // here
// 1 x 1, bounds: writes 1025 bytes out of bounds
KERNEL(long_memset) { memset(y, 0, 1025); }  // here
// 1 x 1, bounds: reads 64 bytes out of bounds, at offset 1000 of argument 1
KERNEL(long_memcpy) { memcpy(y, x + 250, 64); }  // here
// 1 x 1, bounds: at offset 1024 of argument 2
KERNEL(math_result) { sincosf(*x, y, y + 256); }  // here
__device__ __noinline__ __half doubled(__half value) { return value + value; }
// 1 x 1, bounds: 2 bytes out of bounds, at offset 1024 of argument 2
KERNEL(returned_struct) { ((__half*)y)[512] = doubled(((const __half*)x)[0]); }  // here
// 1 x 1, bounds: 2 bytes out of bounds, at offset 1024 of argument 1
KERNEL(passed_struct) { *y = __half2float(((const __half*)x)[512]); }  // here
__device__ float load(const float* from, int index) { return __ldg(from + index); }  // here
// 1 x 1, bounds: at offset 1200 of argument 1
KERNEL(in_a_function) { *y = load(x, 300); }
// 1 x 65, bounds: thread (64, 0, 0) of block (0, 0, 0) writes 4 bytes out of bounds, at offset 256 of the shared array `first`, which has 256 bytes
KERNEL(shared_overrun) {
  __shared__ float first[64], second[64];
  second[TID % 64] = 0;
  first[TID] = 1;  // here
  y[TID] = first[TID] + second[TID % 64];
}
// 1 x 1, bounds: at offset 4096 of the shared array `tile`, which has 4096 bytes
KERNEL(shared_pointer_overrun) {
  __shared__ float tile[32][32], other[32][32];
  float* flat = &tile[0][0];
  other[0][0] = 1;
  flat[1024 + *zeros] = other[0][0];  // here
  *y = *flat;
}
// 1 x 1, bounds: at offset 0 of the dynamic shared memory, which has 0 bytes
KERNEL(no_dynamic_shared) { extern __shared__ float d[]; d[TID] = 1; }  // here
// 1 x 64 + 128, bounds: at offset 128 of the dynamic shared memory, which has 128 bytes
KERNEL(short_dynamic_shared) { outer[TID] = 1; }  // here
// 1 x 9, bounds: the index 8, which is outside an array
KERNEL(variable_overrun) { table[TID] = 1; }  // here
// 1 x 9, bounds: at offset 32 of the variable `table`, which has 32 bytes
KERNEL(variable_pointer_overrun) { float* p = table; p[TID] = 1; }  // here
// 1 x 1, bounds: the index -1, which is outside an array
KERNEL(constant_underrun) { *y = weights[int(*zeros) - 1]; }  // here
// 1 x 1, bounds: the index 4, which is outside an array
KERNEL(local_overrun) {
  float sums[4] = {};
  for (int i = 0; i <= 4 + *zeros; i++) sums[i] += x[i];  // here
  *y = sums[*zeros];
}
// 1 x 1, bounds: the index 4, which is outside an array
KERNEL(local_overrun_beside_shared) {
  __shared__ float s[4];
  float own[4];
  s[0] = 1;
  for (int i = 0; i < 64; i++) own[i] = s[TID];  // here
  *y = own[*zeros];
}
// 1 x 9, bounds: the index 8, which is outside an array
KERNEL(past_a_row) { __shared__ float tile[4][8]; tile[1][TID] = 1; }  // here
// 1 x 1, bounds: uses offset 4 of argument 1 (`x`) as a type that must be aligned to 16 bytes
KERNEL(misaligned_vector) { float4 v = *(const float4*)(x + 1); *y = v.x + v.w; }  // here
// 1 x 1, bounds: uses offset 4 of the shared array `s` as a type that must be aligned to 8 bytes
KERNEL(misaligned_store) { __shared__ float s[4]; *(float2*)(s + 1) = make_float2(1, 2); }  // here
// 1 x 1, bounds: must be aligned to 4 bytes
KERNEL(misaligned_word) { *(int*)((char*)y + 2) = 1; }  // here
// 1 x 1, bounds: must be aligned to 8 bytes
KERNEL(misaligned_atomic) { atomicAdd((unsigned long long*)(zeros + 1), 1); }  // here

// 1 x 1, declarations: writes 4 bytes at offset 8 of argument 1 (`x`), which the launch declares as read
KERNEL(write_to_read) { ((float*)x)[2] = 1; }  // here
// 1 x 1, declarations: atomically updates 4 bytes at offset 0 of argument 1
KERNEL(atomic_on_read) { atomicAdd((float*)x, 1); }  // here

// 1 x 64, races: thread (1, 0, 0) of block (0, 0, 0) reads 4 bytes at offset 0 of the shared array `s`, and at
KERNEL(read_after_write) {
  __shared__ float s[64];
  s[TID] = TID;  // there
  y[TID] = s[TID / 2];  // here
}
// 1 x 64, races: thread (63, 0, 0) of block (0, 0, 0) writes 4 bytes at offset 252 of the shared array `s`
KERNEL(read_before_write) {
  __shared__ float s[64];
  s[TID] = TID;  // here
  if (TID == 0) *y = s[63];  // there
}
// 1 x 64, races: of the shared array `s`
KERNEL(no_second_barrier) {
  __shared__ float s[64];
  for (int step = 0; step < 2; step++) {
    s[TID] = x[64 * step];  // there
    __syncthreads();
    y[TID] += s[63 - TID];  // here
  }
}
// 1 x 64, races: of the shared array `s`
KERNEL(warp_sync_between_warps) {
  __shared__ float s[64];
  s[TID] = 1;  // there
  __syncwarp();
  y[TID] = s[TID % 32];  // here
}
// 1 x 32, races: of the shared array `s`
KERNEL(lanes_in_step) {
  __shared__ volatile float s[64];
  s[TID] = s[TID + 32] = x[TID];
  __syncthreads();
  for (int step = 16; step; step /= 2) s[TID] = s[TID] + s[TID + step];  // here
}
// 1 x 32, races: of the shared array `s`
KERNEL(half_a_warp_syncs) {
  __shared__ float s;
  if (TID == 0) s = 0;
  __syncthreads();
  y[TID] = s;  // there
  if (TID < 16) __syncwarp(0xffff);
  if (TID == 0) s = 1;  // here
}
// 1 x 64, races: thread (32, 0, 0) of block (0, 0, 0) writes 4 bytes at offset 128 of the shared array `s`
KERNEL(reverse_without_barrier) {
  __shared__ float s[64];
  s[TID] = x[TID];  // here
  y[TID] = s[63 - TID];  // there
}
// 1 x 2, races: thread (1, 0, 0) of block (0, 0, 0) writes 4 bytes at offset 0 of argument 2
KERNEL(volatile_stores_after_a_fence) { __threadfence(); *(volatile float*)y = TID + 1; }  // here
// 1 x 2, races: thread (1, 0, 0) of block (0, 0, 0) reads 4 bytes at offset 0 of argument 2
KERNEL(sum_without_atomics) { *y += x[TID]; }  // here
// 2 x 1, races: thread (0, 0, 0) of block (0, 0, 0) writes there too
KERNEL(blocks_write_one_place) { *y = blockIdx.x + 1; }  // here
// 2 x 1, races: 12 bytes at offset 0 of argument 2
KERNEL(blocks_copy_to_one_place) { *(Triple*)y = ((const Triple*)x)[blockIdx.x]; }  // here
// 4 x 64, races: thread (63, 0, 0) of block (0, 0, 0) reads there too
KERNEL(barrier_between_blocks) {
  fresh[GID] = x[GID];  // here
  __syncthreads();
  y[GID] = TID == 63 && GID < 255 ? fresh[GID + 1] : 0;  // there
}
// 1 x 2, races: 1 byte at offset 3 of argument 2
KERNEL(a_byte_of_a_word) {
  if (TID == 0) *y = 1;  // there
  else ((char*)y)[3] = 5;  // here
}
// 2 x 1, races: of the variable `total`
KERNEL(on_a_variable) { total += 1; }  // here
// 1 x 64, races: atomically updates there too
KERNEL(read_beside_atomics) {
  atomicAdd(zeros, 1);  // there
  if (TID == 63) *y = *zeros;  // here
}
// 2 x 64, races: thread (0, 0, 0) of block (0, 0, 0) writes there too
KERNEL(cleared_beside_atomics) {
  if (GID == 0) *fresh = 0;  // there
  __syncthreads();
  atomicAdd(fresh, 1);  // here
}
// 2 x 1, races: for its own block only
KERNEL(block_atomic_between_blocks) { atomicAdd_block(zeros, 1); }  // here
template <int fence> __device__ void last_block(float* y, unsigned* count, volatile float* parts) {
  if (fence == 2) __threadfence();
  parts[blockIdx.x] = 1;
  if (fence == 1) __threadfence_block();
  if (atomicInc(count, 99) == 3) *y = ((float*)parts)[0];
}
// 4 x 1, races: thread (0, 0, 0) of block (3, 0, 0) reads 4 bytes at offset 0 of argument 4
KERNEL(last_block_without_fence) { last_block<0>(y, zeros, fresh); }
// 4 x 1, races: thread (0, 0, 0) of block (3, 0, 0) reads
KERNEL(last_block_with_block_fence) { last_block<1>(y, zeros, fresh); }
// 4 x 1, races: thread (0, 0, 0) of block (3, 0, 0) reads
KERNEL(last_block_with_early_fence) { last_block<2>(y, zeros, fresh); }
// 4 x 64, races: thread (0, 0, 0) of block (3, 0, 0) reads
KERNEL(last_block_without_barrier) {
  fresh[GID] = 1;  // there
  __threadfence();
  if (TID == 0 && atomicInc(zeros, 99) == 3) *y = fresh[5];  // here
}
// 2 x 1, races: thread (0, 0, 0) of block (1, 0, 0) reads 4 bytes at offset 0 of argument 2
KERNEL(lock_without_fence) {
  while (atomicCAS(zeros, 0, 1)) {}
  *y += 1;  // here
  atomicExch(zeros, 0);
}

// 1 x 1, uninitialised: reads 4 bytes at offset 12 of argument 4 (`fresh`), which nothing has written
KERNEL(fresh_read) { *y = fresh[3]; }  // here
// 1 x 1, uninitialised: atomically updates 4 bytes at offset 0 of argument 4
KERNEL(fresh_atomic) { atomicAdd(fresh, 1); }  // here
// 1 x 1, uninitialised: 4 bytes at offset 0 of argument 4
KERNEL(half_written) { *(short*)fresh = 1; *y = *fresh; }  // here
// 1 x 1, uninitialised: 16 bytes at offset 0 of argument 4
KERNEL(vector_tail) { fresh[0] = fresh[1] = 1; float4 v = *(float4*)fresh; *y = v.x + v.w; }  // here
// 1 x 1, uninitialised: at offset 0 of argument 4
KERNEL(fresh_index) { *y = x[(1ull << 40) + *(unsigned*)fresh]; }  // here
// 1 x 1, uninitialised: at offset 4 of argument 2
KERNEL(copied_unwritten) { *fresh = 1; memcpy(y, fresh, 8); zeros[0] = y[0]; zeros[1] = y[1]; }  // here
// 1 x 32, uninitialised: thread (31, 0, 0) of block (0, 0, 0) reads 4 bytes at offset 128 of the shared array `s`
KERNEL(unwritten_shared) {
  __shared__ float s[64];
  s[TID] = 1;
  __syncthreads();
  y[TID] = s[TID + 1];  // here
}
// 2 x 1 + 4, uninitialised: of block (1, 0, 0) reads 4 bytes at offset 0 of the dynamic shared memory
KERNEL(shared_of_another_block) {
  if (blockIdx.x == 0) outer[0] = 1;
  y[blockIdx.x] = outer[0];  // here
}

// 1 x 64, barriers: thread (32, 0, 0) of block (0, 0, 0) waits at a barrier, but thread (0, 0, 0) waits at a different barrier
KERNEL(two_barriers) {
  if (TID < 32) __syncthreads();  // there
  else __syncthreads();  // here
}
// 1 x 64, barriers: waits at a different barrier
KERNEL(uneven_loop) {
  for (int i = TID; i < 100; i += 64) __syncthreads();  // there
  cooperative_groups::this_thread_block().sync();  // here
}
// 1 x 32, barriers: but thread (16, 0, 0) is in that mask and never reaches it
KERNEL(half_shuffles) {
  float v = x[TID];
  if (TID < 16) v = __shfl_sync(0xffffffff, v, 0);  // here
  y[TID] = v;
}
// 1 x 32, barriers: is in that mask and waits at
KERNEL(vote_beside_barrier) {
  if (TID < 16) y[TID] = __any_sync(0xffffffff, x[TID] > 0);  // here
  __syncthreads();  // there
}
// 1 x 32, barriers: is in that mask and waits at
KERNEL(masks_disagree) {
  if (TID < 16) __syncwarp(0xffffffff);  // here
  else __syncwarp(0xfffffffe);  // there
}
// 1 x 32, barriers: mask 0xffff, which leaves out its own lane
KERNEL(outside_the_mask) { y[TID] = __shfl_xor_sync(0xffff, x[TID], 1); }  // here
// 1 x 32, barriers: thread (4, 0, 0) of block (0, 0, 0) is in a warp function with the mask 0xffffffff and reads lane 20, which has returned
KERNEL(reads_a_returned_lane) {
  if (TID >= 20) return;
  y[TID] = __shfl_down_sync(0xffffffff, x[TID], 16);  // here
}
// 1 x 20, barriers: reads lane 20, which has returned or does not exist
KERNEL(reads_beyond_a_short_warp) { y[TID] = __shfl_down_sync(0xffffffff, x[TID], 16); }  // here
