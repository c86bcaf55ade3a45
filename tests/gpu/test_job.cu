/* Jobs against the real driver: its memory, its limits, pinning and contexts. The J1 tests fill the
 * card and the J4 tests watch what it has free, so they want it to themselves.
 */
#include "support/contexts.cuh"
#include "support/job.cuh"

#include <algorithm>
#include <cstdio>
#include <deque>
#include <memory>
#include <optional>
#include <thread>

namespace
{

constexpr size_t items = 4 * MiB;
constexpr size_t word_bytes = sizeof(uint32_t);
/* For each item, so that a job wants 8 GiB, and a probe far more than the driver's granularity. */
constexpr size_t scratch_bytes = 2 * KiB;

__host__ __device__ uint32_t transformed(uint32_t word)
{
    return word * 0x01000193U + 1;
}

/* Each word passes through all of its scratch memory, if there is any. */
struct Transform {
    explicit Transform(const vramp_segment &segment, void *memory = nullptr)
        : in(static_cast<const uint32_t *>(segment.arrays[0])),
          out(static_cast<uint32_t *>(segment.next[0] ? segment.next[0] : segment.arrays[1])),
          scratch(static_cast<uint32_t *>(memory)), stride(segment.items)
    {
    }

    __device__ void operator()(size_t i) const
    {
        uint32_t word = in[i];
        for (size_t k = 0; scratch && k < scratch_bytes / word_bytes; k++) {
            scratch[k * stride + i] = word;
            word = scratch[k * stride + i];
        }
        out[i] = transformed(word);
    }

    const uint32_t *in;
    uint32_t *out;
    volatile uint32_t *scratch;
    size_t stride;
};

vramp_status transform(const vramp_segment &segment, void *scratch = nullptr)
{
    return launch(segment, Transform(segment, scratch), segment.items);
}

void fill(uint32_t *words, size_t count)
{
    for (size_t i = 0; i < count; i++)
        words[i] = pattern_word(1, i);
}

void check_transformed(const uint32_t *words, size_t count, Place place = here())
{
    const auto expected = [](size_t i) { return transformed(pattern_word(1, i)); };
    check_words(words, count, expected, place);
}

/* From one array of words to another, in any shape that holds `items`. */
struct TransformJob : Job {
    explicit TransformJob(const Pool &pool, const std::vector<size_t> &shape = {items})
        : Job(pool, shape)
    {
        fill(in.get, items);
        add(VRAMP_INPUT, in.get, word_bytes);
        add(VRAMP_OUTPUT, out.get, word_bytes);
        function = [](const vramp_segment &segment) { return transform(segment); };
    }

    void run_and_check(Place place = here())
    {
        auto *words = static_cast<uint32_t *>(arrays[1].data);
        std::fill_n(words, items, 0);
        run(place);
        check_transformed(words, items, place);
    }

