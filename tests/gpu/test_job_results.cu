/* However a job is laid out and split, a GPU gives the CPU's answer bit for bit: stencils over
 * rounds with poisoned buffers (J9), and sums, minima and maxima (J10).
 */
#include "support/job.cuh"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <limits>
#include <optional>

namespace
{

uint64_t noise(uint64_t x)
{
    x = (x + 1) * 0x9E3779B97F4A7C15U;
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9U;
    x = (x ^ (x >> 27)) * 0x94D049BB133111EBU;
    return x ^ (x >> 31);
}

enum class Form {
    full, /* dense, with no mask */
    masked,
    packed
};

struct Layout {
    __host__ __device__ size_t at(size_t item, size_t items, size_t channel, size_t channels) const
    {
        return channels_first ? channel * items + item : item * channels + channel;
    }

    uint64_t array_flags() const
    {
        return channels_first ? VRAMP_ARRAY_CHANNELS_FIRST : 0;
    }

    void apply(Job &job, const std::vector<uint8_t> &mask) const
    {
        job.options.mask = form == Form::full ? nullptr : mask.data();
        job.options.flags |= form == Form::packed ? VRAMP_JOB_PACKED : 0;
    }

    const char *name;
    Form form;
    bool channels_first;
};

constexpr Layout layouts[] = {
    {"full_channels_last", Form::full, false},     {"full_channels_first", Form::full, true},
    {"masked_channels_last", Form::masked, false}, {"masked_channels_first", Form::masked, true},
    {"packed_channels_last", Form::packed, false}, {"packed_channels_first", Form::packed, true},
};

/* ---- Stencils ----
 * In each round an item folds its six neighbours into its state, in order. One item in eight is
 * left alone, and so shows whether the new state starts as a copy, and the other arrays as zeros.
 */

constexpr size_t depth = 101, height = 149, width = 211;
constexpr size_t volume = depth * height * width;
constexpr size_t channels = 3, rounds = 3;
constexpr uint32_t untouched = 0xABABABAB;

__host__ __device__ bool is_left_alone(uint16_t weight)
{
    return weight % 8 == 1;
}

__host__ __device__ uint32_t fold(uint32_t word, uint32_t neighbour)
{
    return word * 31 + (neighbour ^ (neighbour >> 15));
}

struct Stencil {
    __device__ ptrdiff_t neighbour(size_t i, size_t n) const
    {
        if (layout.form == Form::packed)
            return segment.neighbours[n * segment.items + i];
        size_t stride = 1;
        for (size_t axis = 2; axis > n / 2; axis--)
            stride *= segment.extent[axis];
        const size_t extent = segment.extent[n / 2];
        if (i / stride % extent == (n % 2 ? extent - 1 : 0))
            return -1;
        const size_t j = n % 2 ? i + stride : i - stride;
        return segment.kinds[j] == VRAMP_KIND_OUTSIDE ? -1 : static_cast<ptrdiff_t>(j);
    }

    /* It writes in the halo and outside the mask too, where the job must drop the results. */
    __device__ void operator()(size_t i) const
    {
        if (is_left_alone(weights[i]))
            return;
        for (size_t channel = 0; channel < channels; channel++) {
            const size_t own = layout.at(i, segment.items, channel, channels);
            uint32_t word = state[own] + weights[i];
            for (size_t n = 0; n < 6; n++)
                if (const ptrdiff_t j = neighbour(i, n); j >= 0)
                    word = fold(word, state[layout.at(j, segment.items, channel, channels)]);
            next[own] = word;
            output[own] = ~word;
            if (channel == 0)
                sum[i] = word >> 8;
        }
    }

