// The conformance suite's kernels.

#include <cooperative_groups.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

// One thread. `zero` is 0, which the compiler cannot know, so every access waits for the loop.
extern "C" __global__ void slow_increment(const unsigned* x, unsigned* y, unsigned n, unsigned rounds,
                                          unsigned zero) {
  unsigned state = n;
  for (unsigned round = 0; round < rounds; round++) state = (state ^ (state >> 13)) * 1664525u + round;
  for (unsigned i = state & zero; i < n; i++) y[i] = x[i] + 1;
}

extern "C" __global__ void saxpy(float a, const float* x, float* y, size_t n) {
  size_t i = blockIdx.x * (size_t)blockDim.x + threadIdx.x;
  if (i < n) y[i] += a * x[i];
}

// Each thread writes its six coordinates, four bits for each, at its place in the grid.
extern "C" __global__ void coordinates(unsigned* out) {
  unsigned block = blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z);
  unsigned thread = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
  out[block * blockDim.x * blockDim.y * blockDim.z + thread] =
      blockIdx.z << 20 | blockIdx.y << 16 | blockIdx.x << 12 | threadIdx.z << 8 | threadIdx.y << 4 | threadIdx.x;
}

// The sum of each block of 256, as a tree with a barrier between its levels.
extern "C" __global__ void block_sums(const unsigned* x, unsigned* sums) {
  __shared__ unsigned partial[256];
  partial[threadIdx.x] = x[blockIdx.x * 256 + threadIdx.x];
  for (unsigned half = 128; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) partial[threadIdx.x] += partial[threadIdx.x + half];
  }
  if (threadIdx.x == 0) sums[blockIdx.x] = partial[0];
}

// Reverses each block's `n` elements, through dynamic shared memory.
extern "C" __global__ void reverse(unsigned* x, unsigned n) {
  extern __shared__ unsigned staged[];
  x += blockIdx.x * n;
  for (unsigned i = threadIdx.x; i < n; i += blockDim.x) staged[i] = x[i];
  __syncthreads();
  for (unsigned i = threadIdx.x; i < n; i += blockDim.x) x[i] = staged[n - 1 - i];
}

// `counts` has 16 bins and then a maximum.
extern "C" __global__ void tally(unsigned* counts, unsigned long long* wide, float* real) {
  unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  atomicAdd(&counts[i % 16], 1u);
  atomicMax(&counts[16], i);
  atomicAdd(wide, (unsigned long long)i << 20);
  atomicAdd(real, 0.5f);
}

// Eight results for each thread.
extern "C" __global__ void waves(unsigned long long* out) {
  unsigned i = threadIdx.x;
  out += i * 8;
  out[0] = STREX_WAVE_WIDTH * 1000 + strex_lane();
  out[1] = strex_shfl(i, STREX_WAVE_WIDTH - 1);
  out[2] = strex_shfl_up(i, 3);
  out[3] = strex_shfl_down(i, 3);
  out[4] = strex_shfl_xor(i, STREX_WAVE_WIDTH / 2);
  out[5] = strex_wave_sum(i);
  out[6] = strex_ballot(strex_lane() % 3 == 0);
  bool any = strex_any(i == 5), all = strex_all(i != 5);
  out[7] = any * 2 + all;
}

struct Mixed {
  double real;
  int whole;
  unsigned short pair[2];
  long long wide;
};

// The parameters' sizes leave padding between them.
extern "C" __global__ void echo(unsigned char byte, Mixed mixed, short narrow, double real, float single,
                                const double* optional, double* out) {
  out[0] = byte;
  out[1] = mixed.real;
  out[2] = mixed.whole;
  out[3] = mixed.pair[1];
  out[4] = (double)mixed.wide;
  out[5] = narrow;
  out[6] = real;
  out[7] = single;
  out[8] = optional ? *optional : -1.0;
}

// The first element behind each address in a table.
extern "C" __global__ void gather(const unsigned long long* table, unsigned* out) {
  out[threadIdx.x] = *(const unsigned*)table[threadIdx.x];
}

// A block of more threads than its bound is refused.
extern "C" __global__ void __launch_bounds__(64) bounded(unsigned* x) { x[threadIdx.x] += 1; }

__constant__ unsigned table[4] = {1, 2, 3, 4};
namespace totals { __device__ unsigned sum; }

// One thread. It is as slow as `slow_increment`.
extern "C" __global__ void add_table(unsigned rounds, unsigned zero) {
  unsigned state = 1;
  for (unsigned round = 0; round < rounds; round++) state = (state ^ (state >> 13)) * 1664525u + round;
  for (unsigned i = state & zero; i < 4; i++) totals::sum += table[i];
}

// Four results for each thread, from functions that count on warps of 32 lanes.
extern "C" __global__ void warps(unsigned* out) {
  unsigned i = threadIdx.x, sum = i;
  for (int step = 16; step > 0; step /= 2) sum += __shfl_xor_sync(0xffffffff, sum, step);
  out[4 * i] = sum;
  out[4 * i + 1] = __shfl_sync(0xffffffff, i, 31);
  out[4 * i + 2] = __ballot_sync(0xffffffff, i % 3 == 0);
  out[4 * i + 3] = cooperative_groups::tiled_partition<8>(cooperative_groups::this_thread_block()).shfl(i, 0);
}

// Replaces each number with its nearest 16-bit floats and 8-bit float, and the square of the first.
extern "C" __global__ void narrow(float4* x) {
  float value = x[threadIdx.x].x;
  __half rounded = __float2half(value);
  x[threadIdx.x] = make_float4(__half2float(rounded), __bfloat162float(__float2bfloat16(value)),
                               float(__nv_fp8_e4m3(value)), __half2float(__hmul(rounded, rounded)));
}

// Writes one more than the position at that position of the cache.
extern "C" __global__ void append(unsigned* cache, const unsigned* position) {
  cache[*position] = *position + 1;
}
