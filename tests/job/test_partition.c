/* The partition alone, against counts made position by position. */
#include "job/geometry.h"

static vramp_job_options o;

static struct {
    size_t count, core_items, halo_items, least, most, job_items, fingerprint;
    size_t *owners; /* for each position, its segment from 1; optional */
    const char *fault;
} seen;

static int tally(void *context, const vramp_segment *s)
{
    (void)context;
    seen.count++;
    seen.core_items += s->core_items;
    seen.halo_items += s->halo_items;
    seen.least = vr_min(seen.least, s->core_items);
    seen.most = vr_max(seen.most, s->core_items);
    seen.job_items = s->job_items;
    seen.fingerprint = seen.fingerprint * 31 + s->first_position + s->end_position + s->items;
    seen.fault = segment_fault(&o, s);
    for (size_t i = 0; seen.owners && !seen.fault && i < volume(&o, s->extent); i++) {
        size_t position = position_in(&o, s->origin, s->extent, i);
        bool core = is_core(&o, s, position);
        if (core && seen.owners[position])
            seen.fault = "an item is core twice";
        if (core)
            seen.owners[position] = seen.count;
    }
    return seen.fault != NULL;
}

/* The first position that no cut can part from this one. */
static size_t leader(size_t position)
{
    size_t first = 0;
    for (size_t a = o.dimensions, stride = 1; a--; stride *= o.shape[a], position /= o.shape[a])
        first += o.uncut_axes >> a & 1
                     ? 0
                     : position % o.shape[a] / cell_of(&o, a) * cell_of(&o, a) * stride;
    return first;
}

static void require_one_owner_each(void)
{
    size_t positions = volume(&o, o.shape), items = 0;
    size_t *leaders = scratch(positions * sizeof *leaders);
    for (size_t p = 0; p < positions; p++) {
        if (!inside(&o, p))
            continue;
        size_t *owner = &leaders[leader(p)];
        REQUIRE(seen.owners[p] && (!*owner || *owner == seen.owners[p]));
        *owner = seen.owners[p];
        items++;
    }
    REQUIRE(seen.core_items == items && seen.job_items == items);
}

static vramp_status split(void)
{
    size_t positions = volume(&o, o.shape);
    memset(&seen, 0, sizeof seen);
    seen.least = SIZE_MAX;
    seen.owners = positions < MIB ? scratch(positions * sizeof *seen.owners) : NULL;
    o.struct_size = sizeof o;
    vramp_status status = vramp_partition_walk(&o, tally, NULL);
    if (seen.fault)
        fail_msg("segment %zu: %s", seen.count, seen.fault);
    if (status == VRAMP_OK && seen.owners)
        require_one_owner_each();
    return status;
}

/* Whether the limits allow the least segment that holds this position. */
static bool fits_alone(size_t position)
{
    size_t origin[VRAMP_AXES] = {0}, extent[VRAMP_AXES] = {0}, items = 0;
    for (size_t a = o.dimensions; a--; position /= o.shape[a]) {
        size_t cell = cell_of(&o, a), at = position % o.shape[a] / cell * cell;
        size_t reach = o.uncut_axes >> a & 1 ? o.shape[a] : halo_of(&o, a);
        origin[a] = vr_subtract(at, reach);
        extent[a] = vr_min(at + reach + cell, o.shape[a]) - origin[a];
        if (o.max_extent[a] && extent[a] > o.max_extent[a])
            return false;
    }
    for (size_t i = 0; o.max_items && i < volume(&o, extent); i++)
        items += !(o.flags & VRAMP_JOB_PACKED) || inside(&o, position_in(&o, origin, extent, i));
    return items <= o.max_items;
}

static size_t ceiling(size_t a, size_t b)
{
    return (a + b - 1) / b;
}

