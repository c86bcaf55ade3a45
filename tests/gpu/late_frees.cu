/* A program that exits with live blocks, and frees some after CUDA has shut down (P11).
 * Usage: late_frees keep|destroy, which says what then becomes of the pool. test_exit.sh runs it.
 */
#include <cuda_runtime.h>
#include <vramp/vramp.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <unistd.h>

namespace
{

/* For a plain free, a free on each stream, and none; each in a small and a large size. */
struct Blocks {
    void *plain[2];
    void *on_own[2];
    void *on_bare[2];
    void *never_freed[2];
};

vramp_device *device;
vramp_pool *pool;
vramp_stream *own;
vramp_stream *bare;
Blocks for_handler;
Blocks for_destructor;
bool destroy_pool;

void require(bool condition, const char *what)
{
    if (condition)
        return;
    fprintf(stderr, "late_frees: %s failed (vramp's last error: %s)\n", what,
            vramp_error_message());
    _exit(1);
}

#define REQUIRE(condition) require(condition, #condition)

__global__ void touch(char *block)
{
    *block = 1;
}

void allocate(Blocks &blocks)
{
    const size_t sizes[2] = {512, 6 << 20};
    for (int i = 0; i < 2; i++) {
        REQUIRE(vramp_pool_alloc(pool, sizes[i], &blocks.plain[i]) == VRAMP_OK);
        REQUIRE(vramp_pool_alloc(pool, sizes[i], &blocks.never_freed[i]) == VRAMP_OK);
        REQUIRE(vramp_pool_alloc_async(pool, sizes[i], own, &blocks.on_own[i]) == VRAMP_OK);
        REQUIRE(vramp_pool_alloc_async(pool, sizes[i], bare, &blocks.on_bare[i]) == VRAMP_OK);
        touch<<<1, 1, 0, cudaStreamPerThread>>>(static_cast<char *>(blocks.on_bare[i]));
        REQUIRE(cudaGetLastError() == cudaSuccess);
    }
}

/* A call that needs the driver may report that it is gone. */
bool is_tolerable(vramp_status status)
{
    return status == VRAMP_OK || status == VRAMP_ERROR_DRIVER;
}

void free_late(const Blocks &blocks, const char *caller)
{
    REQUIRE(cudaFree(nullptr) != cudaSuccess); /* or this is not late enough to show anything */
    for (int i = 0; i < 2; i++) {
        REQUIRE(vramp_pool_free(pool, blocks.plain[i]) == VRAMP_OK);
        REQUIRE(vramp_pool_free_async(pool, blocks.on_own[i], own) == VRAMP_OK);
        REQUIRE(is_tolerable(vramp_pool_free_async(pool, blocks.on_bare[i], bare)));
    }
    printf("freed in %s\n", caller);
}

void exit_handler()
{
    if (pool != nullptr)
        free_late(for_handler, "an exit handler");
}

struct Owner {
    ~Owner()
    {
        if (pool == nullptr)
            return;
        free_late(for_destructor, "a static destructor");
        if (destroy_pool) {
            vramp_stream_close(own);
            vramp_stream_close(bare);
            REQUIRE(is_tolerable(vramp_pool_destroy(pool)));
            vramp_device_close(device);
        }
    }
};

/* What is registered first runs last, and these priorities come before the runtime's start. */
__attribute__((init_priority(101))) Owner owner;

__attribute__((constructor(102))) void register_exit_handler()
{
    REQUIRE(atexit(exit_handler) == 0);
}

} // namespace

int main(int argc, char **argv)
{
    int count = 0;
    const cudaError_t error = cudaGetDeviceCount(&count);
    if (error != cudaSuccess || count == 0) {
        printf("exit skipped: there is no usable GPU (%s)\n", cudaGetErrorString(error));
        return 77;
    }
    destroy_pool = argc > 1 && strcmp(argv[1], "destroy") == 0;

    vramp_device_options options = {};
    options.struct_size = sizeof options;
    options.name = "cuda:0";
    REQUIRE(vramp_device_open(&options, &device) == VRAMP_OK);
    REQUIRE(vramp_pool_create(device, nullptr, &pool) == VRAMP_OK);
    REQUIRE(vramp_stream_create(device, &own) == VRAMP_OK);
    REQUIRE(vramp_stream_wrap(device, cudaStreamPerThread, 0, &bare) == VRAMP_OK);
    allocate(for_handler);
    allocate(for_destructor);
    return 0;
}
