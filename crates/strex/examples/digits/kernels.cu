// The arithmetic of the digits example. Matrices are row-major. A layer's weights have a row for
// each input and a last row of biases.

__device__ size_t thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

// Fills weights evenly from -sqrt(6 / inputs) to +sqrt(6 / inputs), by hashing their positions.
extern "C" __global__ void randomize(float* w, size_t inputs, size_t outputs) {
    size_t i = thread_index();
    if (i >= (inputs + 1) * outputs) return;
    unsigned bits = (i + 1) * 2654435761u + outputs;
    bits = (bits ^ bits >> 15) * 2246822519u;
    bits = (bits ^ bits >> 13) * 3266489917u;
    w[i] = i < inputs * outputs ? ((bits >> 8) / 8388608.0f - 1) * sqrtf(6.0f / inputs) : 0;
}

// Takes pixels from 0..16 to 0..1.
extern "C" __global__ void normalize(const unsigned char* pixels, float* x, size_t n) {
    size_t i = thread_index();
    if (i < n) x[i] = pixels[i] / 16.0f;
}

// y = max(x w + bias, least)
extern "C" __global__ void dense(const float* x, const float* w, float* y, size_t rows, size_t inputs,
                                 size_t outputs, float least) {
    size_t row = thread_index() / outputs, out = thread_index() % outputs;
    if (row >= rows) return;
    float sum = w[inputs * outputs + out];
    for (size_t k = 0; k < inputs; k++) sum += x[row * inputs + k] * w[k * outputs + out];
    y[row * outputs + out] = fmaxf(sum, least);
}

// Replaces scores with the gradient of the mean cross-entropy, and adds `weight` times the summed
// loss to *loss. It takes one block, with a thread for each row.
extern "C" __global__ void cross_entropy(float* scores, const unsigned char* labels, float* loss,
                                         size_t rows, size_t classes, float weight) {
    __shared__ float losses[256];
    size_t row = threadIdx.x;
    float* s = scores + row * classes;
    float top = s[0], total = 0;
    for (size_t c = 1; c < classes; c++) top = fmaxf(top, s[c]);
    for (size_t c = 0; c < classes; c++) total += expf(s[c] - top);
    losses[row] = logf(total) + top - s[labels[row]];
    for (size_t c = 0; c < classes; c++) s[c] = (expf(s[c] - top) / total - (c == labels[row])) / rows;
    __syncthreads();
    if (row == 0)
        for (size_t r = 0; r < rows; r++) *loss += weight * losses[r];
}

// Carries the gradient dy back through a layer, and through the ReLU that made its input x.
extern "C" __global__ void backward(const float* x, const float* w, const float* dy, float* dx,
                                    size_t rows, size_t inputs, size_t outputs) {
    size_t row = thread_index() / inputs, k = thread_index() % inputs;
    if (row >= rows) return;
    float sum = 0;
    for (size_t out = 0; out < outputs; out++) sum += dy[row * outputs + out] * w[k * outputs + out];
    dx[row * inputs + k] = x[row * inputs + k] > 0 ? sum : 0;
}

// One step of gradient descent on a layer.
extern "C" __global__ void descend(const float* x, const float* dy, float* w, size_t rows, size_t inputs,
                                   size_t outputs, float rate) {
    size_t k = thread_index() / outputs, out = thread_index() % outputs;
    if (k > inputs) return;
    float sum = 0;
    for (size_t row = 0; row < rows; row++)
        sum += (k < inputs ? x[row * inputs + k] : 1) * dy[row * outputs + out];
    w[k * outputs + out] -= rate * sum;
}

// Counts the rows whose highest score is at their label.
extern "C" __global__ void count_correct(const float* scores, const unsigned char* labels,
                                         int* correct, size_t rows, size_t classes) {
    size_t row = thread_index(), best = 0;
    if (row >= rows) return;
    for (size_t c = 1; c < classes; c++)
        if (scores[row * classes + c] > scores[row * classes + best]) best = c;
    if (best == labels[row]) atomicAdd(correct, 1);
}
