/* A job whose callbacks may throw, and host memory and kernels for it. */
#ifndef VRAMP_TESTS_GPU_JOB_CUH
#define VRAMP_TESTS_GPU_JOB_CUH

#include "handles.cuh"

/* Describe it, then plan or run it. Its buffers are poisoned. A failed test prints its report. */
class Job : Uncopyable
{
  public:
    Job(const Pool &pool, const std::vector<size_t> &shape);
    ~Job();

    void add(vramp_role role, void *data, size_t element_bytes, size_t channels = 1,
             uint64_t flags = 0);
    void share_with(const Pool &pool);

    void plan(Place place = here());
    void run(Place place = here());
    /* Creating or running it must fail, with `words` in the message. */
    void check_fails(vramp_status expected, const char *words, Place place = here());

    vramp_job_report report() const;
    vramp_job_device_report device_report(size_t device = 0) const;

    vramp_job_options options = {};
    std::vector<vramp_array> arrays;
    std::function<vramp_status(const vramp_segment &)> function;
    std::function<void(const vramp_progress &)> progress;

  private:
    vramp_status create_and(vramp_status (*step)(vramp_job *));

    vramp_pool *pool_;
    std::vector<vramp_pool *> more_pools_;
    vramp_job *job_ = nullptr;
};

/* Whole pages, which can be registered without their neighbours: zeros, or a file to read. */
struct Words : Uncopyable {
    explicit Words(size_t count, int file = -1);
    ~Words();

    uint32_t *get;
    size_t bytes;
};

/* `expected` gives the word for an index. */
template <typename Expected>
void check_words(const uint32_t *words, size_t count, Expected expected, Place place = here())
{
    size_t wrong = 0;
    for (size_t i = 0; i < count; i++)
        wrong += words[i] != expected(i);
    for (size_t i = 0; wrong != 0 && i < count; i++)
        if (words[i] != expected(i))
            fail_test(std::to_string(wrong) + " of " + std::to_string(count) +
                          " words are wrong; the first, at " + std::to_string(i) + ", is " +
                          std::to_string(words[i]) + ", not " + std::to_string(expected(i)),
                      place);
}

inline cudaStream_t stream_of(const vramp_segment &segment)
{
    return static_cast<cudaStream_t>(vramp_stream_handle(segment.stream));
}

template <typename Work> __global__ void each_kernel(Work work, size_t count)
{
    const size_t block = size_t{blockIdx.y} * gridDim.x + blockIdx.x;
    const size_t i = block * blockDim.x + threadIdx.x;
    if (i < count)
        work(i);
}

/* Queues `work` for each index below `count`, on a grid with this many rows. */
template <typename Work>
vramp_status launch(const vramp_segment &segment, const Work &work, size_t count, size_t rows = 1)
{
    constexpr unsigned threads = 256;
    const dim3 grid(count / rows / threads + 1, rows);
    each_kernel<<<grid, threads, 0, stream_of(segment)>>>(work, count);
    check_cuda(cudaGetLastError(), "launching a kernel");
    return VRAMP_OK;
}

#endif
