// The benchmarks' kernels. The bundle precompiles this file, so it is used whole and with no options.

extern "C" __global__ void add(const float* a, const float* b, float* sum, unsigned n) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) sum[i] = a[i] + b[i];
}

extern "C" __global__ void saxpy(float a, const float* x, float* y, unsigned n) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = a * x[i] + y[i];
}

// Each step needs the last, so the time grows with `steps` and with nothing else.
__device__ float churn(float value, unsigned steps) {
    for (unsigned i = 0; i < steps; i++) value = value * 0.999f + 1.0f;
    return value;
}

extern "C" __global__ void work(const float* in, float* out, unsigned steps) {
    *out = churn(*in, steps);
}

// `flag` is in pinned memory, where the host sees it change.
extern "C" __global__ void work_then_signal(float* value, unsigned steps, unsigned* flag) {
    float result = churn(*value, steps);
    *value = result;
    // The flag depends on the result, so it cannot be written first.
    *(volatile unsigned*)flag = result < 0.0f ? 2u : 1u;
}
