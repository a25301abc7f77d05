// What releases have declared in strex.h. Add to this file, and never change it. It compiles only if
// the header still has each of these, and links only if the library exports each function.
#include <type_traits>

#include "strex.h"

// The variable is visible to the linker, so its reference to the function is kept.
#define FUNCTION(result, name, parameters) \
    std::add_pointer_t<result parameters> released_##name = name;

FUNCTION(const char *, strex_last_error, ())
FUNCTION(strex_status, strex_init, (const char *))
FUNCTION(strex_status, strex_alloc, (void **, size_t, int, void *))
FUNCTION(strex_status, strex_free, (void *))
FUNCTION(strex_status, strex_record_stream, (void *, void *))
FUNCTION(strex_status, strex_release_stream, (int, void *))
FUNCTION(strex_status, strex_memory_stats, (int, strex_stats *, size_t))
FUNCTION(strex_status, strex_reset_peaks, (int))
FUNCTION(strex_status, strex_trim, (int, uint64_t *))
FUNCTION(void *, strex_torch_alloc, (size_t, int, void *))
FUNCTION(void, strex_torch_free, (void *, size_t, int, void *))
FUNCTION(void, strex_torch_record_stream, (void *, void *))
FUNCTION(void, strex_torch_empty_cache, ())
FUNCTION(void, strex_torch_refuse_fraction, (double, int))
FUNCTION(void, strex_torch_refuse_pool, ())

static_assert(sizeof(strex_status) == sizeof(int));
static_assert(STREX_OK == 0);
static_assert(STREX_OUT_OF_MEMORY == 1);
static_assert(STREX_INVALID_ARGUMENT == 2);
static_assert(STREX_NO_DEVICE == 3);
static_assert(STREX_FAILED == 4);

#define FIELD(type, name, offset)                                     \
    static_assert(std::is_same_v<decltype(strex_stats::name), type>); \
    static_assert(offsetof(strex_stats, name) == offset);

FIELD(uint64_t, limit_bytes, 0)
FIELD(uint64_t, requested_bytes, 8)
FIELD(uint64_t, in_use_bytes, 16)
FIELD(uint64_t, reserved_bytes, 24)
FIELD(uint64_t, pending_bytes, 32)
FIELD(uint64_t, peak_in_use_bytes, 40)
FIELD(uint64_t, peak_reserved_bytes, 48)
FIELD(uint64_t, allocations, 56)
FIELD(uint64_t, frees, 64)

int main() {}