    vramp_segment segment;
    Layout layout;
    const uint32_t *state;
    const uint16_t *weights;
    uint32_t *next, *output;
    double *sum;
};

/* The problem and its answer, with channels last. */
struct Reference {
    explicit Reference(bool masked) : mask(volume, 1), state(volume * channels)
    {
        for (size_t p = 0; p < volume; p++) {
            const bool in_empty_slice = p / (height * width) / 3 == 10;
            mask[p] = !masked || (!in_empty_slice && noise(p) % 5 != 0);
            if (mask[p])
                weights.push_back(noise(p) >> 48);
        }
        for (size_t i = 0; i < state.size(); i++)
            state[i] = pattern_word(1, i);
        output.assign(state.size(), untouched);
        for (size_t round = 0; round < rounds; round++)
            step();
    }

    void step()
    {
        const std::vector<uint32_t> last = state;
        const uint16_t *next_weight = weights.data();
        sum = 0;
        for (size_t p = 0; p < volume; p++) {
            if (!mask[p])
                continue;
            const uint16_t weight = *next_weight++;
            std::fill_n(&output[p * channels], channels, 0);
            if (is_left_alone(weight))
                continue;
            const size_t z = p / (height * width), y = p / width % height, x = p % width;
            const std::pair<bool, size_t> around[] = {{z > 0, p - height * width},
                                                      {z + 1 < depth, p + height * width},
                                                      {y > 0, p - width},
                                                      {y + 1 < height, p + width},
                                                      {x > 0, p - 1},
                                                      {x + 1 < width, p + 1}};
            for (size_t channel = 0; channel < channels; channel++) {
                uint32_t word = last[p * channels + channel] + weight;
                for (const auto &[exists, q] : around)
                    if (exists && mask[q])
                        word = fold(word, last[q * channels + channel]);
                state[p * channels + channel] = word;
                output[p * channels + channel] = ~word;
            }
            sum += state[p * channels] >> 8;
        }
    }

    std::vector<uint8_t> mask;
    std::vector<uint16_t> weights; /* packed */
    std::vector<uint32_t> state, output;
    uint64_t sum = 0;
};

Reference &reference_for(Form form)
{
    static Reference full(false), masked(true);
    return form == Form::full ? full : masked;
}

struct StencilJob : Job {
    StencilJob(const Pool &pool, const Layout &chosen)
        : Job(pool, {depth, height, width}), layout(chosen), reference(reference_for(chosen.form))
    {
        for (size_t p = 0; p < volume; p++)
            for (size_t c = 0; c < channels; c++)
                state.get[layout.at(p, volume, c, channels)] = pattern_word(1, p * channels + c);
        std::fill_n(output.get, volume * channels, untouched);

        layout.apply(*this, reference.mask);
        std::fill_n(options.halo, 3, 1);
        options.rounds = rounds;
        add(VRAMP_STATE, state.get, sizeof(uint32_t), channels, layout.array_flags());
        add(VRAMP_INPUT, reference.weights.data(), sizeof(uint16_t), 1,
            options.mask ? VRAMP_ARRAY_PACKED : 0);
        add(VRAMP_OUTPUT, output.get, sizeof(uint32_t), channels, layout.array_flags());
        add(VRAMP_SUM, &sum, sizeof(double));
        function = [this](const vramp_segment &segment) {
            const Stencil stencil = {segment,
                                     layout,
                                     static_cast<const uint32_t *>(segment.arrays[0]),
                                     static_cast<const uint16_t *>(segment.arrays[1]),
                                     static_cast<uint32_t *>(segment.next[0]),
                                     static_cast<uint32_t *>(segment.arrays[2]),
                                     static_cast<double *>(segment.arrays[3])};
            return launch(segment, stencil, segment.items);
        };
    }

    void run_and_check()
    {
        run();
        const auto source = [this](size_t i) {
            return layout.channels_first ? i % volume * channels + i / volume : i;
        };
        constexpr size_t count = volume * channels;
        check_words(state.get, count, [&](size_t i) { return reference.state[source(i)]; });
        check_words(output.get, count, [&](size_t i) { return reference.output[source(i)]; });
        CHECK_EQUAL(static_cast<size_t>(sum), reference.sum);
    }

