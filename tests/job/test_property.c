/* Random jobs, split in random ways, give the answer of a plain loop. trial.c does the checking. */
#include "job/trial.h"

static atomic_int refusals_left;
static uint64_t salt;

static vramp_status refuse_now_and_then(const vramp_segment *s)
{
    uint64_t dice = salt + s->first_position * 1000003 + s->core_items * 101 + s->round;
    bool may_be_least = s->core_items < 2 || (s->probe && t.options.probe_items);
    if (may_be_least || random_below(&dice, 4) || refusals_left-- <= 0)
        return VRAMP_OK;
    return dice % 2 ? VRAMP_ERROR_OVER_LIMIT : VRAMP_ERROR_DEVICE_MEMORY;
}

static void draw_steps(void)
{
    vramp_job_options *o = &t.options;
    o->neighbour_count = 1 + below(MAX_STEPS);
    ptrdiff_t *steps = scratch(o->neighbour_count * o->dimensions * sizeof *steps);
    for (size_t i = 0; i < o->neighbour_count * o->dimensions; i++) {
        size_t halo = o->halo[i % o->dimensions];
        steps[i] = (ptrdiff_t)(below(2 * halo + 1) - halo);
    }
    o->neighbour_steps = steps;
}

/* Returns the most that it takes on a device for each item. */
static size_t draw_array(vramp_role role)
{
    static const size_t sizes[] = {1, 2, 3, 4, 4, 8, 12, 16};
    vramp_array a = {.role = role, .bytes = 1 + below(300)};
    if (role != VRAMP_WHOLE) {
        a.bytes = 0;
        a.element_bytes = role >= VRAMP_SUM ? (size_t)4 << below(2) : sizes[below(VR_COUNT(sizes))];
        a.channels = below(4);
        a.flags |= one_in(2) ? VRAMP_ARRAY_CHANNELS_FIRST : 0;
        if (role < VRAMP_SUM && !a.flags && one_in(3)) {
            a.planes = 2;
            a.channels = 2 * (1 + below(2));
        }
        a.flags |= role >= VRAMP_SUM && !a.flags && one_in(2) ? VRAMP_ARRAY_ONE_TOTAL : 0;
        a.flags |= role < VRAMP_SUM && one_in(3) ? VRAMP_ARRAY_PACKED : 0;
        a.flags |= role != VRAMP_INPUT && one_in(3) ? VRAMP_ARRAY_OVERWRITTEN : 0;
    }
    add_array(a);
    if (one_in(3))
        pin_array(t.options.array_count - 1, true);
    return a.element_bytes * vr_max(a.channels, 1) * (role == VRAMP_STATE ? 2 : 1);
}

/* Every limit leaves room for the least segment, so the job must succeed. */
static void draw_limits(size_t item_bytes)
{
    vramp_job_options *o = &t.options;
    size_t positions = volume(o, o->shape), least = 1;
    for (size_t a = 0; a < o->dimensions; a++) {
        least *= least_extent(o, a);
        o->max_extent[a] = one_in(8) ? least_extent(o, a) + 1 + below(8) : 0;
    }
    size_t items = least + positions / 64 + below(positions) / up_to(16);
    if (one_in(2))
        o->max_items = items;
    if (one_in(2)) {
        t.cost = *COST(below(1000), (double)below(one_in(3) ? 20000 : 40));
        o->call_bytes = one_in(2) ? MIB : 0;
        o->cost = &t.cost;
        item_bytes += (size_t)t.cost.item_bytes;
    }
    o->probe_items = one_in(3) ? up_to(2 * positions) : 0;
    if (!o->max_items || one_in(2))
        o->limit_bytes = (items * item_bytes + (o->array_count + 3) * KIB) * (1 + below(4));
    if (!o->mask && !o->uncut_axes && !is_aligned(o) && one_in(4))
        o->segments = 1 + below(vr_min(positions, 12));
    o->threads = below(5);
    o->staging_bytes = one_in(3) ? 0 : 256 + up_to(16 * KIB);
}

static void draw_job(void)
{
    vramp_job_options *o = &t.options;
    BEGIN(.rounds = one_in(2) ? below(2) : 2 + below(3));
    draw_domain(o, 1000);
    bool packed = o->flags & VRAMP_JOB_PACKED;
    o->flags |= one_in(2) ? VRAMP_JOB_POISON : 0;
    o->flags |= packed && one_in(4) ? VRAMP_JOB_NO_POSITIONS : 0;
    if (packed && has_halo(o) && one_in(2))
        draw_steps();
    size_t item_bytes = packed ? 8 + 4 * MAX_STEPS : 1;
    item_bytes += draw_array(one_in(2) ? VRAMP_INPUT : VRAMP_STATE);
    item_bytes += draw_array(one_in(2) ? VRAMP_OUTPUT : VRAMP_STATE);
    for (size_t more = below(5); more; more--)
        item_bytes += draw_array((vramp_role)(VRAMP_INPUT + below(VRAMP_MAX)));
    draw_limits(item_bytes);
    for (size_t more = one_in(3) ? 1 + below(MAX_HOSTS) : 0; more; more--)
        add_host_device((8 + 8 * below(8)) * MIB);
    t.copies = one_in(4);
    salt = random_word();
    refusals_left = 4;
    if (!o->uncut_axes && !is_aligned(o) && one_in(2))
        t.before = refuse_now_and_then;
}

static void run_at_random(void)
{
    draw_job();
    for (int runs = one_in(5) ? 2 : 1; runs; runs--) {
        OK(run_trial());
        REQUIRE(REPORT.segments >= t.options.segments);
        for (size_t d = 0; t.options.limit_bytes && d <= t.options.more_pool_count; d++)
            assert_in_range(DEVICE_REPORT(d).peak_bytes, 0, t.options.limit_bytes);
    }
}

static void random_jobs_give_the_unsplit_answer(void **state)
{
    (void)state;
    for_each_seed(SANITIZED ? 100 : 300, run_at_random);
}

int main(void)
{
    const struct CMUnitTest tests[] = {TRIAL(random_jobs_give_the_unsplit_answer)};
    fixture_require_device();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
