/* Arrays with strides: random views of a buffer, against a loop over their elements. */
#include "job/trial.h"

#define MOST_RANK (VRAMP_AXES + 2)

typedef struct view {
    size_t shape[MOST_RANK];
    ptrdiff_t strides[MOST_RANK];
    uint8_t *buffer, *before;
    size_t buffer_bytes;
} view;

static vramp_job_options o;
static vramp_array arrays[3];
static view views[3];
static size_t calls_left;

/* The output becomes the state, and the state the input. */
static vramp_status shift(void *context, const vramp_segment *s)
{
    (void)context;
    size_t bytes = s->items * arrays->channels * arrays->element_bytes;
    if (!calls_left--)
        return VRAMP_ERROR_CALLBACK;
    VR_TRY(vramp_stream_copy(s->stream, s->arrays[2], s->arrays[1], bytes));
    return vramp_stream_copy(s->stream, s->next[1], s->arrays[0], bytes);
}

/* Its axes lie in any order, some reversed or with gaps, and an input's may be broadcast. */
static void draw_view(size_t k, vramp_role role, size_t element_bytes, size_t planes, size_t inner)
{
    view *v = &views[k];
    size_t rank = o.dimensions + 2, order[MOST_RANK] = {0}, bytes = element_bytes, start = 0;
    bool shuffled = one_in(2);
    for (size_t a = 0; a < rank; a++) {
        size_t other = shuffled ? below(a + 1) : a;
        v->shape[a] = a == 0 ? planes : a == rank - 1 ? inner : o.shape[a - 1];
        order[a] = order[other];
        order[other] = a;
    }
    for (size_t i = rank; i--;) {
        size_t a = order[i], step = role == VRAMP_INPUT && one_in(12) ? 0 : bytes << one_in(5);
        bool reversed = one_in(5);
        v->strides[a] = reversed ? -(ptrdiff_t)step : (ptrdiff_t)step;
        start += reversed ? step * (v->shape[a] - 1) : 0;
        bytes = vr_max(step * v->shape[a], bytes) + one_in(8);
    }
    v->buffer = scratch(v->buffer_bytes = bytes);
    for (size_t i = 0; i < bytes; i++)
        v->buffer[i] = (uint8_t)random_word();
    v->before = memcpy(scratch(bytes), v->buffer, bytes);
    arrays[k] = (vramp_array){
        sizeof *arrays,   role,         v->buffer + start, element_bytes,        planes * inner,
        .planes = planes, .rank = rank, .shape = v->shape, .strides = v->strides};
}

static size_t offset_of(size_t k, size_t element)
{
    const view *v = &views[k];
    ptrdiff_t at = (uint8_t *)arrays[k].data - v->buffer;
    for (size_t a = arrays[k].rank; a--; element /= v->shape[a])
        at += (ptrdiff_t)(element % v->shape[a]) * v->strides[a];
    return (size_t)at;
}

static vramp_status run(void)
{
    vramp_job *job;
    VR_TRY(vramp_job_create(f.pool, &o, &job));
    vramp_status status = vramp_job_run(job);
    OK(vramp_job_destroy(job));
    return status;
}

static void describe(void)
{
    static const size_t sizes[] = {1, 2, 3, 4, 8, 16};
    free_scratch();
    o = (vramp_job_options){sizeof o, .arrays = arrays, .array_count = 3, .function = shift};
    draw_domain(&o, 600);
    size_t element_bytes = sizes[below(VR_COUNT(sizes))], planes = 1 + below(3),
           inner = 1 + below(3);
    draw_view(0, VRAMP_INPUT, element_bytes, planes, inner);
    draw_view(1, VRAMP_STATE, element_bytes, planes, inner);
    draw_view(2, VRAMP_OUTPUT, element_bytes, planes, inner);
    calls_left = SIZE_MAX;
}

/* Changes `before` to what it must be, for the items alone, and compares all the bytes. */
static void require_copy_of(size_t k, size_t source)
{
    size_t positions = volume(&o, o.shape), inner = arrays->channels / arrays->planes;
    for (size_t e = 0; e < positions * arrays->channels; e++)
        if (inside(&o, e / inner % positions))
            memcpy(views[k].before + offset_of(k, e), views[source].before + offset_of(source, e),
                   arrays->element_bytes);
    assert_memory_equal(views[k].buffer, views[k].before, views[k].buffer_bytes);
}

