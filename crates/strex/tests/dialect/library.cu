// What every source has, and the common includes. The values are worked out from NVIDIA's definitions.
#include <cuda/std/cstdint>
#include <cuda/std/limits>
#include <cuda/std/type_traits>
#include <cuda_runtime.h>
#include <math_constants.h>

#include <algorithm>
#include <array>
#include <cfloat>
#include <cmath>
#include <limits>
#include <type_traits>
#include <utility>

#define CHECK(...) *line = *line > 1 ? *line : (__VA_ARGS__) ? 1 : __LINE__
#define KERNEL(name) extern "C" __global__ void name(int* line)

KERNEL(integers) {
  CHECK(__hadd(INT_MAX, INT_MAX) == INT_MAX && __hadd(-3, 0) == -2 && __rhadd(-3, 0) == -1);
  CHECK(__uhadd(~0u, ~0u - 1) == ~0u - 1 && __urhadd(~0u, ~0u - 1) == ~0u);
  CHECK(__sad(-5, 5, 1) == 11 && __usad(2, 7, 1) == 6);
  CHECK(umin(1, ~0u) == 1 && llmax(-1, 2) == 2 && ullmax(1, ~0ull) == ~0ull);
  CHECK(min(1ul << 40, 7l) == 7 && max(1ul << 40, 7l) >> 40 == 1 && max(-1, 1u) == ~0u && max(1.5f, 1.25) == 1.5);
  CHECK(__funnelshift_lc(1, 2, 40) == 1 && __funnelshift_rc(1, 2, 40) == 2 && __funnelshift_lc(~0u, 1, 1) == 3);
  CHECK(__fns(0xaaaaaaaa, 3, 1) == 3 && __fns(0xaaaaaaaa, 2, 2) == 5 && __fns(0xaaaaaaaa, 2, -1) == 1);
  CHECK(__vimax3_s32(-1, 5, 2) == 5 && __viaddmin_u32(1, 2, 9) == 3 && __vimin_s32_relu(-4, 3) == 0);
  CHECK(__viaddmax_s16x2_relu(0xffff0001, 0xffff0002, 0xfff00001) == 0x00000003);
  CHECK(__double2hiint(-2.0) == INT_MIN / 2 && __double2loint(1 + 0x1p-52) == 1 && __hiloint2double(0x3ff00000, 0) == 1);
}

KERNEL(bytes) {
  CHECK(__vadd4(0xff017f80, 0x01010101) == 0x00028081 && __vsub2(0x00000005, 0x00010002) == 0xffff0003);
  CHECK(__vaddss4(0x7f80ff01, 0x01ff0101) == 0x7f800002 && __vaddus4(0xff80ff01, 0x01800001) == 0xffffff02);
  CHECK(__vsubss4(0x807f0001, 0x01ff2002) == 0x807fe0ff && __vsubus2(0x00010005, 0x00020001) == 4);
  CHECK(__vabs4(0x80ff0100) == 0x80010100 && __vabsss4(0x80ff0100) == 0x7f010100);
  CHECK(__vneg2(0x80000001) == 0x8000ffff && __vnegss2(0x80000001) == 0x7fffffff);
  CHECK(__vabsdiffu4(0xff000102, 0x00ff0201) == 0xffff0101 && __vabsdiffs4(0xff7f0000, 0x00800000) == 0x01ff0000);
  CHECK(__vavgu4(0xff000102, 0xff010202) == 0xff010202 && __vhaddu4(0xff000102, 0xff010202) == 0xff000102);
  CHECK(__vavgs4(0xff000000, 0x00010000) == 0xff010000);
  CHECK(__vcmpeq4(0x01020304, 0x01000300) == 0xff00ff00 && __vsetne4(0x01020304, 0x01000300) == 0x00010001);
  CHECK(__vcmpgts4(0xff010000, 0) == 0x00ff0000 && __vcmpgtu4(0xff010000, 0) == 0xffff0000);
  CHECK(__vmaxs2(0xffff0001, 0) == 1 && __vmaxu2(0xffff0001, 2) == 0xffff0002 && __vmins4(0x80, 1) == 0x80);
  CHECK(__vsadu4(0xff000102, 0x00010201) == 258 && __vsads2(0xffff0001, 0x00010003) == 4);
  CHECK(__dp4a(int(0xff020304), 0x05010101, 100) == 104 && __dp4a(0xff020304, 0x05010101u, 0u) == 1284);
  CHECK(__dp4a(make_char4(1, -2, 3, 4), make_char4(1, 1, 1, -1), 0) == -2);
  CHECK(__dp2a_lo(int(0xffff0100), 0x04030201, 0) == 254 && __dp2a_hi(int(0xffff0100), 0x04030201, 0) == 764);
}

