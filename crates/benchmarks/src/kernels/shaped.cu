// Kernels that are shaped for a GPU. shaped.cl has the same ones in OpenCL C.
#include <cuda_fp16.h>

enum { TILE = 16, WARP = 32, BLOCK = 256 };

// The product of two n × n matrices. A block makes one tile of it, and TILE divides n.
extern "C" __global__ void tiled_product(const float* a, const float* b, float* c, int n) {
    __shared__ float a_tile[TILE][TILE], b_tile[TILE][TILE];
    int x = threadIdx.x, y = threadIdx.y;
    int row = blockIdx.y * TILE + y, column = blockIdx.x * TILE + x;
    float sum = 0;
    for (int start = 0; start < n; start += TILE) {
        a_tile[y][x] = a[row * n + start + x];
        b_tile[y][x] = b[(start + y) * n + column];
        __syncthreads();
        for (int k = 0; k < TILE; k++) sum += a_tile[y][k] * b_tile[k][x];
        __syncthreads();
    }
    c[row * n + column] = sum;
}

// A matrix of n columns times a vector. A block of WARP threads takes one row.
extern "C" __global__ void row_product(const float* matrix, const float* vector, float* out, int n) {
    __shared__ float parts[WARP];
    int thread = threadIdx.x, row = blockIdx.x;
    float sum = 0;
    for (int i = thread; i < n; i += WARP) sum += matrix[row * n + i] * vector[i];
    parts[thread] = sum;
    __syncthreads();
    for (int step = WARP / 2; step > 0; step /= 2) {
        if (thread < step) parts[thread] += parts[thread + step];
        __syncthreads();
    }
    if (thread == 0) out[row] = parts[0];
}

// The softmax of rows of n elements. A block takes one row.
extern "C" __global__ void softmax(const float* in, float* out, int n) {
    __shared__ float parts[BLOCK];
    int thread = threadIdx.x;
    in += blockIdx.x * n, out += blockIdx.x * n;
    float most = -INFINITY;
    for (int i = thread; i < n; i += BLOCK) most = fmaxf(most, in[i]);
    parts[thread] = most;
    __syncthreads();
    for (int step = BLOCK / 2; step > 0; step /= 2) {
        if (thread < step) parts[thread] = fmaxf(parts[thread], parts[thread + step]);
        __syncthreads();
    }
    most = parts[0];
    __syncthreads();
    float sum = 0;
    for (int i = thread; i < n; i += BLOCK) sum += out[i] = expf(in[i] - most);
    parts[thread] = sum;
    __syncthreads();
    for (int step = BLOCK / 2; step > 0; step /= 2) {
        if (thread < step) parts[thread] += parts[thread + step];
        __syncthreads();
    }
    sum = parts[0];
    for (int i = thread; i < n; i += BLOCK) out[i] /= sum;
}

// Each block's part of the sum of n elements.
extern "C" __global__ void strided_sum(const float* in, float* out, int n) {
    __shared__ float parts[BLOCK];
    int thread = threadIdx.x;
    float sum = 0;
    for (int i = blockIdx.x * blockDim.x + thread; i < n; i += gridDim.x * blockDim.x) sum += in[i];
    parts[thread] = sum;
    __syncthreads();
    for (int step = BLOCK / 2; step > 0; step /= 2) {
        if (thread < step) parts[thread] += parts[thread + step];
        __syncthreads();
    }
    if (thread == 0) out[blockIdx.x] = parts[0];
}

// An f16 matrix of n columns times a vector. A warp takes one row.
extern "C" __global__ void half_product(const __half* matrix, const float* vector, float* out, int n) {
    int lane = threadIdx.x % WARP, row = (blockIdx.x * blockDim.x + threadIdx.x) / WARP;
    float sum = 0;
    for (int i = lane; i < n; i += WARP) sum += __half2float(matrix[row * n + i]) * vector[i];
    for (int step = WARP / 2; step > 0; step /= 2) sum += __shfl_xor_sync(0xffffffff, sum, step);
    if (lane == 0) out[row] = sum;
}