static void shift_at_random(void)
{
    describe();
    o.rounds = 1 + below(3);
    o.segments = up_to(12);
    o.staging_bytes = one_in(2) ? 0 : 256 + up_to(4 * KIB);
    OK(run());
    require_copy_of(2, o.rounds == 1 ? 1 : 0);
    require_copy_of(1, 0);
    assert_memory_equal(views->buffer, views->before, views->buffer_bytes);
}

static void random_views_are_read_and_written_in_place(void **state)
{
    (void)state;
    for_each_seed(150, shift_at_random);
}

static void j7_a_failure_spoils_the_elements_and_not_the_gaps(void **state)
{
    (void)state;
    uint8_t in[8] = {0}, both[8] = {0}, out[16] = {0};
    arrays[0] = (vramp_array){sizeof *arrays, VRAMP_INPUT, in, 1, .channels = 1};
    arrays[1] = (vramp_array){sizeof *arrays, VRAMP_STATE, both, 1, .channels = 1};
    arrays[2] = (vramp_array){sizeof *arrays,
                              VRAMP_OUTPUT,
                              &out[14],
                              1,
                              .rank = 1,
                              .shape = (size_t[]){8},
                              .strides = (ptrdiff_t[]){-2}};
    o = (vramp_job_options){
        sizeof o, 1, {8}, .arrays = arrays, .array_count = 3, .function = shift, .segments = 4};
    calls_left = 1;
    EXPECT(VRAMP_ERROR_CALLBACK, run());
    assert_memory_equal(out, ((uint8_t[16]){[12] = 0xFF, [14] = 0xFF}), sizeof out);
}

static void require_refusal(vramp_array array, const char *words)
{
    uint8_t data[16];
    array.struct_size = sizeof array;
    array.data = data;
    array.element_bytes = 1;
    o = (vramp_job_options){sizeof o,         1, {8}, .arrays = &array, .array_count = 1,
                            .function = shift};
    EXPECT(VRAMP_ERROR_ARGUMENT, run());
    SAYS("arrays[0]");
    SAYS(words);
}

#define REFUSED(words, ...) require_refusal((vramp_array){.role = __VA_ARGS__}, words)

static void wrong_descriptions_are_refused(void **state)
{
    (void)state;
    const size_t eight = 8, nine = 9;
    const ptrdiff_t none = 0, one = 1, huge = PTRDIFF_MIN;
    REFUSED("strides is NULL", VRAMP_INPUT, .rank = 1, .shape = &eight);
    REFUSED("rank is 0", VRAMP_INPUT, .shape = &eight, .strides = &one);
    REFUSED("holds 9 bytes", VRAMP_INPUT, .rank = 1, .shape = &nine, .strides = &one);
    REFUSED("strides[0] is 0", VRAMP_OUTPUT, .rank = 1, .shape = &eight, .strides = &none);
    REFUSED("overflow", VRAMP_INPUT, .rank = 1, .shape = &eight, .strides = &huge);
    REFUSED("does not divide", VRAMP_INPUT, .channels = 2, .planes = 3);
    REFUSED("come first", VRAMP_INPUT, .channels = 2, .planes = 2,
            .flags = VRAMP_ARRAY_CHANNELS_FIRST);
    REFUSED("only inputs", VRAMP_WHOLE, .bytes = 8, .rank = 1, .shape = &eight, .strides = &one);
    REFUSED("ONE_TOTAL", VRAMP_INPUT, .flags = VRAMP_ARRAY_ONE_TOTAL);
    REFUSED("only inputs", VRAMP_SUM, .channels = 2, .planes = 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {TRIAL(random_views_are_read_and_written_in_place),
                                       TRIAL(j7_a_failure_spoils_the_elements_and_not_the_gaps),
                                       TRIAL(wrong_descriptions_are_refused)};
    fixture_require_device();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