__device__ bool near(double x, double wanted, double error = 1e-13) { return fabs(x - wanted) <= error * fabs(wanted); }

KERNEL(math) {
  CHECK(near(erfinv(0.25), 0.2253120550121781) && near(erfinv(-0.999), -2.3267537655135246, 1e-12));
  CHECK(erfinv(1.0) == INFINITY && isnan(erfinv(1.5)) && erfcinv(2.0) == -INFINITY && isnan(erfcinv(-1.0)));
  CHECK(near(erfc(erfcinv(1e-200)), 1e-200, 1e-12) && near(normcdfinv(0.975), 1.959963984540054));
  CHECK(near(erfcx(1.0), 0.427583576155807) && near(erfcx(100.0), 0.005641613782989433));
  CHECK(near(cyl_bessel_i0(1.0), 1.2660658777520084) && near(cyl_bessel_i1(-1.0), -0.565159103992485));
  CHECK(near(j0(1.0), 0.7651976865579666) && near(y1f(1), -0.7812128213002887, 1e-5));
  CHECK(near(norm3d(2, 3, 6), 7) && near(rnorm4df(1, 1, 1, 1), 0.5, 1e-6) && near(rhypot(3.0, 4.0), 0.2));
  float sine, cosine;
  sincospif(0.5f, &sine, &cosine);
  CHECK(sine == 1 && cosine == 0 && __saturatef(NAN) == 0 && __fsqrt_rn(2) == CUDART_SQRT_TWO_F);
  static_assert(sizeof(rsqrt(1.0f)) == 4 && sizeof(erfinv(1.0f)) == 4 && sizeof(ldexp(1.0f, 1)) == 4);
  static_assert(sizeof(normcdf(1.0f)) == 4 && sizeof(rsqrt(1.0)) == 8 && sizeof(std::exp(1.0f)) == 4);
  CHECK(near(CUDART_PI, M_PI) && near(CUDART_PI_LO, 1.2246467991473532e-16) && CUDART_INF_F > FLT_MAX);
}

KERNEL(rounding) {
  const float up = 1 + FLT_EPSILON, down = 1 - FLT_EPSILON / 2;
  CHECK(__fadd_ru(1, 1e-30f) == up && __fadd_rd(1, 1e-30f) == 1 && __fsub_rz(1, 1e-30f) == down);
  CHECK(__fadd_rz(FLT_MAX, FLT_MAX) == FLT_MAX && __fadd_ru(FLT_MAX, 1) == INFINITY && signbit(__fsub_rd(1, 1)));
  CHECK(__fmul_ru(FLT_MIN, FLT_MIN) == 0x1p-149f && __fmul_rd(-up, up) < -up * up && __fmul_rz(2, 3) == 6);
  CHECK(__fdiv_ru(1, 3) == 0x1.555556p-2f && __fdiv_rd(1, 3) == 0x1.555554p-2f && __frcp_rd(-3) == -0x1.555556p-2f);
  CHECK(__fsqrt_rd(2) == 0x1.6a09e6p0f && __fsqrt_ru(2) == 0x1.6a09e8p0f && __fsqrt_ru(4) == 2);
  CHECK(__dadd_ru(1, 1e-300) == 1 + DBL_EPSILON && __dmul_ru(DBL_MIN, DBL_MIN) > 0 && __ddiv_rz(1, 3) == 1.0 / 3);
  CHECK(__fma_rd(1e-30, -1e-30, 1) == 1 - DBL_EPSILON / 2 && __fmaf_ru(up, up, -1) > 2 * FLT_EPSILON);
  CHECK(__int2float_rz(INT_MAX) == 0x1.fffffep30f && __int2float_ru(16777217) == 16777218 && __uint2float_ru(~0u) == 0x1p32f);
  CHECK(__ull2double_rd(~0ull) == 0x1.fffffffffffffp63 && __ll2float_rd(-16777217) == -16777218);
  CHECK(__double2float_rz(1e300) == FLT_MAX && __double2float_ru(1 + 1e-12) == up);
}

