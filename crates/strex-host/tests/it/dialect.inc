// Kernels for dialect.rs. This comment mentions extern "C" __global__ void ghost() {}
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#define KERNEL(name) extern "C" __global__ void __launch_bounds__(1024) name

__device__ int thread() { return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z); }
__device__ int volume(dim3 size) { return size.x * size.y * size.z; }
__device__ int threads() { return volume(blockDim); }
__device__ int block(uint3 i = blockIdx) { return i.x + gridDim.x * (i.y + gridDim.y * i.z); }
__device__ int global() { return block() * threads() + thread(); }
__device__ __noinline__ void hidden_barrier() { __syncthreads(); }

extern __shared__ int outer[];

extern "C" {
__global__ void numbers(int* __restrict__ out) { out[global()] += global(); }

__global__ void reverses(int* out) {
  __shared__ alignas(16) int tile[1024];
  tile[thread()] = global();
  hidden_barrier();
  out[global()] = tile[threads() - 1 - thread()];
}
}

template <class T> __device__ T* scratch() {
  extern __shared__ __align__(16) unsigned char bytes[];
  return reinterpret_cast<T*>(bytes);
}

KERNEL(sums_dynamically)(int* out) {
  extern __shared__ int pairs[][2];
  scratch<int>()[thread()] = thread();
  for (int step = threads() / 2; step > 0; step /= 2) {
    __syncthreads();
    if (thread() < step) outer[thread()] += outer[thread() + step];
  }
  __syncthreads();
  out[global()] = pairs[0][0];
}

KERNEL(relays)(int* __restrict__ out) {
  out[thread()] = 1;
  __syncthreads();
  out[thread() ^ 1] += 10;
  __syncthreads();
  out[thread()] *= 2;
}

KERNEL(returns_early)(int* out) {
  if (thread() < 40 || thread() % 2) return;
  int present = __syncthreads_count(1);
  if (thread() < 50) return;
  int late = __syncthreads_count(thread() >= 90);
  bool votes_agree = __syncthreads_and(thread() >= 50) && !__syncthreads_and(thread() > 50) &&
                     __syncthreads_or(thread() == 50) && !__syncthreads_or(0);
  out[global()] = votes_agree * (present * 100 + late);
}

KERNEL(shuffles)(int* out) {
  int t = thread(), *row = out + 8 * t;
  row[0] = strex_shfl(t, 3);
  row[1] = strex_shfl_up(t, 2, 8);
  row[2] = strex_shfl_down(double(t), 2);
  row[3] = strex_shfl_xor(t, 5);
  __syncthreads();
  row[4] = strex_wave_sum(1.0f);
  row[5] = __popcll(strex_ballot(strex_lane() % 4 == 0));
  row[6] = strex_any(t == 70);
  row[7] = strex_all(t != 70);
}

KERNEL(diverges)(int* out) {
  int t = thread(), value = t;
  if (t % 32 >= 16) {
    value = __reduce_add_sync(0xffff0000, value);
    value = __shfl_sync(0xffff0000, value + t, 16);
  }
  out[t] = __shfl_xor_sync(0xffffffff, value, 16);
}

KERNEL(counts)(int* out) {
  atomicAdd(out, 1);
  atomicAdd((float*)out + 1, 1);
  atomicMax(out + 2, global());
  atomicInc((unsigned*)out + 3, 999);
  if (atomicCAS(out + 4, 0, 1) == 0) atomicSub(out + 5, 1);
}

struct Affine { char unused; double scale; float4 offset; };
__constant__ int table[] = {10, 20};

namespace shapes {
KERNEL(takes)(char small, const Affine affine, const float* const input, float4* out, bool flag) {
  float x = *input * affine.scale;
  *out = make_float4(x + affine.offset.x, affine.offset.w, small, table[flag]);
}
}

KERNEL(does_math)(int* out) {
  float two = out[0] + 2, nan = __int_as_float(0x7fc00000 + out[0]);
  assert(sqrtf(two * 8) == 4 && rsqrtf(two * 2) == 0.5f && pow(two, 3) == 8 && exp2(two) == 4);
  assert(sizeof(exp(two)) == 4 && sizeof(exp(1)) == 8 && fabsf(__expf(__logf(two)) - 2) < 1e-6f);
  assert(fmaxf(nan, two) == 2 && fminf(two, nan) == 2 && max(1, 2u) == 2 && abs(-two) == 2);
  assert(isnan(nan) && isinf(two / 0) && !isfinite(nan) && sinpif(two) == 0 && cospif(two) == 1);
  assert(__float2int_rn(two + 0.5f) == 2 && __float2int_rz(nan) == 0 && __float2uint_rd(-two) == 0);
  assert(__clz(out[0]) == 32 && __ffs(8) == 4 && __brev(1) == 1u << 31 && __umulhi(~0u, 4) == 3);
  assert(__byte_perm(0x33221100, 0x77665544, 0x7140) == 0x77114400 && __saturatef(two) == 1);
  assert(__half2float(__hfma(__float2half(two), half(3), half(1))) == 7);
  float near_one = 1 + two / 16384;
  assert(near_one * near_one - 1 == 1.0f / 4096 && fmaf(near_one, near_one, -1) > 1.0f / 4096);
  out[0] = 1;
}

KERNEL(narrows)(unsigned* out) {
  unsigned* row = out + 4 * global();
  float x = __uint_as_float(row[0]);
  row[0] = __half_as_ushort(__float2half(x));
  row[1] = __bfloat16_as_ushort(__float2bfloat16(x));
  row[2] = __float_as_uint(__half2float(__ushort_as_half(global())));
}

KERNEL(traps)(int* out) {
  __syncthreads();
  if (global() == 70) __trap();
  out[global()] = 1;
}

KERNEL(asserts)(int* out) { assert(out[global()] == 0); }
