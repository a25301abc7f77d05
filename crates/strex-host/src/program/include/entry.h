// The functions that native.rs calls for a kernel: its parameters' sizes, and the loop over its blocks.

namespace __strex {

// Runs a block as a plain loop, until it ends or one of its threads has called `cooperate`.
STREX_FN void run_block(Block& b) {
  const Entry& entry = *b.call->entry;
  Values values = b.call->values;
  bool by_row = entry.row && (blockIdx.x + 1ull) * blockDim.x <= 0x7fff0000;
  for (unsigned z = 0; z < blockDim.z; z++)
    for (unsigned y = 0; y < blockDim.y; y++)
      for (unsigned x = 0; x < (by_row ? 1 : blockDim.x); x++) {
        STREX_SET(threadIdx, x, y, z);
#ifdef STREX_CHECKED
        b.running = x + blockDim.x * (y + blockDim.y * z);
#endif
        (by_row ? entry.row : entry.thread)(values);
        if (running.thread) return;
      }
}

// This ends only through `leave`.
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
  for (begin_block(b);; next_block(b)) {
    run_block(b);
    if (running.thread) break;
  }
  b.after_loop();
}

// A CPU thread's first use of a thread-local variable allocates them all. Before glibc 2.39 that can
// overwrite vector registers that GCC expects to be kept, so it happens in a call of its own.
#ifndef __clang__
__attribute__((noipa))
#endif
STREX_OUTLINED void reset_running() { running.thread = nullptr; }

static inline STREX_UNCHECKED void run(Call* call) {
  reset_running();
  alignas(block_alignment) Block b;
  b.call = call;
  b.blocks_left = call->end_block - call->first_block;
  STREX_SET(gridDim, call->blocks.x, call->blocks.y, call->blocks.z);
  STREX_SET(blockDim, call->threads.x, call->threads.y, call->threads.z);
  b.size = blockDim.x * blockDim.y * blockDim.z;
  b.waves = (b.size + warpSize - 1) / warpSize;
  block = &b;
  if (b.blocks_left) call->start(&b.caller, call->stacks_top, run_blocks);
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
  __attribute__((flatten)) static void waiting_thread(Values values) { kernel(argument<T>(values, I)...); }
#else
  // A thread that has its own stack stays in this loop for all its blocks. Everything is inlined, since
  // the processor would mispredict the return from a call in which the thread had switched.
  __attribute__((flatten)) static void waiting_thread(Values values) {
    for (;; finish()) {
      kernel(Parameter<T>(values[I]).get()...);
      if (!running.thread) return;
    }
  }
#endif

  static void thread(Values values) { kernel(Parameter<T>(values[I]).get()...); }

  static void row(Values values) { loop(Parameter<T>(values[I]).get()...); }

  // Counting in the signed global index, within stated bounds, lets the compiler prove that no
  // usual way to compute that index wraps, which vectorising needs. Clang also needs pointers to be
  // this function's own parameters, to see that they do not point to the thread-local variables.
  __attribute__((flatten, noinline)) static void loop(T... values) {
    unsigned base = blockIdx.x * blockDim.x;
    if (base > 0x7fff0000) __builtin_unreachable();
    int width = blockDim.x & 2047;
    for (int global = (int)base; global < (int)base + width; global++) {
      running.thread = nullptr;  // It is null already, but the compiler has to know that.
      threadIdx.x = global - (int)base;
      kernel(values...);
      if (running.thread) break;
    }
  }
};

template <class... T> constexpr size_t arity(void (*)(T...)) { return sizeof...(T); }

template <auto kernel, bool by_row, size_t... I> constexpr Entry entry(const char* name) {
  using K = Kernel<kernel, decltype(kernel), I...>;
  if constexpr (sizeof...(I) < arity(kernel)) return entry<kernel, by_row, I..., sizeof...(I)>(name);
  else if constexpr (by_row) return {name, K::parameters, run, K::thread, K::row};
  else return {name, K::parameters, run, K::waiting_thread, nullptr};
}

}  // namespace __strex

// The library is linked without start files, which would define this.
extern "C" { __attribute__((weak)) void* __dso_handle; }
