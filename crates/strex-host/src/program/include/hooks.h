// The functions that a compiler calls under -fsanitize, and that the linker puts in front of the C
// library's. Each passes what it sees to the sanitizer, before the access is carried out.

// Clang 14 gives some calls of a hook no line. If the hook had lines, it would then discard them all.
#ifdef __clang__
#define STREX_HOOK extern "C" __attribute__((visibility("hidden"), nodebug)) STREX_UNCHECKED
#else
#define STREX_HOOK extern "C" __attribute__((visibility("hidden"))) STREX_UNCHECKED
#endif

namespace __strex {

// The frame is the hook's own, from which the sanitizer finds the place in the source.
STREX_FN void forward(void* frame, Event event, size_t x, size_t y = 0, size_t z = 0) {
  Block& b = *block;
  const Call& call = *b.call;
  if (call.listener && !call.notify(call.listener, event, b.running, x, y, z, frame)) leave(b);
}

static inline STREX_UNCHECKED void tell(Event event, size_t x, size_t y, size_t z) {
  forward(__builtin_frame_address(0), event, x, y, z);
}

STREX_FN bool is_inside(const void* address, size_t size, size_t start, size_t length) {
  size_t offset = (size_t)address - start;
  return offset < length && size <= length - offset;
}

// Whether the bytes are this thread's variables or the runtime's, which are not checked.
STREX_FN bool is_private(const void* address, size_t size) {
  const Block& b = *block;
  return is_inside(address, size, (size_t)__builtin_frame_address(0), b.call->stack_stride) ||
         is_inside(address, size, b.own_variables.start, b.own_variables.size) ||
         is_inside(address, size, (size_t)&b, sizeof b);
}

STREX_FN bool is_trusted(const void* address, size_t size, void* place) {
  const Block::Range& range = block->trusted[(size_t)place / 4 % 64];
  return is_inside(address, size, range.start, range.size);
}

#define STREX_FORWARD_ACCESS(event, address, size)                                              \
  if (size && !(__strex::Event::event == __strex::Event::read &&                                \
                __strex::is_trusted(address, size, __builtin_return_address(0))) &&             \
      !__strex::is_private(address, size))                                                      \
    __strex::forward(__builtin_frame_address(0), __strex::Event::event, (size_t)address, size)

static inline STREX_UNCHECKED void tell_atomic(Event event, const void* address, size_t size) {
  if (!is_private(address, size)) forward(__builtin_frame_address(0), event, (size_t)address, size);
}

// The records that the compiler passes under -fsanitize=alignment,bounds,integer-divide-by-zero.
struct Place { const char* file; unsigned line, column; };
struct Type { unsigned short kind, is_signed : 1, log_bits : 15; char name[1]; };
struct Mismatch { Place place; const Type* type; unsigned char log_alignment; };
struct Subscript { Place place; const Type *array, *index; };

// Its text names T.
template <class T> constexpr const char* type_name() { return __PRETTY_FUNCTION__; }
template <class... T> constexpr const char* type_names[] = {type_name<T>()..., nullptr};
template <class... T> constexpr const char* const* signature(void (*)(T...)) { return type_names<T...>; }

static inline STREX_UNCHECKED void mark_returned() { block->returned[block->running / warpSize] |= bit(block->running); }

// source/marks.rs puts this before each `return;` that comes after it.
constexpr void __strex_note_return() {
  if (!__builtin_is_constant_evaluated()) mark_returned();
}

}  // namespace __strex

// A compiler checks no access to a constant, and to one thread these are constants. checked.rs gives
// each the address of the runtime's variable.
extern "C" __attribute__((visibility("hidden"), tls_model("local-dynamic"))) __thread const __strex_index
    __strex_threadIdx, __strex_blockIdx, __strex_blockDim, __strex_gridDim;
#define threadIdx __strex_threadIdx
#define blockIdx __strex_blockIdx
#define blockDim __strex_blockDim
#define gridDim __strex_gridDim

// source/marks.rs starts each kernel with this, and passes the arguments of `__launch_bounds__`. Only the
// probe of head.rs listens, and its block has one thread.
STREX_FN void __strex_begin_kernel(const char* parameters, size_t most_threads, size_t = 0, size_t = 0) {
  if (blockDim.x == 1) STREX_TELL(kernel, (size_t)parameters, most_threads);
}

#define STREX_ACCESS_HOOK(name, event, size) \
  STREX_HOOK void __tsan_##name##size(void* address) { STREX_FORWARD_ACCESS(event, address, size); }
#define STREX_ACCESS_HOOKS(size)                                  \
  STREX_ACCESS_HOOK(read, read, size)                             \
  STREX_ACCESS_HOOK(write, write, size)                           \
  STREX_ACCESS_HOOK(volatile_read, volatile_read, size)           \
  STREX_ACCESS_HOOK(volatile_write, volatile_write, size)         \
  STREX_ACCESS_HOOK(unaligned_read, read, size)                   \
  STREX_ACCESS_HOOK(unaligned_write, write, size)                 \
  STREX_ACCESS_HOOK(unaligned_volatile_read, volatile_read, size) \
  STREX_ACCESS_HOOK(unaligned_volatile_write, volatile_write, size)
