// One step of gradient descent, from a gradient that all the ranks have summed.
extern "C" __global__ void update(const float* gradient, float* w, size_t n, float rate) {
    size_t i = blockIdx.x * (size_t)blockDim.x + threadIdx.x;
    if (i < n) w[i] -= rate * gradient[i];
}
