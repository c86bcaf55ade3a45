#include "job.cuh"

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <exception>

#include <sys/mman.h>

namespace
{

/* No exception may pass through the library. */
vramp_status call_function(void *job, const vramp_segment *segment)
{
    try {
        return static_cast<Job *>(job)->function(*segment);
    } catch (const std::exception &error) {
        return vramp_error_set(VRAMP_ERROR_CALLBACK, error.what());
    }
}

int call_progress(void *job, const vramp_progress *progress)
{
    try {
        static_cast<Job *>(job)->progress(*progress);
        return 0;
    } catch (const std::exception &error) {
        fail_test_later(error.what());
        return 1;
    }
}

} // namespace

Job::Job(const Pool &pool, const std::vector<size_t> &shape) : pool_(pool.get)
{
    options.struct_size = sizeof options;
    options.dimensions = shape.size();
    std::copy(shape.begin(), shape.end(), options.shape);
    options.flags = VRAMP_JOB_POISON;
}

Job::~Job()
{
    const char *text = nullptr;
    if (std::uncaught_exceptions() && vramp_job_format(job_, VRAMP_FORMAT_TEXT, &text) == VRAMP_OK)
        fputs(text, stderr);
    if (vramp_job_destroy(job_) != VRAMP_OK)
        fail_test_later(std::string("vramp_job_destroy: ") + vramp_error_message());
}

void Job::add(vramp_role role, void *data, size_t element_bytes, size_t channels, uint64_t flags)
{
    vramp_array array{};
    array.struct_size = sizeof array;
    array.role = role;
    array.data = data;
    array.element_bytes = element_bytes;
    array.channels = channels;
    array.flags = flags;
    arrays.push_back(array);
}

void Job::share_with(const Pool &pool)
{
    more_pools_.push_back(pool.get);
}

vramp_status Job::create_and(vramp_status (*step)(vramp_job *))
{
    options.arrays = arrays.data();
    options.array_count = arrays.size();
    options.more_pools = more_pools_.data();
    options.more_pool_count = more_pools_.size();
    options.function = call_function;
    options.progress = progress ? call_progress : nullptr;
    options.context = this;
    const vramp_status status = job_ ? VRAMP_OK : vramp_job_create(pool_, &options, &job_);
    return status == VRAMP_OK ? step(job_) : status;
}

void Job::plan(Place place)
{
    check_status(create_and(vramp_job_plan), VRAMP_OK, "planning the job", place);
}

void Job::run(Place place)
{
    check_status(create_and(vramp_job_run), VRAMP_OK, "running the job", place);
}

void Job::check_fails(vramp_status expected, const char *words, Place place)
{
    check_status(create_and(vramp_job_run), expected, "running the job", place);
    if (!strstr(vramp_error_message(), words))
        fail_test(std::string("no \"") + words + "\" in: " + vramp_error_message(), place);
}

vramp_job_report Job::report() const
{
    vramp_job_report report = {};
    report.struct_size = sizeof report;
    CHECK_VRAMP(vramp_job_query(job_, &report));
    return report;
}

vramp_job_device_report Job::device_report(size_t device) const
{
    vramp_job_device_report report = {};
    report.struct_size = sizeof report;
    CHECK_VRAMP(vramp_job_query_device(job_, device, &report));
    return report;
}

Words::Words(size_t count, int file) : bytes(count * sizeof(uint32_t))
{
    void *memory =
        file < 0 ? mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
                 : mmap(nullptr, bytes, PROT_READ, MAP_SHARED, file, 0);
    CHECK(memory != MAP_FAILED);
    get = static_cast<uint32_t *>(memory);
}

Words::~Words()
{
    munmap(get, bytes);
}