    const Layout layout;
    Reference &reference;
    const Words state{volume * channels}, output{volume * channels};
    double sum = 0;
};

constexpr size_t forced_segments = 24;

void streamed(const Layout &layout, bool pinned)
{
    constexpr size_t limit = 24 * MiB;
    const Device device;
    const Pool pool(device);
    StencilJob job(pool, layout);
    std::optional<Registration> state, output;
    if (pinned) {
        state.emplace(job.state.get, job.state.bytes);
        output.emplace(job.output.get, job.output.bytes);
        job.options.uncut_axes = 0b101; /* long rows with gaps, which are worth pitched copies */
    }
    job.options.limit_bytes = limit;
    job.run_and_check();
    CHECK_AT_MOST(job.device_report().peak_bytes, limit);
    CHECK_EQUAL(job.report().direct_bytes > 0, pinned);
    CHECK_AT_MOST(2 * job.report().resident_segments + 1, job.report().segments);
}

/* Returns the peak. */
size_t resident(const Pool &pool, const Layout &layout)
{
    StencilJob job(pool, layout);
    job.options.segments = forced_segments;
    job.run_and_check();
    CHECK_EQUAL(job.report().resident_segments, forced_segments);
    return job.device_report().peak_bytes;
}

void resident_then_partly(const Layout &layout)
{
    const Device device;
    const Pool pool(device);
    const size_t limit = resident(pool, layout) / 4 * 3;
    StencilJob job(pool, layout);
    job.options.segments = forced_segments;
    job.options.limit_bytes = limit;
    job.run_and_check();
    CHECK_AT_MOST(job.device_report().peak_bytes, limit);
    CHECK_AT_MOST(1, job.report().resident_segments);
    CHECK_AT_MOST(job.report().resident_segments + 1, job.report().segments);
}

void halos_cross_between_two_handles()
{
    const Device first_device, second_device;
    const Pool first(first_device), second(second_device);
    StencilJob job(first, layouts[2]);
    job.share_with(second);
    job.options.segments = forced_segments;
    job.run_and_check();
    CHECK_AT_MOST(1, job.device_report(0).segments);
    CHECK_AT_MOST(1, job.device_report(1).segments);
}

/* ---- Sums, minima and maxima ---- */

/* A channel's number, modulo the count of these, says what it holds. */
enum Values : size_t {
    wide_exponents,
    cancelling, /* but for the least denormal, in the middle */
    denormals,
    negatives, /* of one size, so that all meet in one place, and carry */
    signed_zeros,
    overflowing,
    one_infinity,
    both_infinities,
    one_nan,
    kinds_of_values
};

template <typename Real> Real value(size_t channel, size_t i, size_t items)
{
    using Limits = std::numeric_limits<Real>;
    const size_t kind = channel % kinds_of_values, middle = items / 2;
    const uint64_t bits =
        noise(channel * items + (kind == cancelling ? std::min(i, items - 1 - i) : i));
    const Real sign = bits & 1 ? -1 : 1;
    const Real fraction = std::ldexp(Real(bits >> (64 - Limits::digits)), -Limits::digits);
    /* The largest leaves room for the sum to stay finite. */
    const int span = Limits::max_exponent - 24 - Limits::min_exponent;
    const Real wide = sign * std::ldexp(fraction, Limits::min_exponent + int(noise(bits) % span));
    switch (kind) {
    case cancelling:
        return i == middle ? Limits::denorm_min() : i < middle ? wide : -wide;
    case denormals:
        return sign * fraction * Limits::min();
    case negatives:
        return -1 - fraction;
    case signed_zeros:
        return sign * 0;
    case overflowing:
        return fraction * Limits::max();
    case one_infinity:
        return i == middle ? -Limits::infinity() : wide;
    case both_infinities:
        return i == 0 ? Limits::infinity() : i == items - 1 ? -Limits::infinity() : wide;
    case one_nan:
        return i == items - 1 ? Limits::quiet_NaN() : wide;
    default:
        return wide;
    }
}

constexpr vramp_role reductions[] = {VRAMP_SUM, VRAMP_MIN, VRAMP_MAX};

template <typename Real> struct Sample {
    /* The mask is symmetric, and keeps the ends and the middle. Outside it lie NaNs. */
    Sample(const Layout &chosen, size_t count)
        : layout(chosen), channels(count), items(300000 / count | 1), mask(items),
          values(items * count, std::numeric_limits<Real>::quiet_NaN())
    {
        for (size_t i = 0; i < items; i++) {
            mask[i] =
                layout.form == Form::full || i == items / 2 || std::min(i, items - 1 - i) % 7 != 3;
            for (size_t c = 0; mask[i] && c < channels; c++)
                values[layout.at(i, items, c, channels)] = value<Real>(c, i, items);
        }
    }

    /* Returns each channel's sum, then each minimum, then each maximum. */
    std::vector<double> reduce(const Pool &pool, size_t segments, size_t halo)
    {
        std::vector<double> results(3 * channels, 42);
        Job job(pool, {items});
        layout.apply(job, mask);
        job.options.segments = segments;
        job.options.halo[0] = halo;
        job.options.threads = 2; /* pinning memory for more would take most of the time */
        job.add(VRAMP_INPUT, values.data(), sizeof(Real), channels, layout.array_flags());
        for (size_t r = 0; r < 3; r++)
            job.add(reductions[r], &results[r * channels], sizeof(Real), channels,
                    layout.array_flags());
        job.function = [this](const vramp_segment &segment) {
            for (size_t r = 0; r < 3; r++)
                CHECK_VRAMP(vramp_stream_copy(segment.stream, segment.arrays[1 + r],
                                              segment.arrays[0],
                                              segment.items * channels * sizeof(Real)));
            return VRAMP_OK;
        };
        job.run();
        CHECK_EQUAL(job.report().segments, segments);
        return results;
    }

    const Layout layout;
    const size_t channels, items;
    std::vector<uint8_t> mask;
    std::vector<Real> values;
};

uint64_t bits_of(double number)
{
    uint64_t bits = 0;
    memcpy(&bits, &number, sizeof bits);
    return bits;
}

template <typename Real> void reductions_equal_the_hosts(const Layout &layout)
{
    const Device gpu, host(0, "host");
    const Pool gpu_pool(gpu), host_pool(host);
    size_t wrong = 0;
    for (const size_t count : {1, 9, 70}) {
        Sample<Real> sample(layout, count);
        const std::vector<double> expected = sample.reduce(host_pool, 1, 0);
        if (count > one_nan) {
            CHECK(expected[cancelling] == std::numeric_limits<Real>::denorm_min());
            CHECK(std::isnan(expected[both_infinities]) && std::isnan(expected[count + one_nan]));
        }
        for (const auto &[segments, halo] : {std::pair<size_t, size_t>{1, 0}, {7, 2}}) {
            const std::vector<double> results = sample.reduce(gpu_pool, segments, halo);
            for (size_t i = 0; i < results.size(); i++)
                if (bits_of(results[i]) != bits_of(expected[i]) && wrong++ < 20)
                    fprintf(stderr, "%zu segments, role %d, channel %zu of %zu: %a, not %a\n",
                            segments, reductions[i / count], i % count, count, results[i],
                            expected[i]);
        }
    }
    CHECK_EQUAL(wrong, 0);
}

} // namespace

int main(int argc, char **argv)
{
    std::vector<Test> tests;
    for (const Layout &layout : layouts) {
        const std::string name = layout.name;
        tests.push_back({"j9_streamed_" + name, [&] { streamed(layout, false); }});
        if (layout.form == Form::full)
            tests.push_back({"j9_streamed_pinned_" + name, [&] { streamed(layout, true); }});
        tests.push_back({"j9_resident_then_partly_" + name, [&] { resident_then_partly(layout); }});
        tests.push_back({"j10_floats_" + name, [&] { reductions_equal_the_hosts<float>(layout); }});
        tests.push_back(
            {"j10_doubles_" + name, [&] { reductions_equal_the_hosts<double>(layout); }});
    }
    tests.push_back(TEST(halos_cross_between_two_handles));
    return run_tests_on_gpu("job_results", tests, argc, argv);
}