// CUDA has no operators for its vectors, so sources bring their own.
__device__ void operator+=(float2& a, float2 b) { a.x += b.x, a.y += b.y; }

// Nor does this say where it runs.
constexpr int twice(int x) { return 2 * x; }

KERNEL(memory) {
  __stcs(line, __ldcg(line) + 1);
  CHECK(__ldg(line) == 1 && __ldcv(line) == 1 && twice(*line) == 2);
  __shared__ unsigned counts[2];
  counts[0] = 0x00020001, counts[1] = 0;
  unsigned short* halves = (unsigned short*)counts;
  CHECK(atomicCAS(halves + 1, (unsigned short)2, (unsigned short)7) == 2 && counts[0] == 0x00070001);
  CHECK(atomicCAS(halves, (unsigned short)2, (unsigned short)7) == 1 && counts[0] == 0x00070001);
  CHECK(atomicAdd_block(counts + 1, 3u) == 0 && atomicCAS_block(counts + 1, 3u, 4u) == 3);
  float2 pairs[2] = {1, 2, 3, 4};
  pairs[0] += pairs[1];
  CHECK(pairs[0].y == 6 && alignof(float4) == 16 && alignof(double2) == 16 && sizeof(float3) == 12);
  long long start = clock64();
  __nanosleep(1);
  CHECK(clock64() >= start);
}

template <class T, std::enable_if_t<std::is_floating_point_v<T>, int> = 0> __device__ T lowest() {
  return -cuda::std::numeric_limits<T>::infinity();
}
template <size_t... all> __device__ int sum_of(std::index_sequence<all...>) { return (0 + ... + all); }

KERNEL(standard) {
  using std::is_same_v, std::numeric_limits;
  static_assert(numeric_limits<int8_t>::min() == -128 && numeric_limits<uint64_t>::max() == UINT64_MAX);
  static_assert(numeric_limits<int>::digits == 31 && numeric_limits<float>::lowest() == -FLT_MAX);
  static_assert(is_same_v<std::decay_t<const int (&)[2]>, const int*> && is_same_v<std::make_unsigned_t<short>, uint16_t>);
  static_assert(is_same_v<std::common_type_t<int, float, char>, float> && std::is_signed_v<float> && std::is_unsigned_v<bool>);
  static_assert(cuda::std::is_integral<cuda::std::uint32_t>::value && !std::is_integral_v<float2> && !std::is_signed_v<int*>);
  static_assert(std::is_trivially_copyable_v<float4> && std::is_convertible_v<int, float> && offsetof(float4, z) == 8);
  int a = 1, b = 2;
  std::swap(a, b);
  CHECK(std::max(a, b) == 2 && std::clamp(9, b, a) == 2 && std::move(b) == 1 && std::make_pair(a, 0.5).second == 0.5);
  CHECK(std::isinf(lowest<double>()) && std::sqrt(4.0f) == 2 && std::abs(-1.5) == 1.5 && sum_of(std::make_index_sequence<4>()) == 6);
}

// CUDA has no such atomic, so sources bring their own. This one is wrong on purpose, to be told apart.
__device__ float atomicMax(float* address, float value) { return atomicExch(address, -value); }

KERNEL(as_nvcc) {
  __shared__ alignas(16) float peak[1];
  __shared__ long long bits;
  peak[0] = 0, bits = 6;
  CHECK(atomicMax(peak, 2.0f) == 0 && peak[0] == -2 && (uintptr_t)peak % 16 == 0 && atomicAnd(&bits, 3ll) == 6 && bits == 2);
  uint3 index = blockDim;
  CHECK(index.x == 1 && sqrt(4 * index.y) == 2 && pow(2, 3u) == 8 && fmax(1.0f, 1 + 1e-12) > 1);
  CHECK(fpclassify(FLT_MIN / 2) == FP_SUBNORMAL && std::isnormal(1.0) && isunordered(NAN, 1.0f) && !isless(NAN, 1.0f));
  CHECK(std::max({1, 3, 2}) == 3 && std::array<int, 2>{4, 5}.back() == 5 && int((unsigned __int128)~0ull * 4 >> 64) == 3);
  static_assert(std::extent_v<int[2][3], 1> == 3 && std::is_copy_assignable_v<float2> && alignof(std::aligned_storage_t<3, 8>) == 8);
}
