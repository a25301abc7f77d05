// What a kernel tells the sanitizer as it runs. Only a checked build has this file and hooks.h.

#define STREX_CHECKED 1
#define STREX_UNCHECKED __attribute__((noinline, no_sanitize("thread", "undefined")))
// Until the end of hooks.h, inlined functions touch only the runtime's own memory.
#define STREX_FN static inline __attribute__((always_inline, no_sanitize("undefined")))
#define STREX_TELL(event, ...) ::__strex::tell(::__strex::Event::event, ##__VA_ARGS__)

namespace __strex {

// This mirrors `Event` in events.rs, which gives the meaning of each one's numbers.
enum class Event : unsigned {
  read, volatile_read, write, volatile_write, atomic, block_atomic, exchange, compare,
  copy, fence, start, block, kernel, barrier, barrier_open, wave, wave_open,
  shuffle_from, misaligned, index,
};

// Stops the kernel if the sanitizer finds a bug.
static inline STREX_UNCHECKED void tell(Event, unsigned long = 0, unsigned long = 0, unsigned long = 0);

}  // namespace __strex

// GCC would expand a large one of these in place, where no hook sees it. A name in parentheses is
// still the built-in, for copying one value.
extern "C" {
void* memcpy(void*, const void*, __SIZE_TYPE__) noexcept;
void* memmove(void*, const void*, __SIZE_TYPE__) noexcept;
void* memset(void*, int, __SIZE_TYPE__) noexcept;
// The linker gives the C library's own functions these names.
void* __real_memmove(void*, const void*, __SIZE_TYPE__);
void* __real_memset(void*, int, __SIZE_TYPE__);
}
#define __builtin_memcpy(...) ::memcpy(__VA_ARGS__)
#define __builtin_memmove(...) ::memmove(__VA_ARGS__)
#define __builtin_memset(...) ::memset(__VA_ARGS__)
