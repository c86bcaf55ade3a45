/* y = a x + y, on arrays that are together eight times the device's limit. The CPU fills, changes
 * and reads them through the pointers that the kernel uses, with no copy and no wait of its own.
 *
 * Exit status: 0 if the result is right, 1 if not, 77 without a GPU.
 */
#include <cstdio>
#include <cstdlib>

#include <cuda_runtime.h>
#include <vramp/vramp.h>

namespace
{

constexpr size_t COUNT = 64 << 20;
constexpr size_t WINDOW = 2 << 20;
constexpr size_t LIMIT_BYTES = 64 << 20;
constexpr unsigned THREADS = 256;
constexpr int EXIT_SKIPPED = 77;

void check(vramp_status status)
{
    if (status != VRAMP_OK) {
        std::fprintf(stderr, "%s: %s\n", vramp_status_text(status), vramp_error_message());
        std::exit(EXIT_FAILURE);
    }
}

__global__ void saxpy(float a, const float *x, float *y)
{
    const size_t i = size_t{blockIdx.x} * THREADS + threadIdx.x;
    y[i] += a * x[i];
}

float *floats(vramp_managed *managed, const char *name)
{
    void *buffer;
    check(vramp_managed_alloc(managed, COUNT * sizeof(float), name, &buffer));
    return static_cast<float *>(buffer);
}

/* Only one window of each array need be on the device at a time. */
void add_twice(vramp_managed *managed, vramp_stream *stream, const float *x, float *y)
{
    const auto handle = static_cast<cudaStream_t>(vramp_stream_handle(stream));
    for (size_t at = 0; at < COUNT; at += WINDOW) {
        vramp_range ranges[] = {VRAMP_RANGE(x + at, WINDOW * sizeof(float), VRAMP_ACCESS_READ),
                                VRAMP_RANGE(y + at, WINDOW * sizeof(float), VRAMP_ACCESS_WRITE)};
        vramp_lease lease;
        check(vramp_managed_acquire(managed, ranges, 2, stream, &lease));
        /* On a GPU these are x + at and y + at again. */
        saxpy<<<WINDOW / THREADS, THREADS, 0, handle>>>(2, static_cast<float *>(ranges[0].pointer),
                                                        static_cast<float *>(ranges[1].pointer));
        const cudaError_t error = cudaGetLastError();
        check(error ? vramp_error_set(VRAMP_ERROR_DRIVER, cudaGetErrorString(error)) : VRAMP_OK);
        check(vramp_managed_release(managed, lease));
    }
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
    options.limit_bytes = LIMIT_BYTES;
    vramp_device *device;
    vramp_stream *stream;
    vramp_managed *managed;
    check(vramp_device_open(&options, &device));
    check(vramp_stream_create(device, &stream));
    check(vramp_managed_create(&device, 1, nullptr, &managed));

    float *x = floats(managed, "x"), *y = floats(managed, "y"); /* both all zeros */
    for (size_t i = 0; i < COUNT; i++)
        x[i] = static_cast<float>(i % 1000);
    add_twice(managed, stream, x, y);
    y[COUNT - 1] += 1; /* waits for the last kernel, and fetches one page */
    add_twice(managed, stream, x, y);

    size_t wrong = 0;
    for (size_t i = 0; i < COUNT; i++)
        wrong += y[i] != 4 * x[i] + (i == COUNT - 1 ? 1.0F : 0.0F);
    vramp_managed_stats stats = {};
    stats.struct_size = sizeof stats;
    check(vramp_managed_query(managed, &stats));
    std::printf("%zu wrong of %zu; %s to the device, %s back, %llu faults\n", wrong, COUNT,
                vramp_size_format(stats.bytes_to_device).text,
                vramp_size_format(stats.bytes_to_host).text,
                static_cast<unsigned long long>(stats.faults));

    check(vramp_managed_destroy(managed));
    vramp_stream_close(stream);
    vramp_device_close(device);
    return wrong ? EXIT_FAILURE : EXIT_SUCCESS;
}
