// Runs the threads of a block on one CPU thread.
//
// A block starts as a plain loop over its threads. The first thread to reach a barrier or a wave
// function makes the block cooperative: the threads before it have returned, and each one after it
// gets a stack of its own. A wave runs until all of its lanes are at the barrier or have returned,
// and then the next wave does.
//
// The thread-local variables are static, and their addresses never escape, so the compiler keeps
// them in registers across a kernel's stores and can vectorise the loop.

#define STREX_HOST 1
#define STREX_OUTLINED static inline __attribute__((noinline)) STREX_UNCHECKED

// In a checked build, events.h has given these their meaning. A function that is inlined into a
// kernel would be checked with it, so a STREX_STEP is inlined only in other builds.
#ifdef STREX_CHECKED
#define STREX_STEP STREX_OUTLINED
#else
#define STREX_FN static inline __attribute__((always_inline))
#define STREX_STEP STREX_FN
#define STREX_UNCHECKED
#define STREX_TELL(...) ((void)0)
#endif

typedef __SIZE_TYPE__ size_t;
typedef __PTRDIFF_TYPE__ ptrdiff_t;

struct uint3 { unsigned x, y, z; };

// The type of threadIdx and its kind. The gaps keep GCC from merging accesses into a vector's, and
// STREX_SET keeps Clang from copying the whole. To each, that would take the variable's address.
#define STREX_SET(index, i, j, k) (index.x = (i), index.y = (j), index.z = (k))
struct __strex_index {
  alignas(16) unsigned x;
  alignas(16) unsigned y;
  alignas(16) unsigned z;
  __attribute__((always_inline)) operator uint3() const { return {x, y, z}; }
};

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  constexpr dim3(uint3 v) : x(v.x), y(v.y), z(v.z) {}
  __attribute__((always_inline)) dim3(const __strex_index& v) : x(v.x), y(v.y), z(v.z) {}
  constexpr operator uint3() const { return {x, y, z}; }
};

#ifdef STREX_CHECKED
__attribute__((used))  // Kernels read them under other names, which the compiler cannot tell.
#endif
static __thread __strex_index threadIdx, blockIdx, blockDim, gridDim;
constexpr int warpSize = STREX_WAVE_WIDTH;

