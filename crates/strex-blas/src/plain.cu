// A matrix product with a thread for each element of `c`, which needs no vendor's library.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

// These mirror the argument that plain.rs builds. Every distance counts elements.
struct Steps { size_t row, column, matrix; };
struct Product { size_t m, n, k, batch; Steps a, b, c; };

template <class Sum, class In, class Out>
__device__ void multiply(const In* a, const In* b, Out* c, const Product& p, Sum alpha, Sum beta) {
    size_t threads = size_t(gridDim.x) * blockDim.x, count = p.batch * p.m * p.n;
    for (size_t i = blockIdx.x * size_t(blockDim.x) + threadIdx.x; i < count; i += threads) {
        size_t matrix = i / p.n / p.m, row = i / p.n % p.m, column = i % p.n;
        size_t x = matrix * p.a.matrix + row * p.a.row, y = matrix * p.b.matrix + column * p.b.column;
        Sum sum = 0;
        for (size_t j = 0; j < p.k; j++) sum += Sum(a[x + j * p.a.column]) * Sum(b[y + j * p.b.row]);
        Out& out = c[matrix * p.c.matrix + row * p.c.row + column];
        out = Out(beta == 0 ? alpha * sum : alpha * sum + beta * Sum(out));
    }
}

#define GEMM(name, Sum, In, Out)                                                                  \
    extern "C" __global__ void name(const In* a, const In* b, Out* c, Product p, double alpha,    \
                                    double beta) {                                                \
        multiply<Sum>(a, b, c, p, Sum(alpha), Sum(beta));                                         \
    }

GEMM(gemm_f32, float, float, float)
GEMM(gemm_f64, double, double, double)
GEMM(gemm_f16, float, __half, __half)
GEMM(gemm_f16_f32, float, __half, float)
GEMM(gemm_bf16, float, __nv_bfloat16, __nv_bfloat16)
GEMM(gemm_bf16_f32, float, __nv_bfloat16, float)
