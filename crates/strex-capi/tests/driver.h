/* The few driver calls that a framework would make itself, on either vendor's stand-in. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "strex.h"

#define MIB ((size_t)1 << 20)
#define CHECK(condition)                                                                        \
    ((condition) ? (void)0                                                                      \
                 : (fprintf(stderr, "%s:%d: %s is false (last error: %s)\n", __FILE__, __LINE__, \
                            #condition, strex_last_error()),                                    \
                    abort()))

static int amd;
static void *driver;

static inline void *symbol(const char *cuda, const char *hip) {
    void *found = dlsym(driver, amd ? hip : cuda);
    CHECK(found);
    return found;
}

#define CALL(cuda, hip, parameters, ...) \
    CHECK(((int(*) parameters)symbol(cuda, hip))(__VA_ARGS__) == 0)

static inline void start(const char *platform) {
    amd = strcmp(platform, "rocm") == 0;
    driver = dlopen(amd ? "libamdhip64.so.6" : "libcuda.so.1", RTLD_NOW);
    CHECK(driver);
    CALL("cuInit", "hipInit", (unsigned), 0);
    CHECK(strex_init(platform) == STREX_OK);
}

static inline void use_device(int device) {
    void *context = NULL;
    if (amd) {
        CALL("", "hipSetDevice", (int), device);
    } else {
        CALL("cuDevicePrimaryCtxRetain", "", (void **, int), &context, device);
        CALL("cuCtxSetCurrent", "", (void *), context);
    }
}

static inline void *new_stream(void) {
    void *stream;
    CALL("cuStreamCreate", "hipStreamCreateWithFlags", (void **, unsigned), &stream, 1);
    return stream;
}

static inline void fill(void *to, int value, size_t size, void *stream) {
    CALL("cuMemsetD8Async", "hipMemsetD8Async", (void *, unsigned char, size_t, void *), to,
         (unsigned char)value, size, stream);
}

static inline void synchronize(void *stream) {
    CALL("cuStreamSynchronize", "hipStreamSynchronize", (void *), stream);
}

static inline int byte_at(void *from, void *stream) {
    unsigned char value;
    CALL("cuMemcpyDtoHAsync_v2", "hipMemcpyDtoHAsync", (void *, void *, size_t, void *), &value,
         from, 1, stream);
    synchronize(stream);
    return value;
}

/* A held stream runs nothing. */
static inline void hold(void *stream, int held) {
    const char *name = held ? "standinHold" : "standinRelease";
    CALL(name, name, (int, void *), amd, stream);
}

static inline strex_stats stats(int device) {
    strex_stats figures;
    CHECK(strex_memory_stats(device, &figures, sizeof figures) == STREX_OK);
    return figures;
}