namespace __strex {

typedef unsigned long long Bits;
typedef const void* const* Values;

// Entry and Call mirror the structs of those names in native.rs.
struct Call;
struct Entry {
  const char* name;
  const long* parameters;  // A size, or a pointer's code, for each; then zero.
  void (*run)(Call*);
  void (*thread)(Values);
  void (*row)(Values);  // Every threadIdx.x in turn. It may be null.
};
struct Call {
  const Entry* entry;
  Values values;
  uint3 blocks, threads;
  Bits first_block, end_block;
  char* stacks_top;
  size_t stack_stride;
  // Each saves the running context. Being opaque, they are also barriers to the optimiser.
  void (*resume)(void** save, void* context);
  void (*start)(void** save, char* stack_top, void (*function)());
  char fault[512];
#ifdef STREX_CHECKED
  void* listener;  // Null if this launch is not checked.
  bool (*notify)(void* listener, Event, unsigned thread, size_t, size_t, size_t, void* frame);
  size_t own_offset, own_bytes;  // This runtime's thread-local variables, from `dynamic_shared`.
#endif
};

struct Wave { Bits ready, at_barrier; };
struct Block {
  Call* call;
  void* caller;
  unsigned size, waves, running;
  unsigned leader;  // The thread that made the block cooperative, on the stack of the loop.
  Wave wave[1024 / warpSize];
  void* context[1024];  // Null until the thread has started.
  // Votes at the barrier, as they gather and as they stood when it opened.
  unsigned ayes, last_ayes, noes, last_noes;
  // The running wave's lanes that are in a wave function, with the mask and value that each gave.
  Bits waiting, mask[warpSize], offer[warpSize];
  bool masks_differ;
  // What the lanes that were last released may read.
  Bits released, result[warpSize];
#ifdef STREX_CHECKED
  struct Range { size_t start, size; } own_variables;
  // By the place in the code: memory that needs no check to read. The sanitizer fills this in.
  Range trusted[64];
  Bits returned[1024 / warpSize];  // The lanes that have run a `return;`.
#endif
};

static __thread Block* block;
static __thread bool cooperative;
alignas(256) static __thread char dynamic_shared[STREX_MAX_SHARED_BYTES];

// The initialiser that each `extern __shared__` array gets.
struct DynamicShared {
  template <class T> operator T*() const { return (T*)dynamic_shared; }
};

STREX_FN void leave(Block& b) {
  void* abandoned;
  b.call->resume(&abandoned, b.caller);
}

[[noreturn]] STREX_OUTLINED void fault(const char* what, const char* text = "", unsigned line = 0) {
  char* message = block->call->fault;
  int length = __builtin_snprintf(message, 400, "thread (%u, %u, %u) of block (%u, %u, %u) %s%.200s",
      threadIdx.x, threadIdx.y, threadIdx.z, blockIdx.x, blockIdx.y, blockIdx.z, what, text);
  if (line) __builtin_snprintf(message + length, 100, " at line %u", line);
  leave(*block);
  __builtin_unreachable();
}

STREX_FN Bits bit(unsigned thread) { return 1ull << thread % warpSize; }

// The lanes of a wave whose threads are numbered below `end`.
STREX_FN Bits lanes_below(unsigned wave, unsigned end) {
  unsigned first = wave * warpSize;
  return end <= first ? 0 : end - first >= warpSize ? ~0ull >> (64 - warpSize) : bit(end) - 1;
}

STREX_OUTLINED void cooperate(Block& b) {
  cooperative = true;
  b.leader = b.running = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
  for (unsigned w = 0; w < b.waves; w++)
    b.wave[w] = {lanes_below(w, b.size) & ~lanes_below(w, b.leader + 1), 0};
  __builtin_memset(b.context, 0, b.size * sizeof(void*));
  b.ayes = b.noes = b.waiting = 0;
}

STREX_FN Block& cooperative_block() {
  if (!cooperative) cooperate(*block);
  return *block;
}

// Those of the lanes that gave this mask.
STREX_FN Bits group(const Block& b, Bits lanes, Bits mask) {
  Bits same = 0;
  for (; lanes; lanes &= lanes - 1)
    if (b.mask[__builtin_ctzll(lanes)] == mask) same |= lanes & -lanes;
  return same;
}

// Ends a wave function for one group of lanes: the first whose mask names no lane that waits
// elsewhere.
STREX_FN Bits release_lanes(Block& b) {
  Bits lanes = b.waiting;
  for (Bits left = b.waiting; b.masks_differ; left &= ~lanes) {
    if (!left) STREX_TELL(wave_open, 0), fault("waits in a wave function whose lanes disagree about the mask");
    Bits mask = b.mask[__builtin_ctzll(left)];
    lanes = group(b, left, mask);
    if (!(mask & b.waiting & ~lanes)) break;
  }
  STREX_TELL(wave_open, lanes, b.returned[b.running / warpSize]);
  __builtin_memcpy(b.result, b.offer, sizeof b.result);
  b.waiting &= ~lanes;
  return b.released = lanes;
}

// The next wave with a lane to run, once `w` has none; or `waves`, if every thread has returned.
STREX_OUTLINED unsigned advance(Block& b, unsigned w) {
  if (b.waiting) return b.wave[w].ready = release_lanes(b), w;
  while (++w < b.waves)
    if (b.wave[w].ready) return w;
  STREX_TELL(barrier_open);
  b.last_ayes = b.ayes, b.last_noes = b.noes;
  b.ayes = b.noes = 0;
  for (unsigned i = b.waves; i--;) {
    b.wave[i] = {b.wave[i].at_barrier, 0};
    if (b.wave[i].ready) w = i;
  }
  return w;
}

static inline STREX_UNCHECKED void coroutine();

// Runs other threads until this one is ready again. The leader also comes back when all are done.
STREX_FN void yield(Block& b) {
  unsigned me = b.running, w = me / warpSize, next = b.leader;
  if (!b.wave[w].ready) w = advance(b, w);
  if (w < b.waves) {
    Bits ready = b.wave[w].ready;
    b.wave[w].ready = ready & (ready - 1);
    next = w * warpSize + __builtin_ctzll(ready);
  }
  if (next == me) return;
  b.running = next;
  const Call& call = *b.call;
  if (b.context[next]) return call.resume(&b.context[me], b.context[next]);
  call.start(&b.context[me], call.stacks_top - next * call.stack_stride, coroutine);
}

static inline STREX_UNCHECKED void coroutine() {
  Block& b = *block;
  unsigned row = b.running / blockDim.x;
  STREX_SET(threadIdx, b.running % blockDim.x, row % blockDim.y, row / blockDim.y);
  b.call->entry->thread(b.call->values);
  yield(b);
}

STREX_FN void wait(Block& b) {
  unsigned x = threadIdx.x, y = threadIdx.y, z = threadIdx.z;
  yield(b);
  STREX_SET(threadIdx, x, y, z);
}

STREX_STEP Block& barrier(bool aye, bool no) {
  Block& b = cooperative_block();
  b.ayes += aye, b.noes += no;
  b.wave[b.running / warpSize].at_barrier |= bit(b.running);
  wait(b);
  return b;
}

STREX_STEP Block& meet_lanes(Bits mask, Bits value) {
  Block& b = cooperative_block();
  unsigned lane = b.running % warpSize;
  b.masks_differ = b.waiting && (b.masks_differ || b.mask[__builtin_ctzll(b.waiting)] != mask);
  b.mask[lane] = mask, b.offer[lane] = value;
  b.waiting |= bit(lane);
  wait(b);
  return b;
}

// Meets the other lanes of a wave function. Their values are then in `result`.
STREX_FN Block& exchange(Bits mask, Bits value) {
  STREX_TELL(wave, mask);
  return meet_lanes(mask, value);
}

STREX_FN void run_block(Block& b) {
  const Entry& entry = *b.call->entry;
  Values values = b.call->values;
  bool by_row = entry.row && (blockIdx.x + 1ull) * blockDim.x <= 0x7fff0000;
  cooperative = false;
#ifdef STREX_CHECKED
  STREX_TELL(block);
  for (unsigned w = 0; w < b.waves; w++) b.returned[w] = 0;
#endif
  for (unsigned z = 0; z < blockDim.z; z++)
    for (unsigned y = 0; y < blockDim.y; y++)
      for (unsigned x = 0; x < (by_row ? 1 : blockDim.x); x++) {
        STREX_SET(threadIdx, x, y, z);
#ifdef STREX_CHECKED
        b.running = x + blockDim.x * (y + blockDim.y * z);
#endif
        (by_row ? entry.row : entry.thread)(values);
        if (cooperative) return yield(b);
      }
}

static inline STREX_UNCHECKED void run_blocks() {
  Block& b = *block;
  const Call& call = *b.call;
#ifdef STREX_CHECKED
  b.running = 0;
  b.own_variables.size = call.own_bytes, b.own_variables.start = (size_t)dynamic_shared + call.own_offset;
  __real_memset(b.trusted, 0, sizeof b.trusted);
  STREX_TELL(start, (size_t)dynamic_shared, (size_t)call.stacks_top, (size_t)b.trusted);
#endif
  Bits row = call.first_block / gridDim.x;
  STREX_SET(blockIdx, call.first_block % gridDim.x, row % gridDim.y, row / gridDim.y);
  for (Bits left = call.end_block - call.first_block; left; left--) {
    run_block(b);
    if (++blockIdx.x < gridDim.x) continue;
    blockIdx.x = 0;
    if (++blockIdx.y == gridDim.y) blockIdx.y = 0, blockIdx.z++;
  }
  leave(b);
}

static inline STREX_UNCHECKED void run(Call* call) {
  Block b;
  b.call = call;
  STREX_SET(gridDim, call->blocks.x, call->blocks.y, call->blocks.z);
  STREX_SET(blockDim, call->threads.x, call->threads.y, call->threads.z);
  b.size = blockDim.x * blockDim.y * blockDim.z;
  b.waves = (b.size + warpSize - 1) / warpSize;
  block = &b;
  call->start(&b.caller, call->stacks_top, run_blocks);
  block = nullptr;
}

template <class T> struct Parameter {
  static constexpr long code = sizeof(T);
  alignas(T) char bytes[sizeof(T)];
  explicit Parameter(const void* value) { __builtin_memcpy(bytes, value, sizeof(T)); }
  T& get() { return *(T*)bytes; }
};
template <class T> struct Parameter<T&> {
  static_assert(sizeof(T) == 0, "a kernel's parameter cannot be a reference");
};
template <class T> constexpr long code = Parameter<T>::code;
template <class T> constexpr long code<const T*> = -1;
template <class T> constexpr long code<T*> = -2;

#ifdef STREX_CHECKED
template <class T> STREX_OUTLINED T argument(Values values, size_t index) {
  alignas(T) char bytes[sizeof(T)];
  if constexpr (sizeof(T) <= 8) (__builtin_memcpy)(bytes, values[index], sizeof(T));
  else __real_memmove(bytes, values[index], sizeof(T));
  return *(T*)bytes;
}
#endif

template <auto kernel, class Signature, size_t... I> struct Kernel;
template <auto kernel, class... T, bool nothrow, size_t... I>
struct Kernel<kernel, void (*)(T...) noexcept(nothrow), I...> {
  static constexpr long parameters[] = {code<T>..., 0};

#ifdef STREX_CHECKED
  // GCC does not check a struct that is passed to a call, or returned from one, so no call is left.
  __attribute__((flatten)) static void thread(Values values) { kernel(argument<T>(values, I)...); }
#else
  static void thread(Values values) { kernel(Parameter<T>(values[I]).get()...); }
#endif