STREX_ACCESS_HOOKS(1) STREX_ACCESS_HOOKS(2) STREX_ACCESS_HOOKS(4) STREX_ACCESS_HOOKS(8) STREX_ACCESS_HOOKS(16)

STREX_HOOK void __tsan_read_range(void* address, long size) { STREX_FORWARD_ACCESS(read, address, size); }
STREX_HOOK void __tsan_write_range(void* address, long size) { STREX_FORWARD_ACCESS(write, address, size); }
STREX_HOOK void __tsan_vptr_read(void* address) { STREX_FORWARD_ACCESS(read, address, 8); }
STREX_HOOK void __tsan_vptr_update(void* address, void*) { STREX_FORWARD_ACCESS(write, address, 8); }
STREX_HOOK void __tsan_init() {}

// Clang 15 and later call the second name of each.
#define STREX_COPY_HOOK(name, real)                                                       \
  STREX_HOOK void* name(void* to, const void* from, size_t size) {                        \
    if (__strex::is_private(to, size)) {                                                  \
      STREX_FORWARD_ACCESS(read, from, size);                                             \
    } else if (__strex::is_private(from, size)) {                                         \
      STREX_FORWARD_ACCESS(write, to, size);                                              \
    } else if (size) {                                                                    \
      __strex::forward(__builtin_frame_address(0), __strex::Event::copy, (size_t)to, size, (size_t)from); \
    }                                                                                     \
    return real(to, from, size);                                                          \
  }
#define STREX_FILL_HOOK(name)                               \
  STREX_HOOK void* name(void* to, int byte, size_t size) {  \
    STREX_FORWARD_ACCESS(write, to, size);                  \
    return __real_memset(to, byte, size);                   \
  }
STREX_COPY_HOOK(__wrap_memcpy, __real_memmove) STREX_COPY_HOOK(__tsan_memcpy, __real_memmove)
STREX_COPY_HOOK(__wrap_memmove, __real_memmove) STREX_COPY_HOOK(__tsan_memmove, __real_memmove)
STREX_FILL_HOOK(__wrap_memset) STREX_FILL_HOOK(__tsan_memset)

// The math functions that write through a pointer.
#define STREX_SPLIT_HOOK(name, T, Part)               \
  extern "C" T __real_##name(T, Part*);               \
  STREX_HOOK T __wrap_##name(T x, Part* part) {       \
    STREX_FORWARD_ACCESS(write, part, sizeof *part);  \
    return __real_##name(x, part);                    \
  }
#define STREX_SINCOS_HOOK(name, T)                          \
  extern "C" void __real_##name(T, T*, T*);                 \
  STREX_HOOK void __wrap_##name(T x, T* sine, T* cosine) {  \
    T parts[2];                                             \
    __real_##name(x, parts, parts + 1);                     \
    STREX_FORWARD_ACCESS(write, sine, sizeof x);            \
    *sine = parts[0];                                       \
    STREX_FORWARD_ACCESS(write, cosine, sizeof x);          \
    *cosine = parts[1];                                     \
  }
#define STREX_REMQUO_HOOK(name, T)                           \
  extern "C" T __real_##name(T, T, int*);                    \
  STREX_HOOK T __wrap_##name(T x, T y, int* quotient) {      \
    STREX_FORWARD_ACCESS(write, quotient, sizeof *quotient); \
    return __real_##name(x, y, quotient);                    \
  }
STREX_REMQUO_HOOK(remquo, double) STREX_REMQUO_HOOK(remquof, float)
STREX_SPLIT_HOOK(frexp, double, int) STREX_SPLIT_HOOK(frexpf, float, int)
STREX_SPLIT_HOOK(modf, double, double) STREX_SPLIT_HOOK(modff, float, float)
STREX_SINCOS_HOOK(sincos, double) STREX_SINCOS_HOOK(sincosf, float)

STREX_HOOK void __ubsan_handle_type_mismatch_v1(void* record, void* address) {
  size_t alignment = size_t(1) << ((const __strex::Mismatch*)record)->log_alignment;
  if (!__strex::is_private(address, 1))
    __strex::forward(__builtin_frame_address(0), __strex::Event::misaligned, (size_t)address, alignment);
}

// clang.rs adds the calls to this.
STREX_HOOK void __strex_aligned(void* address, size_t alignment) {
  if ((size_t)address % alignment && !__strex::is_private(address, 1))
    __strex::forward(__builtin_frame_address(0), __strex::Event::misaligned, (size_t)address, alignment);
}

STREX_HOOK void __ubsan_handle_out_of_bounds(void* record, void* bits) {
  const __strex::Subscript& subscript = *(const __strex::Subscript*)record;
  int unused = subscript.index->is_signed && subscript.index->log_bits < 6 ? 64 - (1 << subscript.index->log_bits) : 0;
  long index = long((size_t)bits << unused) >> unused;
  __strex::forward(__builtin_frame_address(0), __strex::Event::index, index, (size_t)subscript.array->name);
}

// The CPU would end the process.
STREX_HOOK void __ubsan_handle_divrem_overflow(void* record, void*, void*) {
  __strex::fault("divided by zero", "", ((const __strex::Place*)record)->line);
}

#undef STREX_FN
#define STREX_FN static inline __attribute__((always_inline))
