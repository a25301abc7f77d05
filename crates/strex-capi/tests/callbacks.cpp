// PyTorch's callbacks, held and called as its C++ does. The card is capped at 64 MiB.
// ci/capi.sh checks that only the foreign free writes to standard error.
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>

#include "driver.h"

// Frees at exit, as PyTorch's workspaces do.
struct Tensor {
    void *pointer = nullptr;
    ~Tensor() { strex_torch_free(pointer, 256, 0, nullptr); }
};

static Tensor outlives_the_driver;

static bool throws(const char *text, const std::function<void()> &call) {
    try {
        call();
    } catch (const std::runtime_error &error) {
        return strstr(error.what(), text);
    }
    return false;
}

int main(int count, char **arguments) {
    CHECK(count == 2);
    start(arguments[1]);
    use_device(0);
    const std::function<void *(size_t, int, void *)> alloc = strex_torch_alloc;

    void *big = alloc(40 * MIB, 0, nullptr);
    CHECK(throws("CUDA out of memory. strex: ", [&] { alloc(40 * MIB, 0, nullptr); }));
    CHECK(throws("no device 9", [&] { alloc(1, 9, nullptr); }));
    CHECK(throws("per-thread", [&] { strex_torch_record_stream(big, (void *)2); }));
    strex_torch_record_stream(&count, nullptr);
    strex_torch_free(&count, 4, 0, nullptr);
    strex_torch_free(big, 40 * MIB, 0, nullptr);
    strex_torch_empty_cache();
    CHECK(stats(0).reserved_bytes == 0 && !alloc(0, 0, nullptr));

    CHECK(throws("STREX_MEMORY_FRACTION=0.5", [] { strex_torch_refuse_fraction(0.5, 0); }));
    using BeginPool = void(int, std::pair<uint64_t, uint64_t>, std::function<bool(void *)>);
    const std::function<BeginPool> begin = reinterpret_cast<BeginPool *>(strex_torch_refuse_pool);
    const auto held = std::make_shared<bool>();
    CHECK(throws("CUDA graphs", [&] { begin(0, {1, 0}, [held](void *) { return *held; }); }));
    CHECK(held.use_count() == 1);

    static Tensor outlives_thread_locals;
    outlives_thread_locals.pointer = alloc(256, 0, nullptr);
    outlives_the_driver.pointer = alloc(256, 0, nullptr);
}
