// The 16-bit and 8-bit floats. Each thread of the first kernels fills a row for narrow.rs to judge.
#include <cuda/std/limits>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#define INDEX (blockIdx.x * blockDim.x + threadIdx.x)

#define CONVERSIONS(T, name)                                                                     \
  extern "C" __global__ void widen_##name(const T* x, float* y) { y[INDEX] = __##name##2float(x[INDEX]); } \
  extern "C" __global__ void narrow_##name(const float* x, T (*y)[4]) {                          \
    y[INDEX][0] = __float2##name(x[INDEX]), y[INDEX][1] = __float2##name##_rz(x[INDEX]);         \
    y[INDEX][2] = __float2##name##_ru(x[INDEX]), y[INDEX][3] = __float2##name##_rd(x[INDEX]);    \
  }                                                                                              \
  extern "C" __global__ void from_double_##name(const double* x, T* y) { y[INDEX] = __double2##name(x[INDEX]); } \
  extern "C" __global__ void from_integer_##name(const long long* x, T (*y)[4]) {                \
    y[INDEX][0] = __ll2##name##_rn(x[INDEX]), y[INDEX][1] = __ll2##name##_rz(x[INDEX]);          \
    y[INDEX][2] = __ll2##name##_ru(x[INDEX]), y[INDEX][3] = __ll2##name##_rd(x[INDEX]);          \
  }                                                                                              \
  extern "C" __global__ void to_integer_##name(const T* x, int (*y)[4]) {                        \
    y[INDEX][0] = __##name##2int_rn(x[INDEX]), y[INDEX][1] = __##name##2int_rz(x[INDEX]);        \
    y[INDEX][2] = __##name##2short_ru(x[INDEX]), y[INDEX][3] = __##name##2ushort_rd(x[INDEX]);   \
  }                                                                                              \
  extern "C" __global__ void arithmetic_##name(const T (*x)[2], T (*y)[4]) {                     \
    T a = x[INDEX][0], b = x[INDEX][1];                                                          \
    y[INDEX][0] = a + b, y[INDEX][1] = a - b, y[INDEX][2] = a * b, y[INDEX][3] = a / b;          \
  }
CONVERSIONS(__half, half)
CONVERSIONS(__nv_bfloat16, bfloat16)

#define EIGHT_BITS(name, kind)                                                                   \
  extern "C" __global__ void widen_##name(const __nv_fp8_##name* x, float* y) { y[INDEX] = float(x[INDEX]); } \
  extern "C" __global__ void narrow_##name(const float* x, unsigned char (*y)[2]) {              \
    y[INDEX][0] = __nv_cvt_float_to_fp8(x[INDEX], __NV_NOSAT, kind);                             \
    y[INDEX][1] = __nv_fp8_##name(x[INDEX]).__x;                                                 \
  }
EIGHT_BITS(e4m3, __NV_E4M3)
EIGHT_BITS(e5m2, __NV_E5M2)

#define CHECK(...) atomicMax(line, (__VA_ARGS__) ? 1 : __LINE__)

template <class T, class Pair> __device__ void check(int* line, float epsilon, float least) {
  // The compiler cannot know that this is zero.
  float zero = threadIdx.y;
  auto of = [=](float x) { return T(x + zero); };
  auto is = [](Pair v, float x, float y) { return __low2float(v) == x && __high2float(v) == y; };
  T one = of(1), two = of(2), nan = of(NAN);
  Pair a(one, two), b(of(3), of(-4));

  CHECK(is(a + b, 4, -2) && is(a * b, 3, -8) && is(__hsub2(a, b), -2, 6) && is(b / a, 3, -2) && is(-a, -1, -2));
  CHECK(is(__hfma2(a, b, a), 4, -6) && is(__hfma2_relu(a, b, a), 4, 0) && is(__hmul2_sat(a, b), 1, 0));
  CHECK(is(__hcmadd(a, b, a), 12, 4) && is(__habs2(b), 3, 4) && is(__lowhigh2highlow(a), 2, 1));
  CHECK(is(__hmax2(a, b), 3, 2) && is(__hlt2(a, b), 1, 0) && __hgt2_mask(a, b) == 0xffff0000 && !__hblt2(a, b));
  CHECK(__hmax(nan, one) == one && __hmin(one, nan) == one && __hisnan(__hmax_nan(one, nan)));
  CHECK(!signbit(float(__hmax(-of(0), of(0)))) && signbit(float(__hmin(of(0), -of(0)))));
  CHECK(nan != nan && !__hne(nan, one) && __hltu(nan, one) && __hisinf(of(-INFINITY)) == -1 && !__hisinf(nan));
  CHECK(hsqrt(of(4)) == two && hexp2(one) == two && hrint(of(2.5f)) == two && is(h2rcp(a), 1, 0.5f));
  // The product is a tie, which only a fused sum breaks upwards.
  CHECK(float(__hfma(of(1 + 3 * epsilon), of(1.5f), of(least))) == 1.5f + 5 * epsilon);

  using Limits = cuda::std::numeric_limits<T>;
  CHECK(float(Limits::epsilon()) == epsilon && __hisinf(Limits::infinity()) == 1 && __hisnan(Limits::quiet_NaN()));
  CHECK(Limits::lowest() == -Limits::max() && float(Limits::max()) == ldexp(2.0 - epsilon, Limits::max_exponent - 1));
  CHECK(float(Limits::min()) == ldexp(1.0, Limits::min_exponent - 1) && Limits::max_exponent == (epsilon < 0x1p-8f ? 16 : 128));

  T count = 2;
  count += one, count++;
  CHECK(int(count) == 4 && (unsigned char)of(300) == 255 && double(T(0.5)) == 0.5);

  __shared__ T totals[2];
  __shared__ Pair pair;
  if (threadIdx.x == 0) totals[0] = totals[1] = of(0), pair = Pair(of(0), of(0));
  __syncthreads();
  atomicAdd(totals + threadIdx.x % 2, one);
  atomicAdd(&pair, a);
  __syncthreads();
  volatile T* shared = totals;
  CHECK(float(shared[0]) == 32 && float(shared[1]) == 32 && is(pair, 64, 128));
}

extern "C" __global__ void check_half(int* line) { check<__half, __half2>(line, 0x1p-10f, 0x1p-24f); }
extern "C" __global__ void check_bfloat16(int* line) { check<__nv_bfloat16, __nv_bfloat162>(line, 0x1p-7f, 0x1p-100f); }

extern "C" __global__ void check_fp8(int* line) {
  float zero = threadIdx.y;
  float4 four = float4(__nv_fp8x4_e4m3(make_float4(1 + zero, -2, 1000, 0.3f)));
  CHECK(four.x == 1 && four.y == -2 && four.z == 448 && four.w == 0.3125f);
  CHECK(__nv_fp8x2_e5m2(__floats2half2_rn(1 + zero, -2)).__x == 0xc03c && int(__nv_fp8_e5m2(7 + int(zero))) == 7);
  CHECK(__nv_cvt_double_to_fp8(1.0625 + 1e-12 + zero, __NV_NOSAT, __NV_E4M3) == 0x39);
}
