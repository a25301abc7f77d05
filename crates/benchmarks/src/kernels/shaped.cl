// The kernels of shaped.cu, in OpenCL C. A sub-group of 32 stands for a warp.

enum { TILE = 16, WARP = 32, BLOCK = 256 };

kernel void tiled_product(global const float* a, global const float* b, global float* c, int n) {
    local float a_tile[TILE][TILE], b_tile[TILE][TILE];
    int x = get_local_id(0), y = get_local_id(1);
    int row = get_group_id(1) * TILE + y, column = get_group_id(0) * TILE + x;
    float sum = 0;
    for (int start = 0; start < n; start += TILE) {
        a_tile[y][x] = a[row * n + start + x];
        b_tile[y][x] = b[(start + y) * n + column];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < TILE; k++) sum += a_tile[y][k] * b_tile[k][x];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    c[row * n + column] = sum;
}

kernel void row_product(global const float* matrix, global const float* vector, global float* out, int n) {
    local float parts[WARP];
    int thread = get_local_id(0), row = get_group_id(0);
    float sum = 0;
    for (int i = thread; i < n; i += WARP) sum += matrix[row * n + i] * vector[i];
    parts[thread] = sum;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int step = WARP / 2; step > 0; step /= 2) {
        if (thread < step) parts[thread] += parts[thread + step];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (thread == 0) out[row] = parts[0];
}

kernel void softmax(global const float* in, global float* out, int n) {
    local float parts[BLOCK];
    int thread = get_local_id(0);
    in += get_group_id(0) * n, out += get_group_id(0) * n;
    float most = -INFINITY;
    for (int i = thread; i < n; i += BLOCK) most = fmax(most, in[i]);
    parts[thread] = most;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int step = BLOCK / 2; step > 0; step /= 2) {
        if (thread < step) parts[thread] = fmax(parts[thread], parts[thread + step]);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    most = parts[0];
    barrier(CLK_LOCAL_MEM_FENCE);
    float sum = 0;
    for (int i = thread; i < n; i += BLOCK) sum += out[i] = exp(in[i] - most);
    parts[thread] = sum;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int step = BLOCK / 2; step > 0; step /= 2) {
        if (thread < step) parts[thread] += parts[thread + step];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    sum = parts[0];
    for (int i = thread; i < n; i += BLOCK) out[i] /= sum;
}

kernel void strided_sum(global const float* in, global float* out, int n) {
    local float parts[BLOCK];
    int thread = get_local_id(0);
    float sum = 0;
    for (int i = get_global_id(0); i < n; i += get_global_size(0)) sum += in[i];
    parts[thread] = sum;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int step = BLOCK / 2; step > 0; step /= 2) {
        if (thread < step) parts[thread] += parts[thread + step];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (thread == 0) out[get_group_id(0)] = parts[0];
}

__attribute__((intel_reqd_sub_group_size(32)))
kernel void half_product(global const half* matrix, global const float* vector, global float* out, int n) {
    int lane = get_local_id(0) % WARP, row = get_global_id(0) / WARP;
    float sum = 0;
    for (int i = lane; i < n; i += WARP) sum += vload_half(row * n + i, matrix) * vector[i];
    for (int step = WARP / 2; step > 0; step /= 2) sum += sub_group_shuffle_xor(sum, step);
    if (lane == 0) out[row] = sum;
}
