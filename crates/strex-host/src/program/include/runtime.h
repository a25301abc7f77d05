// What every part of the runtime shares: the built-in variables, and the records of a launch.
//
// The thread-local variables are static, and their addresses never escape, so the compiler keeps
// them in registers across a kernel's stores and can vectorise a loop over threads.

#define STREX_HOST 1
#define STREX_OUTLINED static inline __attribute__((noinline)) STREX_UNCHECKED

// For a function that runs at most once for a wave. Optimising those fully would add a tenth to the
// time that a small source takes to compile.
#if defined(__clang__) || defined(STREX_CHECKED)
#define STREX_RARE STREX_OUTLINED
#else
#define STREX_RARE __attribute__((optimize("O1"))) STREX_OUTLINED
#endif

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
  // From coroutine.rs. `start` enters the first stack, and `resume` goes back to the caller's.
  void (*resume)(void** save, void* context);
  void (*start)(void** save, char* stack_top, void (*function)());
  char fault[512];
#ifdef STREX_CHECKED
  void* listener;  // Null if this launch is not checked.
  bool (*notify)(void* listener, Event, unsigned thread, size_t, size_t, size_t, void* frame);
  size_t own_offset, own_bytes;  // This runtime's thread-local variables, from `dynamic_shared`.
#endif
};

alignas(256) static __thread char dynamic_shared[STREX_MAX_SHARED_BYTES];

// The initialiser that each `extern __shared__` array gets.
struct DynamicShared {
  template <class T> operator T*() const { return (T*)dynamic_shared; }
};

}  // namespace __strex
