#include "support/fixture.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

fixture f;

void fixture_fail(const char *what, const char *detail, const char *file, int line)
{
    fprintf(stderr, "%s:%d: failed: %s\n%s\n", file, line, what, detail);
    _fail(file, line);
    abort();
}

bool fixture_on_gpu(void)
{
    const char *name = getenv("VRAMP_TEST_DEVICE");
    return name && strncmp(name, "cuda", 4) == 0;
}

void fixture_require_device(void)
{
    int count = 0;
    if (fixture_on_gpu() && vramp_device_count(&count) == VRAMP_OK && count == 0) {
        puts("skipped: there is no GPU");
        exit(77);
    }
}

int fixture_open(void **state)
{
    (void)state;
    fixture_open_sized(16 * GIB);
    return 0;
}

void fixture_open_sized(size_t host_bytes)
{
    static vramp_device *keeper; /* a CUDA context takes half a second to make */
    unsetenv("VRAMP_LIMIT");
    unsetenv("VRAMP_SPILL");
    unsetenv("VRAMP_TRACE");
    vramp_device_options options = {.struct_size = sizeof options,
                                    .name = fixture_on_gpu() ? getenv("VRAMP_TEST_DEVICE") : "host",
                                    .host_bytes = host_bytes};
    if (fixture_on_gpu() && !keeper)
        OK(vramp_device_open(&options, &keeper));
    f = (fixture){0};
    OK(vramp_device_open(&options, &f.device));
    OK(vramp_stream_create(f.device, &f.a));
    OK(vramp_stream_create(f.device, &f.b));
    uintptr_t flag = 0;
    OK(VR_DRIVER(&f.device->driver, pinned_alloc, 4096, &flag));
    f.differs = (uint32_t *)flag;
    *f.differs = 0;
    spy_attach(f.device);
    /* Loading a kernel waits for the device, which must not happen beside a hold. */
    fill_on(f.differs + 4, 7, 0, f.a);
    compare_on(f.differs + 4, 7, 0, f.a);
    OK(vramp_stream_synchronize(f.a));
}

int fixture_close(void **state)
{
    (void)state;
    require_patterns_held();
    close_pool();
    REQUIRE(spy.ruined_captures == 0);
    OK(VR_DRIVER(&spy.inner, pinned_free, (uintptr_t)f.differs));
    vramp_stream_close(f.a);
    vramp_stream_close(f.b);
    vramp_device_close(f.device);
    f = (fixture){0};
    return 0;
}

void open_pool_with(vramp_pool_options options)
{
    options.struct_size = sizeof options;
    OK(vramp_pool_create(f.device, &options, &f.pool));
}

void open_pool(size_t limit, uint64_t flags)
{
    open_pool_with((vramp_pool_options){.limit_bytes = limit, .flags = flags});
}

void close_pool(void)
{
    if (f.pool)
        OK(vramp_pool_check(f.pool));
    OK(vramp_pool_destroy(f.pool));
    f.pool = NULL;
    REQUIRE(spy.chunks == 0 && spy.mappings == 0 && spy.allocations == 0);
    REQUIRE(spy.reserved_bytes == 0);
    REQUIRE(f.device->memory.used == 0 && f.device->pinned.used == 0);
}

vramp_status try_alloc(size_t bytes, vramp_stream *stream, void **out)
{
    return stream ? vramp_pool_alloc_async(f.pool, bytes, stream, out)
                  : vramp_pool_alloc(f.pool, bytes, out);
}

vramp_status try_free(void *block, vramp_stream *stream)
{
    return stream ? vramp_pool_free_async(f.pool, block, stream) : vramp_pool_free(f.pool, block);
}

void *alloc_on(size_t bytes, vramp_stream *stream)
{
    void *block = NULL;
    OK(try_alloc(bytes, stream, &block));
    REQUIRE(block && (uintptr_t)block % 256 == 0);
    return block;
}

void free_on(void *block, vramp_stream *stream)
{
    OK(try_free(block, stream));
}

void fill_on(void *block, size_t bytes, uint32_t pattern, vramp_stream *stream)
{
    OK(vramp_stream_fill(stream, block, pattern, bytes));
}

void compare_on(const void *block, size_t bytes, uint32_t pattern, vramp_stream *stream)
{
    OK(vramp_stream_compare(stream, block, pattern, bytes, f.differs));
}

void require_patterns_held(void)
{
    /* Past the timelines, so that the pool learns nothing from it. */
    OK(spy.inner.ops->synchronize(spy.inner.self));
    REQUIRE(*f.differs == 0);
}

vramp_pool_stats stats(void)
{
    vramp_pool_stats now = {.struct_size = sizeof now};
    OK(vramp_pool_query(f.pool, &now));
    return now;
}

vramp_block_info block_info(const void *address)
{
    vramp_block_info info = {.struct_size = sizeof info};
    OK(vramp_pool_find(f.pool, address, &info));
    return info;
}

bool overlaps(const void *a, size_t a_bytes, const void *b, size_t b_bytes)
{
    return (uintptr_t)a < (uintptr_t)b + b_bytes && (uintptr_t)b < (uintptr_t)a + a_bytes;
}

bool message_has(const char *words)
{
    if (strstr(vramp_error_message(), words))
        return true;
    fprintf(stderr, "the message is: %s\n", vramp_error_message());
    return false;
}

void run_in_thread(void *(*function)(void *), void *context)
{
    pthread_t thread;
    REQUIRE(pthread_create(&thread, NULL, function, context) == 0);
    REQUIRE(pthread_join(thread, NULL) == 0);
}

void write_file(const char *root, const char *name, const char *text)
{
    char path[512];
    snprintf(path, sizeof path, "%s/%s", root, name);
    for (char *slash = path + strlen(root); (slash = strchr(slash + 1, '/')) != NULL;) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
    FILE *file = fopen(path, "we");
    REQUIRE(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static int remove_entry(const char *path, const struct stat *about, int kind, struct FTW *where)
{
    (void)about, (void)kind, (void)where;
    return remove(path);
}

void remove_tree(const char *root)
{
    REQUIRE(nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS) == 0);
}

uint64_t random_below(uint64_t *state, uint64_t bound)
{
    uint64_t x = *state += 0x9E3779B97F4A7C15U;
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9U;
    x = (x ^ x >> 27) * 0x94D049BB133111EBU;
    return (x ^ x >> 31) % bound;
}

size_t random_size(uint64_t *state, size_t largest)
{
    size_t low = (size_t)1 << random_below(state, vr_log2(largest));
    return low + random_below(state, low + 1);
}
