// All of a Llama step but its matrix products. Sums are f32, and what a product reads is bf16.
// `blockIdx.y` is the token, whose place in the conversation is `*position + blockIdx.y`.
#include <cuda_bf16.h>
typedef __nv_bfloat16 bf16;

// The program defines these for its model and device. The values here let the file compile alone.
#ifndef THREADS
enum { THREADS = 256, PAGE = 32, LAYERS = 30, HIDDEN = 576, INNER = 1536, VOCABULARY = 49152 };
enum { HEADS = 9, KV_HEADS = 3, HEAD = 64 };
#endif

// A block shares a loop among its threads. On the CPU it has one, so the loop is vectorised instead.
#define SHARED_LOOP(i, n) for (unsigned i = threadIdx.x; i < (n); i += THREADS)
constexpr unsigned WARP = THREADS < 32 ? THREADS : 32, WARPS = THREADS / WARP;
constexpr unsigned LANES = HEAD % 8 ? 2 : 8;
constexpr size_t QKV = size_t(HEADS + 2 * KV_HEADS) * HEAD;

// The cache is [page][layer][head][position in the page]: it grows at its end, yet has long runs.
struct alignas(2 * LANES) Entry { bf16 key[HEAD], value[HEAD]; };
__device__ size_t entry(size_t position, unsigned layer, unsigned head) {
    return ((position / PAGE * LAYERS + layer) * KV_HEADS + head) * PAGE + position % PAGE;
}

enum Op { SUM, MAX };
__device__ float combine(Op op, float a, float b) { return op == SUM ? a + b : fmaxf(a, b); }

// Combines each of a thread's N values with those of the block's other threads.
template <Op op, int N = 1> __device__ __forceinline__ void reduce(float* values) {
    if (THREADS == 1) return;
    __shared__ float parts[WARPS][N], totals[N];
#pragma unroll
    for (int i = 0; i < N; i++) {
        for (int step = WARP / 2; step > 0; step /= 2)
            values[i] = combine(op, values[i], __shfl_xor_sync(0xffffffff, values[i], step));
        if (threadIdx.x % WARP == 0) parts[threadIdx.x / WARP][i] = values[i];
    }
    __syncthreads();
    SHARED_LOOP(i, N) for (unsigned w = 0; w < WARPS; w++)
        totals[i] = w == 0 ? parts[0][i] : combine(op, totals[i], parts[w][i]);
    __syncthreads();
#pragma unroll
    for (int i = 0; i < N; i++) values[i] = totals[i];
}

extern "C" __global__ void embed(const unsigned* tokens, const bf16* table, float* x) {
    size_t row = blockIdx.y, token = tokens[row];
    SHARED_LOOP(i, HIDDEN) x[row * HIDDEN + i] = table[token * HIDDEN + i];
}

extern "C" __global__ void normalize(const float* x, const bf16* scale, float epsilon, bf16* y) {
    size_t row = size_t(blockIdx.y) * HIDDEN;
    float squares = 0;
    SHARED_LOOP(i, HIDDEN) squares += x[row + i] * x[row + i];
    reduce<SUM>(&squares);
    float factor = rsqrtf(squares / HIDDEN + epsilon);
    SHARED_LOOP(i, HIDDEN) y[row + i] = x[row + i] * factor * float(scale[i]);
}

// Rotates the queries in place, and puts the rotated keys and the values in the cache.
extern "C" __global__ void rotate(float* qkv, const unsigned* position, float theta, unsigned layer,
                                  Entry* cache) {
    __shared__ float sines[HEAD / 2], cosines[HEAD / 2];
    unsigned place = *position + blockIdx.y;
    SHARED_LOOP(i, HEAD / 2) sincosf(place / powf(theta, 2.0f * i / HEAD), sines + i, cosines + i);
    __syncthreads();
    SHARED_LOOP(pair, (HEADS + KV_HEADS) * (HEAD / 2)) {
        unsigned head = pair / (HEAD / 2), i = pair % (HEAD / 2), j = i + HEAD / 2;
        float* x = qkv + blockIdx.y * QKV + head * HEAD;
        float a = x[i] * cosines[i] - x[j] * sines[i], b = x[j] * cosines[i] + x[i] * sines[i];
        x[i] = a, x[j] = b;
        if (head < HEADS) continue;
        Entry& to = cache[entry(place, layer, head - HEADS)];
        to.key[i] = a, to.value[i] = x[KV_HEADS * HEAD + i];
        to.key[j] = b, to.value[j] = x[KV_HEADS * HEAD + j];
    }
}

// A block for each head. Each thread keeps a running softmax over its share of the positions.
extern "C" __global__ void __launch_bounds__(THREADS)
attend(const float* qkv, const unsigned* position, unsigned layer, const Entry* cache, bf16* y) {
    const float* query = qkv + blockIdx.y * QKV + blockIdx.x * HEAD;
    unsigned kv_head = blockIdx.x / (HEADS / KV_HEADS);
    float most = -FLT_MAX, sums[HEAD + 1] = {}; // The weighted values, and then the weights.
    SHARED_LOOP(place, *position + blockIdx.y + 1) {
        Entry seen = cache[entry(place, layer, kv_head)]; // A GPU copies it in loads of 16 bytes.
        float lanes[LANES] = {}, score = 0;
        for (unsigned i = 0; i < HEAD; i += LANES)
            for (unsigned j = 0; j < LANES; j++) lanes[j] += query[i + j] * float(seen.key[i + j]);
        for (float lane : lanes) score += lane * rsqrtf(float(HEAD));
        float ratio = expf(-fabsf(score - most)), kept = 1, weight = 1;
        if (score > most) kept = ratio, most = score; else weight = ratio;
#pragma unroll
        for (unsigned i = 0; i < HEAD; i++) sums[i] = sums[i] * kept + weight * float(seen.value[i]);
        sums[HEAD] = sums[HEAD] * kept + weight;
    }
    float overall = most;
    reduce<MAX>(&overall);
#pragma unroll
    for (float& sum : sums) sum *= expf(most - overall);
    reduce<SUM, HEAD + 1>(sums);
    if (threadIdx.x > 0) return;
#pragma unroll
    for (unsigned i = 0; i < HEAD; i++)
        y[(size_t(blockIdx.y) * HEADS + blockIdx.x) * HEAD + i] = sums[i] * (1 / sums[HEAD]);
}

// One element for each thread. A token's row has its gates, and then the values that they scale.
extern "C" __global__ void swiglu(const float* x, size_t count, bf16* y) {
    size_t i = blockIdx.x * size_t(blockDim.x) + threadIdx.x, gate = i + i / INNER * INNER;
    if (i < count) y[i] = x[gate] / (1 + expf(-x[gate])) * x[gate + INNER];
}

// Makes the likeliest token the next input, and moves past the `count` tokens that were just read.
// The token is in the vocabulary even if no logit is a number.
extern "C" __global__ void pick(const float* logits, unsigned count, unsigned* token, unsigned* position) {
    float most = -INFINITY, index = 0; // A float holds every index exactly.
    SHARED_LOOP(i, VOCABULARY) if (logits[i] > most) most = logits[i], index = i;
    float overall = most;
    reduce<MAX>(&overall);
    index = most == overall ? -index : -INFINITY;
    reduce<MAX>(&index);
    if (threadIdx.x == 0) *token = unsigned(-index), *position += count;
}
