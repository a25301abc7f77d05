// Stand-ins for the few cuBLAS and NCCL calls that the examples make, over the stand-in driver.
// They copy on the caller's stream, so that the simulator's race detector sees what they touch.

#include <condition_variable>
#include <cstddef>
#include <mutex>
#include <vector>

using Floats = std::vector<float>;

extern "C" {
int cuMemcpyDtoHAsync_v2(void* to, const void* from, size_t bytes, void* stream);
int cuMemcpyHtoDAsync_v2(void* to, const void* from, size_t bytes, void* stream);
int cuStreamSynchronize(void* stream);
}

// Both give 0, or 1, which is an error in both libraries.
static int download(Floats& to, const float* from, void* stream) {
  return cuMemcpyDtoHAsync_v2(to.data(), from, to.size() * sizeof(float), stream) || cuStreamSynchronize(stream);
}

static int upload(float* to, const Floats& from, void* stream) {
  return cuMemcpyHtoDAsync_v2(to, from.data(), from.size() * sizeof(float), stream) != 0;
}

struct Blas {
  void* stream;
};

struct Id {
  char bytes[128];
};

struct Comm {
  int ranks;
};

extern "C" {

int cublasCreate_v2(Blas** blas) { return *blas = new Blas{}, 0; }
int cublasDestroy_v2(Blas* blas) { return delete blas, 0; }
int cublasSetStream_v2(Blas* blas, void* stream) { return blas->stream = stream, 0; }

// Only with no transpose, no padding in `c`, and a beta of zero.
int cublasSgemm_v2(Blas* blas, int transa, int transb, int m, int n, int k, const float* alpha, const float* a,
                   int lda, const float* b, int ldb, const float* beta, float* c, int ldc) {
  if (transa || transb || ldc != m || *beta != 0) return 1;
  Floats left(lda * k), right(ldb * n), product(m * n);
  if (download(left, a, blas->stream) || download(right, b, blas->stream)) return 1;
  for (int at = 0; at < m * n; at++)
    for (int i = 0; i < k; i++) product[at] += *alpha * left[i * lda + at % m] * right[at / m * ldb + i];
  return upload(c, product, blas->stream);
}

int ncclGetUniqueId(Id* id) { return *id = Id{}, 0; }
int ncclCommInitRank(Comm** comm, int ranks, Id, int) { return *comm = new Comm{ranks}, 0; }
int ncclCommAbort(Comm* comm) { return delete comm, 0; }

// Only one sum of floats in a process, whose ranks are its threads.
int ncclAllReduce(const float* from, float* to, size_t count, int type, int operation, Comm* comm, void* stream) {
  constexpr int FLOAT32 = 7, SUM = 0;
  static std::mutex mutex;
  static std::condition_variable arrival;
  static Floats sum(count);
  static int arrived;
  Floats own(count);
  if (type != FLOAT32 || operation != SUM || download(own, from, stream)) return 1;
  std::unique_lock<std::mutex> lock(mutex);
  for (size_t i = 0; i < count; i++) sum[i] += own[i];
  arrived++;
  arrival.notify_all();
  arrival.wait(lock, [&] { return arrived == comm->ranks; });
  return upload(to, sum, stream);
}
}
