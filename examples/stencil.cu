/* Heat spreads over an insulated plate until it has nearly settled. The plate is twice the size of
 * the job's limit, yet the answer, and the round in which it stops, are those of an unsplit run.
 *
 * Exit status: 0 if the two runs agree bit for bit, 1 if not, 77 without a GPU.
 */
#include <cstdio>
#include <cstdlib>
#include <vector>

#include <cuda_runtime.h>
#include <vramp/vramp.h>

namespace
{

constexpr size_t SIDE = 4096;
constexpr size_t LIMIT_BYTES = 32 << 20;
constexpr size_t MOST_ROUNDS = 200;
constexpr double SETTLED = 1e-7 * SIDE * SIDE;
constexpr unsigned THREADS = 256;
constexpr int EXIT_SKIPPED = 77;

struct Plate {
    std::vector<float> heat;
    double change; /* the sum of the last round's squared changes */
};

void check(vramp_status status)
{
    if (status != VRAMP_OK) {
        std::fprintf(stderr, "%s: %s\n", vramp_status_text(status), vramp_error_message());
        std::exit(EXIT_FAILURE);
    }
}

/* It takes its box for the whole plate. That is wrong only in the halo, which the job drops. */
__global__ void diffuse(const float *heat, float *next, float *change, size_t rows, size_t columns)
{
    const size_t i = size_t{blockIdx.x} * THREADS + threadIdx.x;
    const size_t row = i / columns, column = i % columns;
    if (row >= rows)
        return;
    const float around = heat[row > 0 ? i - columns : i] + heat[row + 1 < rows ? i + columns : i] +
                         heat[column > 0 ? i - 1 : i] + heat[column + 1 < columns ? i + 1 : i];
    const float flow = 0.2F * (around - 4 * heat[i]);
    next[i] = heat[i] + flow;
    change[i] = flow * flow;
}

vramp_status step(void *, const vramp_segment *segment)
{
    const auto stream = static_cast<cudaStream_t>(vramp_stream_handle(segment->stream));
    diffuse<<<segment->items / THREADS + 1, THREADS, 0, stream>>>(
        static_cast<const float *>(segment->arrays[0]), static_cast<float *>(segment->next[0]),
        static_cast<float *>(segment->arrays[1]), segment->extent[0], segment->extent[1]);
    const cudaError_t error = cudaGetLastError();
    return error ? vramp_error_set(VRAMP_ERROR_CALLBACK, cudaGetErrorString(error)) : VRAMP_OK;
}

int has_settled(void *plate, size_t)
{
    return static_cast<const Plate *>(plate)->change < SETTLED;
}

vramp_array floats(vramp_role role, void *data)
{
    vramp_array array = {};
    array.struct_size = sizeof array;
    array.role = role;
    array.data = data;
    array.element_bytes = sizeof(float);
    return array;
}

Plate solve(vramp_pool *pool, size_t limit_bytes)
{
    Plate plate = {std::vector<float>(SIDE * SIDE), 0};
    for (size_t i = 0; i < plate.heat.size(); i++)
        plate.heat[i] = static_cast<float>(i * i % 1009) / 1009;

    const vramp_array arrays[] = {floats(VRAMP_STATE, plate.heat.data()),
                                  floats(VRAMP_SUM, &plate.change)};
    vramp_job_options options = {};
    options.struct_size = sizeof options;
    options.dimensions = 2;
    options.shape[0] = options.shape[1] = SIDE;
    options.halo[0] = options.halo[1] = 1;
    options.arrays = arrays;
    options.array_count = 2;
    options.function = step;
    options.context = &plate;
    options.rounds = MOST_ROUNDS;
    options.after_round = has_settled;
    options.limit_bytes = limit_bytes;

    vramp_job *job;
    const char *report;
    check(vramp_job_create(pool, &options, &job));
    check(vramp_job_run(job));
    check(vramp_job_format(job, VRAMP_FORMAT_TEXT, &report));
    std::printf("%s\n", report);
    check(vramp_job_destroy(job));
    return plate;
}

} // namespace

int main()
{
    int gpus;
    check(vramp_device_count(&gpus));
    if (gpus == 0) {
        std::fprintf(stderr, "skipped: this example needs a GPU\n");
        return EXIT_SKIPPED;
    }

    vramp_device_options options = {};
    options.struct_size = sizeof options;
    options.name = "cuda";
    vramp_device *device;
    vramp_pool *pool;
    check(vramp_device_open(&options, &device));
    check(vramp_pool_create(device, nullptr, &pool));

    const Plate split = solve(pool, LIMIT_BYTES);
    const Plate whole = solve(pool, 0);
    const bool settled = split.change > 0 && split.change < SETTLED;
    const bool same = split.change == whole.change && split.heat == whole.heat;
    std::printf("last change: %.17g split, %.17g unsplit\n", split.change, whole.change);
    std::printf("the plate has %s, and the two runs %s\n", settled ? "settled" : "not settled",
                same ? "agree" : "differ");

    check(vramp_pool_destroy(pool));
    vramp_device_close(device);
    return settled && same ? EXIT_SUCCESS : EXIT_FAILURE;
}