    const Words in{items}, out{items};
};

/* ---- Memory that the pool does not see ---- */

void j1(bool while_running)
{
    constexpr size_t room = 128 * MiB;
    /* A limit that was right when it was set leaves the refusals to the driver. */
    const Device device(device_free_bytes());
    const Pool pool(device);
    std::optional<Buffer> ballast;
    const auto fill_the_card = [&] {
        CHECK_VRAMP(vramp_pool_trim(pool.get, 0)); /* or the job would live on what it has */
        ballast.emplace(device_free_bytes() - room);
    };

    size_t computed_items = 0;
    TransformJob job(pool);
    job.options.limit_bytes = 4 * room;
    job.function = [&](const vramp_segment &segment) {
        void *scratch = nullptr;
        const vramp_status status = vramp_pool_alloc_async(
            segment.pool, segment.items * scratch_bytes, segment.stream, &scratch);
        if (status != VRAMP_OK)
            return status;
        transform(segment, scratch);
        computed_items += segment.probe ? 0 : segment.core_items;
        return vramp_pool_free_async(segment.pool, scratch, segment.stream);
    };
    job.progress = [&](const vramp_progress &progress) {
        if (!ballast && progress.done_items > 0)
            fill_the_card();
    };

    job.plan();
    const size_t planned_segments = job.report().planned_segments;
    if (!while_running)
        fill_the_card();
    job.run_and_check();
    CHECK_EQUAL(computed_items, items);
    CHECK_AT_MOST(planned_segments + 1, job.report().segments);
}

void j4(bool async)
{
    constexpr size_t limit = 512 * MiB;
    const Device device;
    const Pool pool(device);
    size_t most_taken = 0;
    TransformJob job(pool);
    job.options.limit_bytes = limit;
    job.function = [&](const vramp_segment &segment) {
        const size_t bytes = segment.items * scratch_bytes;
        cudaStream_t stream = stream_of(segment);
        void *scratch = nullptr;
        most_taken = std::max(most_taken, bytes);
        CHECK_CUDA(async ? cudaMallocAsync(&scratch, bytes, stream) : cudaMalloc(&scratch, bytes));
        transform(segment, scratch);
        CHECK_CUDA(async ? cudaFreeAsync(scratch, stream) : cudaFree(scratch));
        return VRAMP_OK;
    };
    job.run_and_check();

    const vramp_job_device_report report = job.device_report();
    CHECK_AT_MOST(most_taken + report.peak_bytes, limit);
    CHECK_AT_MOST(limit / 8, most_taken); /* caution has its bounds too */
    /* Loosely, since the driver rounds sizes up, and may serve a part from what it has kept. */
    CHECK_AT_MOST(most_taken / 2, report.outside_bytes);
    CHECK_AT_MOST(most_taken / 2, report.predicted_outside_bytes);
    CHECK_AT_MOST(report.predicted_peak_bytes + report.predicted_outside_bytes, limit);
}

/* ---- The driver's limits ---- */

void j11_rows_of_a_grid()
{
    constexpr size_t rows = 256 * KiB;
    const Device device;
    const Pool pool(device);
    TransformJob unaware(pool, {rows, items / rows}), aware(pool, {rows, items / rows});
    unaware.function = aware.function = [](const vramp_segment &segment) {
        return launch(segment, Transform(segment), segment.items, segment.extent[0]);
    };
    unaware.check_fails(VRAMP_ERROR_CALLBACK, "launching a kernel");

    aware.options.max_extent[0] = 65535;
    aware.run_and_check();
    CHECK_EQUAL(aware.report().segments, 5);
}

using Pinned = std::unique_ptr<uint32_t, cudaError_t (*)(void *)>;

Pinned malloc_host(size_t count)
{
    uint32_t *words = nullptr;
    CHECK_CUDA(cudaMallocHost(&words, count * word_bytes));
    return {words, cudaFreeHost};
}

/* A 2D copy takes no pitch of 2 GiB. Split, only the host's is that large; unsplit, both are. */
void j6_pinned_planes_over_2_gib_apart()
{
    constexpr size_t plane = 2 * GiB / word_bytes + 1001;
    const Device device;
    const Pool pool(device);
    const Pinned words = malloc_host(2 * plane);
    for (const size_t limit : {GiB, size_t{0}}) {
        fill(words.get(), 2 * plane);
        Job job(pool, {plane});
        job.options.limit_bytes = limit;
        job.add(VRAMP_STATE, words.get(), word_bytes, 2, VRAMP_ARRAY_CHANNELS_FIRST);
        job.function = [](const vramp_segment &segment) {
            return launch(segment, Transform(segment), 2 * segment.items);
        };
        job.run();
        check_transformed(words.get(), 2 * plane);
        CHECK_EQUAL(job.report().direct_bytes, 4 * plane * word_bytes);
    }
}

/* ---- Kinds of host memory ---- */

constexpr size_t both_ways_bytes = 2 * items * word_bytes;

void j12_pinned_released_and_pinned_again()
{
    const Device device;
    const Pool pool(device);
    TransformJob job(pool);
    job.options.segments = 3;
    for (const bool pinned : {true, false, true}) {
        std::optional<Registration> in, out;
        if (pinned) {
            in.emplace(job.in.get, job.in.bytes);
            out.emplace(job.out.get, job.out.bytes);
        }
        job.run_and_check();
        CHECK_EQUAL(job.report().direct_bytes, pinned ? both_ways_bytes : 0);
    }
}

void j12_arrays_arrive_pinned()
{
    const Device device;
    const Pool pool(device);
    const Pinned words = malloc_host(2 * items + 1);
    TransformJob job(pool);
    job.options.segments = 3;
    /* Neither starts where the allocation does. */
    job.arrays[0].data = words.get() + 1;
    job.arrays[1].data = words.get() + 1 + items;
    fill(words.get() + 1, items);
    job.run_and_check();
    CHECK_EQUAL(job.report().direct_bytes, both_ways_bytes);
}

/* The driver refuses a copy that runs off the end of a registration, even into another. Each array
 * is cut into equal parts, of which those marked R are registered. Segments straddle the borders.
 */
void j12_parts(const std::string &parts)
{
    const Device device;
    const Pool pool(device);
    TransformJob job(pool);
    const size_t part = items / parts.size();
    std::deque<Registration> registrations;
    for (size_t i = 0; i < parts.size(); i++)
        for (uint32_t *words : {job.in.get, job.out.get})
            if (parts[i] == 'R')
                registrations.emplace_back(words + i * part, part * word_bytes);
    job.options.segments = 3;
    job.run_and_check();
    CHECK_AT_MOST(job.report().direct_bytes, registrations.size() * part * word_bytes);
}

void input_is_a_mapped_file()
{
    const Device device;
    const Pool pool(device);
    TransformJob job(pool);
    const std::unique_ptr<FILE, int (*)(FILE *)> file(tmpfile(), fclose);
    CHECK(file != nullptr);
    CHECK_EQUAL(fwrite(job.in.get, word_bytes, items, file.get()), items);
    CHECK(fflush(file.get()) == 0);
    const Words mapped(items, fileno(file.get()));
    job.arrays[0].data = mapped.get;
    job.options.segments = 3;
    job.run_and_check();
    CHECK_EQUAL(job.report().direct_bytes, 0);
}

void device_memory_is_refused_as_an_array()
{
    const Device device;
    const Pool pool(device);
    const Buffer buffer(items * word_bytes);
    for (const Block block : {buffer.block, pool.alloc(items * word_bytes)}) {
        for (const size_t array : {0, 1}) {
            TransformJob job(pool);
            job.arrays[array].data = block.address;
            job.arrays[array].name = "misplaced";
            job.check_fails(VRAMP_ERROR_ARGUMENT, "misplaced");
        }
    }
}

/* ---- Threads and contexts ---- */

/* The stranger checks that its own context is current again afterwards. */
void callback_has_the_context(bool caller_has_another)
{
    const Driver driver;
    CUcontext primary = driver.current();
    const Device device;
    const Pool pool(device);
    Stranger(caller_has_another).run([&] {
        TransformJob job(pool);
        job.options.segments = 3;
        job.function = [&](const vramp_segment &segment) {
            CHECK(driver.current() == primary);
            return transform(segment);
        };
        job.run_and_check();
    });
}

void two_handles_run_callbacks_at_once()
{
    constexpr size_t segments = 16;
    const Driver driver;
    CUcontext primary = driver.current();
    const std::thread::id caller = std::this_thread::get_id();
    const Device first_device, second_device;
    const Pool first(first_device), second(second_device);
    volatile uint32_t *const arrived[] = {new_shared_word(), new_shared_word()};

    TransformJob job(first);
    job.share_with(second);
    job.options.segments = segments;
    job.function = [&](const vramp_segment &segment) {
        const size_t index = segment.device_index;
        CHECK(driver.current() == primary);
        CHECK(segment.pool == (index == 0 ? first.get : second.get));
        if (!segment.probe) {
            CHECK_EQUAL(std::this_thread::get_id() == caller, index == 0);
            *arrived[index] = 1;
            await_word(arrived[1 - index], 1);
        }
        return transform(segment);
    };
    job.run_and_check();
    CHECK_AT_MOST(1, job.device_report(1).segments);
    CHECK_EQUAL(job.device_report(0).segments + job.device_report(1).segments, segments);
}

} // namespace

