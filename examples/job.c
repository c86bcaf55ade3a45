/* A first job: 128 MiB of arrays go through a device that may hold 16 MiB.
 *
 * It runs on `host`, where a callback can compute on the spot. On a GPU the callback launches a
 * kernel instead: see stencil.cu.
 */
#include <stdio.h>
#include <stdlib.h>

#include <vramp/vramp.h>

enum {
    ITEMS = 16 << 20,
    LIMIT_BYTES = 16 << 20
};

static float numbers[ITEMS], squares[ITEMS];

static void check(vramp_status status)
{
    if (status != VRAMP_OK) {
        fprintf(stderr, "%s: %s\n", vramp_status_text(status), vramp_error_message());
        exit(EXIT_FAILURE);
    }
}

static vramp_status square(void *context, const vramp_segment *segment)
{
    (void)context;
    const float *in = segment->arrays[0];
    float *out = segment->arrays[1];
    for (size_t i = 0; i < segment->items; i++)
        out[i] = in[i] * in[i];
    return VRAMP_OK;
}

int main(void)
{
    for (size_t i = 0; i < ITEMS; i++)
        numbers[i] = (float)i;

    vramp_device *device;
    vramp_pool *pool;
    vramp_device_options host = {sizeof host, .name = "host", .limit_bytes = LIMIT_BYTES};
    check(vramp_device_open(&host, &device));
    check(vramp_pool_create(device, NULL, &pool));

    vramp_array arrays[] = {
        {sizeof *arrays, VRAMP_INPUT, numbers, .element_bytes = sizeof(float)},
        {sizeof *arrays, VRAMP_OUTPUT, squares, .element_bytes = sizeof(float)},
    };
    vramp_job_options options = {
        .struct_size = sizeof options,
        .dimensions = 1,
        .shape = {ITEMS},
        .arrays = arrays,
        .array_count = 2,
        .function = square,
    };
    vramp_job *job;
    check(vramp_job_create(pool, &options, &job));
    check(vramp_job_run(job));

    const char *report;
    check(vramp_job_format(job, VRAMP_FORMAT_TEXT, &report));
    fputs(report, stdout);

    int right = 0;
    for (size_t i = 0; i < ITEMS; i++)
        right += squares[i] == (float)i * (float)i;
    printf("%d of %d answers are right\n", right, ITEMS);

    check(vramp_job_destroy(job));
    check(vramp_pool_destroy(pool));
    vramp_device_close(device);
    return right == ITEMS ? EXIT_SUCCESS : EXIT_FAILURE;
}
