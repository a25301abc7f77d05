// Kernels for waiting.rs.
#include <cuda_fp16.h>

#define KERNEL(name) extern "C" __global__ void name(unsigned* out)
#define CALLED __device__ __attribute__((noinline))

__device__ unsigned thread() { return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z); }
__device__ unsigned threads() { return blockDim.x * blockDim.y * blockDim.z; }
__device__ unsigned global() { return (blockIdx.x + gridDim.x * blockIdx.y) * threads() + thread(); }

// The text of a kernel does not show that this waits, so the kernel starts in the loop over a row.
struct Hidden {
  static CALLED void wait() { __syncthreads(); }
};

#define EIGHT(DO, n) DO(n##0) DO(n##1) DO(n##2) DO(n##3) DO(n##4) DO(n##5) DO(n##6) DO(n##7)
#define EACH(DO) EIGHT(DO, 1) EIGHT(DO, 2) EIGHT(DO, 3) EIGHT(DO, 4) EIGHT(DO, 5)
#define DECLARE(n) unsigned whole##n = seed * n; double real##n = seed + n;
#define ADVANCE(n) whole##n = whole##n * 3 + global(), real##n = real##n * 2 + whole##n % 7;
#define GATHER(n) sum = sum * 31 + whole##n + unsigned(real##n);

// It has more live values than a processor has registers, and a frame that must be aligned anew.
template <class Wait> __device__ unsigned churn(unsigned seed, Wait wait) {
  alignas(256) volatile unsigned aligned[2] = {seed, 0};
  EACH(DECLARE)
  for (unsigned round = 0; round < 3 + seed / 100000; round++) {
    EACH(ADVANCE)
    wait();
  }
  unsigned sum = aligned[0];
  EACH(GATHER)
  return sum;
}

KERNEL(churns_alone) { out[global()] = churn(out[global()], [] {}); }
KERNEL(churns_inline) { out[global()] = churn(out[global()], [] { __syncthreads(), __syncwarp(); }); }
KERNEL(churns_in_a_call) { out[global()] = churn(out[global()], Hidden::wait); }

KERNEL(allocates) {
  alignas(256) volatile unsigned fixed = global();
  auto grown = (volatile unsigned*)__builtin_alloca(4 * (thread() + 1));
  grown[thread()] = global();
  __syncthreads();
  out[global()] = fixed + grown[thread()];
}

KERNEL(passes_a_scalar) {
  __shared__ unsigned latest;
  latest = global();
  Hidden::wait();
  out[global()] = latest;
}

// A thread waits at as many barriers as its element says. It then has the sum of their attendance.
template <class Count> __device__ void attend(unsigned* out, Count count) {
  unsigned sum = 0;
  for (unsigned left = out[global()]; left; left--) sum += count();
  out[global()] = sum;
}

struct Counter {
  static __device__ unsigned count() { return __syncthreads(), __syncthreads_count(1); }
};
KERNEL(attends) { attend(out, [] { return __syncthreads_count(1); }); }
KERNEL(attends_from_a_row) { attend(out, Counter::count); }
KERNEL(attends_in_waves) { attend(out, [] { return __popc(__ballot_sync(~0u, 1)); }); }

KERNEL(waits_in_two_places) {
  if (thread() % 3) out[global()] = __syncthreads_count(1);
  else __syncthreads();
}

KERNEL(disagrees) { __syncwarp(thread() % 2 ? 0xffffffff : 0x7fffffff); }

KERNEL(asserts_late) {
  for (int round = 0; round < 3; round++) {
    __syncthreads();
    assert(round < 2 || !out[global()]);
    __syncwarp();
  }
}

__device__ void convert(unsigned* pair) {
  pair[0] = __half_as_ushort(__float2half(__uint_as_float(pair[0])));
  pair[1] = __float_as_uint(__half2float(__ushort_as_half(pair[1])));
}
KERNEL(converts_in_a_row) { convert(out + 2 * global()); }
KERNEL(converts_after_a_barrier) { __syncthreads(), convert(out + 2 * global()); }
