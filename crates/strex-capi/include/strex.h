/* strex's GPU allocator, for CUDA and ROCm. Link with -lstrex_capi.
 *
 * Any thread may call any function. A device is the driver's ordinal, and a stream is a
 * cudaStream_t, a CUstream or a hipStream_t, with NULL for the default one. The per-thread default
 * stream is refused. A stream that strex was given must stay alive, and must not be captured, until
 * strex_release_stream. The STREX_* environment variables apply.
 */
#ifndef STREX_H
#define STREX_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum strex_status {
    STREX_OK = 0,
    STREX_OUT_OF_MEMORY = 1,    /* The device is still usable. */
    STREX_INVALID_ARGUMENT = 2, /* Such as a pointer that is not a live allocation. */
    STREX_NO_DEVICE = 3,        /* No such device, or no usable driver. */
    STREX_FAILED = 4            /* A driver error, a lost device, a fork, or the exit. */
} strex_status;

/* Later versions only add fields at the end. */
typedef struct strex_stats {
    uint64_t limit_bytes;         /* The most that may be reserved. */
    uint64_t requested_bytes;     /* What the live allocations asked for. */
    uint64_t in_use_bytes;        /* Their size. */
    uint64_t reserved_bytes;      /* Held from the driver. */
    uint64_t pending_bytes;       /* Freed, with work that is not known to be complete. */
    uint64_t peak_in_use_bytes;
    uint64_t peak_reserved_bytes;
    uint64_t allocations;         /* In total. */
    uint64_t frees;               /* In total. */
} strex_stats;

/* The message of this thread's last failure, valid until its next one. Never NULL. */
const char *strex_last_error(void);

/* Chooses "cuda" or "rocm". With NULL, or without this call, it is the first that has a card. */
strex_status strex_init(const char *platform);

/* Allocates memory, aligned to 256 bytes, for use on a stream, and makes the device current.
 * *pointer is NULL on failure, and for a size of 0. */
strex_status strex_alloc(void **pointer, size_t size, int device, void *stream);

/* Frees memory behind the work that is queued on its streams, without calling the driver.
 * NULL is ignored. Any other pointer that is not a live allocation is reported, and left alone. */
strex_status strex_free(void *pointer);

/* Notes that another stream uses an allocation, so that its free follows that stream's work too.
 * The stream is on the same device, or on another that has allocated. */
strex_status strex_record_stream(void *pointer, void *stream);

/* Waits for a stream and forgets it, so that it may be destroyed or captured. Its allocations stay
 * valid. No other call may name the stream or free one of them meanwhile. */
strex_status strex_release_stream(int device, void *stream);

/* Gives a device's figures. Pass sizeof(strex_stats) as the size. */
strex_status strex_memory_stats(int device, strex_stats *stats, size_t size);

/* Lowers the peaks to the present figures. */
strex_status strex_reset_peaks(int device);

/* Waits for the work on freed memory, and gives it back to the driver. `released` may be NULL. */
strex_status strex_trim(int device, uint64_t *released);

/* The callbacks of PyTorch's CUDAPluggableAllocator. They are for C++ callers: on failure each
 * throws std::runtime_error, except the free, which writes to standard error. */
void *strex_torch_alloc(size_t size, int device, void *stream);
void strex_torch_free(void *pointer, size_t size, int device, void *stream);
void strex_torch_record_stream(void *pointer, void *stream); /* Ignores a foreign pointer. */
void strex_torch_empty_cache(void);                          /* Trims each device in use. */
void strex_torch_refuse_fraction(double fraction, int device);
void strex_torch_refuse_pool(void);

#ifdef __cplusplus
}
#endif

#endif
