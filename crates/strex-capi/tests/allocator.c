/* The C API over a stand-in driver, which aborts on any race. Each card is capped at 64 MiB. */
#define _POSIX_C_SOURCE 200809L
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include "driver.h"

enum { THREADS = 4, ROUNDS = 150, KEPT = 4 };

static int says(const char *text) { return strstr(strex_last_error(), text) != NULL; }

static void *allocate(size_t size, int device, void *stream) {
    void *pointer;
    CHECK(strex_alloc(&pointer, size, device, stream) == STREX_OK);
    CHECK(pointer && (uintptr_t)pointer % 256 == 0);
    return pointer;
}

static void destroy_stream(int device, void *stream) {
    CHECK(strex_release_stream(device, stream) == STREX_OK);
    CALL("cuStreamDestroy_v2", "hipStreamDestroy", (void *), stream);
}

static void bad_arguments_are_reported(void) {
    void *pointer = &pointer;
    CHECK(strex_alloc(&pointer, 0, 0, NULL) == STREX_OK && !pointer);
    CHECK(strex_free(NULL) == STREX_OK && strex_record_stream(NULL, NULL) == STREX_OK);
    CHECK(strex_alloc(NULL, 1, 0, NULL) == STREX_INVALID_ARGUMENT);
    CHECK(strex_alloc(&pointer, 1, -1, NULL) == STREX_NO_DEVICE && says("no device -1"));
    CHECK(strex_alloc(&pointer, 1, 0, (void *)2) == STREX_INVALID_ARGUMENT && says("per-thread"));
    CHECK(strex_alloc(&pointer, SIZE_MAX, 0, NULL) != STREX_OK && !pointer);
    CHECK(strex_memory_stats(0, NULL, 8) == STREX_INVALID_ARGUMENT);
    CHECK(strex_init(amd ? "cuda" : "rocm") == STREX_INVALID_ARGUMENT);
}

static void a_foreign_pointer_is_reported_and_not_freed(void) {
    char *theirs, *ours = allocate(1024, 0, NULL);
    CALL("cuMemAlloc_v2", "hipMalloc", (char **, size_t), &theirs, 256);
    CHECK(strex_free(theirs) == STREX_INVALID_ARGUMENT && says("did not come from strex"));
    CHECK(strex_record_stream(theirs, NULL) == STREX_INVALID_ARGUMENT);
    fill(theirs, 3, 256, NULL);
    CHECK(byte_at(theirs, NULL) == 3);
    CHECK(strex_free(ours + 256) == STREX_INVALID_ARGUMENT && stats(0).in_use_bytes == 1024);
    CHECK(strex_free(ours) == STREX_OK);
    CHECK(strex_free(ours) == STREX_INVALID_ARGUMENT);
}

static void figures_follow_use_and_running_out_loses_nothing(void) {
    void *big = allocate(40 * MIB - 1, 0, NULL), *more = big;
    CHECK(strex_alloc(&more, 40 * MIB, 0, NULL) == STREX_OUT_OF_MEMORY && !more);
    CHECK(says("allocating 40 MiB") && says("STREX_MEMORY_CAP"));
    strex_stats now = stats(0);
    CHECK(now.limit_bytes == 64 * MIB && now.allocations == now.frees + 1);
    CHECK(now.requested_bytes == 40 * MIB - 1 && now.in_use_bytes == 40 * MIB);
    CHECK(strex_free(big) == STREX_OK && stats(0).pending_bytes >= 40 * MIB);

    uint64_t released;
    CHECK(strex_trim(0, &released) == STREX_OK && released == now.reserved_bytes);
    now = stats(0);
    CHECK(now.reserved_bytes == 0 && now.peak_in_use_bytes == 40 * MIB);
    CHECK(now.peak_reserved_bytes == released);
    CHECK(strex_reset_peaks(0) == STREX_OK && stats(0).peak_reserved_bytes == 0);

    now.requested_bytes = 77; /* A caller with an older, shorter struct. */
    CHECK(strex_memory_stats(0, &now, 8) == STREX_OK && now.requested_bytes == 77);
}