  static void row(Values values) { loop(Parameter<T>(values[I]).get()...); }

  // Counting in the signed global index, within stated bounds, lets the compiler prove that no
  // usual way to compute that index wraps, which vectorising needs. Clang also needs pointers to be
  // this function's own parameters, to see that they do not point to the thread-local variables.
  __attribute__((flatten, noinline)) static void loop(T... values) {
    unsigned base = blockIdx.x * blockDim.x;
    if (base > 0x7fff0000) __builtin_unreachable();
    int width = blockDim.x & 2047;
    cooperative = false;
    for (int global = (int)base; global < (int)base + width; global++) {
      threadIdx.x = global - (int)base;
      kernel(values...);
      if (cooperative) break;
    }
  }
};

template <class... T> constexpr size_t arity(void (*)(T...)) { return sizeof...(T); }

template <auto kernel, bool by_row, size_t... I> constexpr Entry entry(const char* name) {
  using K = Kernel<kernel, decltype(kernel), I...>;
  if constexpr (sizeof...(I) < arity(kernel)) return entry<kernel, by_row, I..., sizeof...(I)>(name);
  else if constexpr (by_row) return {name, K::parameters, run, K::thread, K::row};
  else return {name, K::parameters, run, K::thread, nullptr};
}

}  // namespace __strex

// The library is linked without start files, which would define this.
extern "C" { __attribute__((weak)) void* __dso_handle; }