static void split_at_random(void)
{
    free_scratch();
    o = (vramp_job_options){0};
    draw_domain(&o, 1500);
    size_t positions = volume(&o, o.shape), items = 0, finest = 0;
    bool extents = one_in(4), possible = true;
    o.max_items = one_in(4) ? 0 : up_to(2 * positions);
    o.segments = one_in(3) ? up_to(64) : 0;
    for (size_t a = 0; extents && a < o.dimensions; a++)
        o.max_extent[a] = one_in(2) ? 0 : least_extent(&o, a) + below(8) - one_in(8);
    bool *led = scratch(positions);
    for (size_t p = 0; p < positions; p++) {
        items += inside(&o, p);
        if (!inside(&o, p) || led[leader(p)])
            continue;
        led[leader(p)] = true;
        finest++;
        possible = possible && fits_alone(p);
    }
    vramp_status status = split();
    if (status != VRAMP_OK) {
        REQUIRE(status == VRAMP_ERROR_ARGUMENT && (!possible || o.segments > finest));
        return;
    }
    size_t wanted = vr_min(vr_max(o.segments, 1), finest), fingerprint = seen.fingerprint;
    REQUIRE(seen.count >= wanted);
    if (!extents && (!o.max_items || o.max_items >= positions))
        assert_int_equal(seen.count, wanted);
    if (!extents && o.flags & VRAMP_JOB_PACKED && !has_halo(&o) && !o.uncut_axes &&
        !is_aligned(&o) && items) {
        assert_int_equal(seen.count, vr_max(wanted, o.max_items ? ceiling(items, o.max_items) : 1));
        REQUIRE(seen.most - seen.least <= 1);
    }
    OK(split());
    REQUIRE(seen.fingerprint == fingerprint);
}

static void random_domains_split_within_their_limits(void **state)
{
    (void)state;
    for_each_seed(SANITIZED ? 300 : 2500, split_at_random);
}

/* Returns its number of items. */
static size_t begin_ball(size_t side)
{
    free_scratch();
    uint8_t *mask = scratch(side * side * side);
    size_t items = 0, r = side / 2;
    for (size_t p = 0; p < side * side * side; p++) {
        size_t x = p % side - r, y = p / side % side - r, z = p / side / side - r;
        items += mask[p] = x * x + y * y + z * z < r * r;
    }
    o = (vramp_job_options){
        .dimensions = 3, .shape = {side, side, side}, .mask = mask, .flags = VRAMP_JOB_PACKED};
    return items;
}

static void packed_with_no_halo_takes_the_fewest_segments(void **state)
{
    (void)state;
    size_t items = begin_ball(24);
    const size_t caps[] = {7, 100, items / 2, items - 1, items, items + 1};
    for (size_t i = 0; i < VR_COUNT(caps); i++) {
        o.max_items = caps[i];
        OK(split());
        assert_int_equal(seen.count, ceiling(items, caps[i]));
        REQUIRE(seen.most - seen.least <= 1);
    }
}

static void forced_counts_are_exact_and_balanced_by_items(void **state)
{
    (void)state;
    for (size_t segments = 1; segments < 20; segments += 2) {
        begin_ball(32);
        o.flags = segments % 4 == 1 ? 0 : VRAMP_JOB_PACKED;
        o.halo[0] = o.halo[1] = o.halo[2] = 1;
        o.segments = segments;
        OK(split());
        assert_int_equal(seen.count, segments);
        REQUIRE(2 * seen.most <= 3 * seen.least);
    }
}

static void with_a_halo_pieces_are_compact_and_balanced(void **state)
{
    (void)state;
    size_t items = begin_ball(64);
    o.halo[0] = o.halo[1] = o.halo[2] = 1;
    o.max_items = 4096;
    OK(split());
    /* A cube of 14 fills the cap with a halo of half its core. A single slice would not fit. */
    assert_in_range(seen.count, items / o.max_items, ceiling(items, 14 * 14 * 14) * 5 / 4);
    assert_in_range(seen.halo_items, 1, items * 6 / 10);
    assert_in_range(seen.most, seen.least, 2 * seen.least);
}

static void cuts_keep_off_the_axis_with_the_halo(void **state)
{
    (void)state;
    o = (vramp_job_options){.dimensions = 2, .shape = {64, 64}, .halo = {5, 0}, .max_items = 512};
    OK(split());
    REQUIRE(seen.count == 8 && seen.halo_items == 0);
}

static void limits_that_cannot_be_kept_are_named(void **state)
{
    (void)state;
    const vramp_job_options base = {.dimensions = 2, .shape = {20, 30}, .halo = {1, 2}};
    o = base;
    o.max_items = 15;
    OK(split());
    o.max_items = 14;
    EXPECT(VRAMP_ERROR_ARGUMENT, split());
    SAYS("max_items");
    o = base;
    o.max_extent[1] = 4;
    EXPECT(VRAMP_ERROR_ARGUMENT, split());
    SAYS("max_extent");
    o.max_extent[1] = 29;
    OK(split());
    o.uncut_axes = 2;
    EXPECT(VRAMP_ERROR_ARGUMENT, split());
}

