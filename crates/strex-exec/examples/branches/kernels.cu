// The arithmetic of the branching model. Matrices are row-major.

// y = max(x w, 0), where w is square.
extern "C" __global__ void dense(const float* x, const float* w, float* y, size_t rows, size_t width) {
    size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= rows * width) return;
    size_t row = i / width, column = i % width;
    float sum = 0;
    for (size_t k = 0; k < width; k++) sum += x[row * width + k] * w[k * width + column];
    y[i] = fmaxf(sum, 0.0f);
}

// total += x
extern "C" __global__ void accumulate(float* total, const float* x, size_t n) {
    size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) total[i] += x[i];
}