/* There is room for one such block, so the second owner gets memory that `user` has yet to write. */
static void reuse_follows(void *home, void *user, void *next) {
    void *first = allocate(40 * MIB, 0, home);
    CHECK(strex_record_stream(first, user) == STREX_OK);
    /* strex learns that the work so far is complete, so only the free can cover the fill. */
    CHECK(strex_free(allocate(1, 0, home)) == STREX_OK && strex_trim(0, NULL) == STREX_OK);
    hold(user, 1);
    fill(first, 1, 256, user);
    CHECK(strex_free(first) == STREX_OK);
    void *second = allocate(40 * MIB, 0, next);
    CHECK(second == first);
    fill(second, 2, 256, next);
    hold(user, 0);
    synchronize(user);
    CHECK(byte_at(second, next) == 2);
    CHECK(strex_free(second) == STREX_OK && strex_trim(0, NULL) == STREX_OK);
}

static void reused_memory_follows_the_work_of_every_stream_that_had_it(void) {
    void *a = new_stream(), *b = new_stream();
    reuse_follows(a, a, b);
    reuse_follows(a, b, a);
    reuse_follows(NULL, b, NULL);
    destroy_stream(0, a);
    destroy_stream(0, b);
}

static void a_stream_of_another_card_can_be_recorded(void) {
    use_device(1);
    void *far = new_stream();
    CHECK(strex_free(allocate(1, 1, NULL)) == STREX_OK);
    void *pointer = allocate(MIB, 0, NULL);
    CHECK(strex_record_stream(pointer, far) == STREX_OK);
    CHECK(strex_free(pointer) == STREX_OK && strex_trim(0, NULL) == STREX_OK);
    use_device(1);
    destroy_stream(1, far);
    use_device(0);
}

/* Returns an allocation that outlives its thread and its stream. */
static void *work(void *argument) {
    unsigned seed = (unsigned)(uintptr_t)argument;
    const int mark = (int)seed + 1, device = seed == 0 && getenv("TWO_CARDS");
    use_device(device);
    void *streams[2] = {new_stream(), new_stream()}, *kept[KEPT] = {0};
    for (int round = 0; round < ROUNDS; round++) {
        void **slot = &kept[round % KEPT], *home = streams[rand_r(&seed) % 2];
        void *user = streams[rand_r(&seed) % 2];
        size_t size = 256 + (size_t)rand_r(&seed) % (2 * MIB);
        CHECK(strex_free(*slot) == STREX_OK);
        *slot = allocate(size, device, home);
        fill(*slot, mark, size, home);
        if (user != home) {
            CHECK(byte_at((char *)*slot + size - 1, home) == mark);
            CHECK(strex_record_stream(*slot, user) == STREX_OK);
            fill(*slot, 0, size, user);
        }
    }
    for (int i = 1; i < KEPT; i++) CHECK(strex_free(kept[i]) == STREX_OK);
    destroy_stream(device, streams[0]);
    destroy_stream(device, streams[1]);
    return kept[0];
}

static void threads_and_streams_share_a_pool(void) {
    pthread_t threads[THREADS];
    for (uintptr_t i = 0; i < THREADS; i++) CHECK(!pthread_create(&threads[i], NULL, work, (void *)i));
    for (int i = 0; i < THREADS; i++) {
        void *left;
        CHECK(!pthread_join(threads[i], &left) && strex_free(left) == STREX_OK);
    }
    CHECK(strex_trim(0, NULL) == STREX_OK);
    strex_stats end = stats(0);
    CHECK(end.reserved_bytes == 0 && end.frees == end.allocations && end.frees > ROUNDS);
}

static void a_forked_child_is_told_and_touches_no_driver(void) {
    void *pointer = allocate(256, 0, NULL);
    int status;
    if (fork() == 0) {
        strex_torch_free(pointer, 256, 0, NULL);
        _exit(!(strex_alloc(&pointer, 1, 0, NULL) == STREX_FAILED && says("fork")));
    }
    CHECK(wait(&status) > 0 && status == 0 && strex_free(pointer) == STREX_OK);
}

int main(int count, char **arguments) {
    CHECK(count == 2);
    start(arguments[1]);
    use_device(0);
    bad_arguments_are_reported();
    a_foreign_pointer_is_reported_and_not_freed();
    figures_follow_use_and_running_out_loses_nothing();
    reused_memory_follows_the_work_of_every_stream_that_had_it();
    if (getenv("TWO_CARDS")) a_stream_of_another_card_can_be_recorded();
    threads_and_streams_share_a_pool();
    a_forked_child_is_told_and_touches_no_driver();
    return 0;
}