static int stop_at_the_third(void *context, const vramp_segment *s)
{
    bool bare = !s->pool && !s->stream && !s->arrays && s->struct_size == sizeof *s;
    return (*(int *)context += bare) == 3;
}

static void the_visitor_can_stop_the_walk(void **state)
{
    (void)state;
    int visits = 0;
    o = (vramp_job_options){sizeof o, .dimensions = 1, .shape = {100}, .segments = 10};
    OK(vramp_partition_walk(&o, stop_at_the_third, &visits));
    assert_int_equal(visits, 3);
    EXPECT(VRAMP_ERROR_ARGUMENT, vramp_partition_walk(&o, NULL, NULL));
    EXPECT(VRAMP_ERROR_ARGUMENT, vramp_partition_walk(NULL, stop_at_the_third, &visits));
}

static void j6_more_than_2_to_the_32_positions_are_split(void **state)
{
    (void)state;
    const vramp_job_options domains[] = {
        {.dimensions = 1, .shape = {5 * GIB + 3}, .flags = VRAMP_JOB_PACKED},
        {.dimensions = 1, .shape = {5 * GIB + 3}, .halo = {7}},
        {.dimensions = 3, .shape = {3000, 2000, 1001}, .halo = {1, 1, 1}},
        {.dimensions = 4, .shape = {3, 70001, 2, 70001}, .flags = VRAMP_JOB_PACKED},
    };
    for (size_t i = 0; i < VR_COUNT(domains); i++) {
        o = domains[i];
        o.max_items = 100000000;
        OK(split());
        size_t items = volume(&o, o.shape), fewest = ceiling(items, o.max_items);
        REQUIRE(seen.core_items == items && seen.job_items == items);
        assert_in_range(seen.count, fewest, o.flags ? fewest : fewest * 5 / 4);
    }
    o = (vramp_job_options){.dimensions = 2, .shape = {1 << 20, 1 << 20}, .segments = 2};
    OK(split());
    REQUIRE(seen.count == 2 && seen.least == (size_t)1 << 39);
}

static int note_extents(void *extents, const vramp_segment *s)
{
    for (size_t a = 0; a < o.dimensions; a++)
        ((bool(*)[1024])extents)[a][s->extent[a] - 1] = true;
    return 0;
}

static void tile_at_random(void)
{
    free_scratch();
    o = (vramp_job_options){.dimensions = 3};
    for (size_t a = 0; a < 3; a++) {
        o.shape[a] = 128 + below(896);
        o.halo[a] = below(5);
    }
    o.max_items = volume(&o, o.shape) / (1 + up_to(200));
    OK(split());
    size_t count = seen.count, items = seen.core_items + seen.halo_items;
    o.flags = VRAMP_JOB_FEW_SHAPES;
    OK(split());
    REQUIRE(seen.core_items == volume(&o, o.shape) && seen.count <= 2 * count);
    REQUIRE(seen.core_items + seen.halo_items <= items + items / 16);
    bool extents[3][1024] = {{false}};
    OK(vramp_partition_walk(&o, note_extents, extents));
    for (size_t a = 0; a < 3; a++) {
        size_t kinds = 0;
        for (size_t i = 0; i < 1024; i++)
            kinds += extents[a][i];
        assert_in_range(kinds, 1, 2);
    }
    size_t row = 1024;
    while (!extents[2][row - 1])
        row--;
    REQUIRE(row % 8 == 0 || row < 40 || row == o.shape[2]);
}

static void few_shapes_are_few_and_cost_little(void **state)
{
    (void)state;
    for_each_seed(200, tile_at_random);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(random_domains_split_within_their_limits, name_failed_seed),
        cmocka_unit_test_teardown(few_shapes_are_few_and_cost_little, name_failed_seed),
        cmocka_unit_test(packed_with_no_halo_takes_the_fewest_segments),
        cmocka_unit_test(forced_counts_are_exact_and_balanced_by_items),
        cmocka_unit_test(with_a_halo_pieces_are_compact_and_balanced),
        cmocka_unit_test(cuts_keep_off_the_axis_with_the_halo),
        cmocka_unit_test(limits_that_cannot_be_kept_are_named),
        cmocka_unit_test(the_visitor_can_stop_the_walk),
        cmocka_unit_test(j6_more_than_2_to_the_32_positions_are_split),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