int main(int argc, char **argv)
{
    return run_tests_on_gpu(
        "job",
        {
            {"callback_has_the_context_caller_has_none", [] { callback_has_the_context(false); }},
            {"callback_has_the_context_caller_has_another", [] { callback_has_the_context(true); }},
            TEST(two_handles_run_callbacks_at_once),
            TEST(input_is_a_mapped_file),
            {"j1_card_is_filled_after_planning", [] { j1(false); }},
            {"j1_card_is_filled_while_running", [] { j1(true); }},
            {"j4_callback_uses_cuda_malloc", [] { j4(false); }},
            {"j4_callback_uses_cuda_malloc_async", [] { j4(true); }},
            TEST(j6_pinned_planes_over_2_gib_apart),
            TEST(j11_rows_of_a_grid),
            TEST(j12_pinned_released_and_pinned_again),
            TEST(j12_arrays_arrive_pinned),
            {"j12_registered_in_two_halves", [] { j12_parts("RR"); }},
            {"j12_first_half_is_registered", [] { j12_parts("R-"); }},
            {"j12_second_half_is_registered", [] { j12_parts("-R"); }},
            {"j12_only_the_ends_are_registered", [] { j12_parts("R--R"); }},
            /* Last, since its failure may be a crash. */
            TEST(device_memory_is_refused_as_an_array),
        },
        argc, argv);
}
