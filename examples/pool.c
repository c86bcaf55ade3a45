/* Allocates from a pool in stream order, on the GPU if there is one and on `host` if not.
 *
 *     cc pool.c $(pkg-config --cflags --libs vramp) \
 *         -Wl,-rpath,$(pkg-config --variable=libdir vramp)
 */
#include <stdio.h>
#include <stdlib.h>

#include <vramp/vramp.h>

enum {
    STEPS = 100,
    STEP_BYTES = 64 * 1024
};

static void check(vramp_status status)
{
    if (status != VRAMP_OK) {
        fprintf(stderr, "%s: %s\n", vramp_status_text(status), vramp_error_message());
        exit(EXIT_FAILURE);
    }
}

int main(void)
{
    vramp_device *device;
    vramp_device_info info = {.struct_size = sizeof info};
    check(vramp_device_open(NULL, &device));
    check(vramp_device_query(device, &info));
    printf("device: %s (%s)\n", info.name, info.model);

    vramp_pool *pool;
    vramp_stream *stream;
    check(vramp_pool_create(device, NULL, &pool));
    check(vramp_stream_create(device, &stream));

    /* Each step takes a larger block, fills it, and fetches its last word. The block is freed while
     * that work may still be queued: stream order keeps the next step from overwriting it early. */
    uint32_t answers[STEPS] = {0};
    size_t total_bytes = 0;
    for (uint32_t step = 1; step <= STEPS; step++) {
        size_t bytes = (size_t)step * STEP_BYTES;
        void *block;
        check(vramp_pool_alloc_async(pool, bytes, stream, &block));
        check(vramp_stream_fill(stream, block, step, bytes));
        const char *last_word = (char *)block + bytes - sizeof(uint32_t);
        check(vramp_stream_copy(stream, &answers[step - 1], last_word, sizeof(uint32_t)));
        check(vramp_pool_free_async(pool, block, stream));
        total_bytes += bytes;
    }
    check(vramp_stream_synchronize(stream));

    int right = 0;
    for (uint32_t step = 1; step <= STEPS; step++)
        right += answers[step - 1] == step;

    vramp_pool_stats stats = {.struct_size = sizeof stats};
    check(vramp_pool_query(pool, &stats));
    printf("allocated %s in all, and held at most %s\n", vramp_size_format(total_bytes).text,
           vramp_size_format(stats.peak_held_bytes).text);
    printf("%d of %d answers are right\n", right, STEPS);

    vramp_stream_close(stream);
    check(vramp_pool_destroy(pool));
    vramp_device_close(device);
    return right == STEPS ? EXIT_SUCCESS : EXIT_FAILURE;
}
