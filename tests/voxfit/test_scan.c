/* A scan: which voxels are fitted, on what grid, and how the program refuses one. */
#include "images.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define TWO_ECHOES .protocol.te = "4,8ms"
#define TWO_FLIPS SPOILED_AT("4ms", "25ms", "6,21")
#define ROW(length) .shape = {length, 1, 1}

/* For each position: F if it is fitted, ! if it is flagged, else a dot. */
static void assert_voxels(const char *expected)
{
    char text[32] = "";
    size_t fitted = 0, flagged = 0;
    for (size_t i = 0; i < geometry_positions(&got.grid); i++) {
        int flag = got.flagged ? got.flagged[i] : 0;
        text[i] = ".F!?"[got.mask[i] + 2 * flag];
        fitted += got.mask[i];
        flagged += (size_t)flag;
    }
    assert_string_equal(text, expected);
    assert_true(got.voxels == fitted && got.flagged_voxels == flagged);
}

#define ASSERT_FLOATS(values, ...)                                                                 \
    assert_memory_equal(values, ((float[]){__VA_ARGS__}), sizeof((float[]){__VA_ARGS__}))

static void one_file_or_many_give_the_same_signal(void **state)
{
    (void)state;
    IMAGE("all.nii.gz", .volumes = 3);
    IMAGE("two.nii", .volumes = 2);
    IMAGE("e1.nii", .type = DT_INT16);
    IMAGE("e2.hdr", NIFTI_2, .level = -100, .big_endian = true);
    IMAGE("e3.nii.gz", .type = DT_UINT16, .slope = 1, .intercept = -200);
    static const char *const ways[] = {"all.nii.gz", "e1.nii e2.hdr e3.nii.gz",
                                       "two.nii e3.nii.gz"};
    for (size_t w = 0; w < COUNT_OF(ways); w++) {
        OK(READ(ways[w], .protocol.te = "4,8,12ms"));
        assert_true(got.count == 3 && got.voxels == POSITIONS && !got.flagged && !got.b1);
        for (size_t v = 0; v < 3; v++)
            for (size_t i = 0; i < POSITIONS; i++)
                assert_true(got.signal[v * POSITIONS + i] == (float)(1000 - 100 * v + i));
        assert_string_equal(notes, "");
    }
}

static void volumes_longer_than_a_slab_are_packed(void **state)
{
    (void)state;
    static double mask[520 * 520];
    mask[5] = mask[(1 << 18) - 1] = mask[1 << 18] = mask[COUNT_OF(mask) - 1] = 1;
    IMAGE("a.nii", .shape = {520, 520, 1, 2});
    OK(READ("a.nii", TWO_ECHOES,
            .mask = IMAGE("m.nii", .shape = {520, 520, 1}, .type = DT_UINT8, .values = mask)));
    assert_int_equal(got.voxels, 4);
    ASSERT_FLOATS(got.signal, 1005, 263143, 263144, 271399, 905, 263043, 263044, 271299);
}

static void with_no_mask_signal_must_be_positive_in_every_volume(void **state)
{
    (void)state;
    IMAGE("a.nii", ROW(6), .values = (double[]){0, 9, 9, -1, 9, 1e-30});
    IMAGE("b.nii", ROW(6), .values = (double[]){0, 8, 0, 8, -1, 1e-31});
    OK(READ("a.nii b.nii", TWO_ECHOES));
    assert_voxels(".F...F");
    ASSERT_FLOATS(got.signal, 9, 1e-30F, 8, 1e-31F);
    assert_contains(notes, "leaving out 3 voxels");
}

static void a_mask_takes_what_is_not_zero_and_needs_some_signal(void **state)
{
    (void)state;
    IMAGE("a.nii", ROW(6), .values = (double[]){9, 9, 9, 0, 0, 7});
    IMAGE("b.nii", ROW(6), .values = (double[]){8, 8, -2, -1, 3, 6});
    const char *path = IMAGE("m.nii", ROW(6), .values = (double[]){0, NAN, 255, 1, 0.5, -1});
    OK(READ("a.nii b.nii", TWO_ECHOES, .mask = path));
    assert_voxels("..F!FF");
    ASSERT_FLOATS(got.signal, 9, 0, 7, -2, 3, 6);
    geometry grid;
    uint8_t *mask;
    size_t voxels;
    OK(scan_read_mask(path, &grid, &mask, &voxels));
    assert_true(voxels == 4 && grid.shape[0] == 6);
    assert_memory_equal(mask, "\0\0\1\1\1\1", 6);
    free(mask);
}

static void i1_nan_voxels_are_flagged(void **state)
{
    (void)state;
    IMAGE("a.nii", ROW(6), .values = (double[]){NAN, 9, 9, 9, 0, 7});
    IMAGE("b.nii", ROW(6), .values = (double[]){8, NAN, 8, INFINITY, NAN, 6}, .type = DT_FLOAT64);
    OK(READ("a.nii b.nii", TWO_ECHOES));
    assert_voxels("!!F!!F");
    ASSERT_FLOATS(got.signal, 9, 7, 8, 6);
    OK(READ("a.nii b.nii", TWO_ECHOES,
            .mask = IMAGE("m.nii", ROW(6), .values = (double[]){1, 1, 0, 1, 0, 1})));
    assert_voxels("!!.!.F");
    ASSERT_FLOATS(got.signal, 7, 6);
}

static void nothing_to_fit_is_refused(void **state)
{
    (void)state;
    static const double zeros[2 * POSITIONS];
    IMAGE("a.nii", .volumes = 2, .values = zeros);
    REFUSED(READ("a.nii", TWO_ECHOES), "nothing to fit in", "a.nii");
    REFUSED(READ("a.nii", TWO_ECHOES, .mask = IMAGE("m.nii", .level = 0)), "no voxel of the mask");
    REFUSED(READ("a.nii", TWO_ECHOES, .mask = IMAGE("m.nii", .values = zeros)), "m.nii is empty");
}

static void b1_is_a_ratio_or_in_percent(void **state)
{
    (void)state;
    IMAGE("a.nii", ROW(6), .volumes = 2);
    /* The median is of the fitted voxels: B1 maps are often 0 outside the head. */
    const double b1[] = {0, 0.75, 500, NAN, 1.25, 1};
    const char *mask = IMAGE("m.nii", ROW(6), .values = (double[]){1, 1, 0, 1, 1, 1});
    for (int percent = 0; percent < 2; percent++) {
        OK(READ("a.nii", TWO_FLIPS, .mask = mask,
                .b1 = IMAGE("b.nii", ROW(6), .values = b1, .slope = percent ? 100 : 1)));
        assert_voxels("!F.!FF");
        ASSERT_FLOATS(got.b1, 0.75F, 1.25F, 1);
        ASSERT_FLOATS(got.signal, 1001, 1004, 1005, 901, 904, 905);
        assert_contains(notes, percent ? "as percent" : "as a ratio");
    }
    static const double neither[] = {0.01, 10, 800};
    for (size_t i = 0; i < COUNT_OF(neither); i++)
        REFUSED(READ("a.nii", TWO_FLIPS,
                     .b1 = IMAGE("b.nii", ROW(6), .values = b1, .slope = neither[i])),
                "b.nii has a median of");
}

static void i4_another_grid_is_refused_with_the_difference(void **state)
{
    (void)state;
    static const struct {
        recipe other;
        const char *cause;
    } cases[] = {
        {{.shape = {3, 4, 2}}, "its shape is 3x4x2, not 4x3x2"},
        {{.spacing = 2.01}, "its voxels are 2.01x2.01x2.01 mm, not 2x2x2 mm"},
        {{.spacing = 3, .version = ANALYZE}, "its voxels are 3x3x3 mm"},
        {{.shift = 0.1}, "it is shifted by 0.1 mm"},
        {{.shift = 1, .no_sform = true}, "it is shifted by 1 mm"},
        {{.turn = M_PI}, "its x axis is flipped"},
        {{.turn = M_PI / 360}, "its x axis is turned by 0.5 degrees"},
    };
    IMAGE("a.nii", .level = 0);
    IMAGE("b.nii", .level = 0);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *path = write_image("o.hdr", &cases[i].other), *cause = cases[i].cause;
        REFUSED(READ("a.nii b.nii", TWO_ECHOES, .mask = path), "o.hdr is not on", "a.nii", cause);
        REFUSED(READ("a.nii b.nii", TWO_FLIPS, .b1 = path), "o.hdr is not on", "a.nii", cause);
        REFUSED(READ("a.nii o.hdr", TWO_ECHOES), "o.hdr is not on", "a.nii", cause);
    }
    REFUSED(READ("a.nii b.nii", TWO_ECHOES, .mask = IMAGE("m.nii", .volumes = 2)),
            "m.nii has 2 volumes");
}

static void i4_echoes_along_the_wrong_axis_are_named(void **state)
{
    (void)state;
    IMAGE("a.nii", .shape = {128, 128, 9}, .type = DT_INT16);
    REFUSED(READ("a.nii", .protocol.te = "2:2:18ms"), "a.nii (128x128x9)", "third axis");
    IMAGE("b.nii", .shape = {128, 128, 1, 9}, .type = DT_INT16);
    OK(READ("b.nii", .protocol.te = "2:2:18ms"));
    IMAGE("c.nii", .volumes = 5);
    REFUSED(READ("c.nii", .protocol.te = "2:2:8ms"), "c.nii (4x3x2)", "first axis");
    scratch_text("c.json", "{\"EchoTime\": [0.002, 0.004, 0.006, 0.008]}");
    REFUSED(READ("c.nii", .needs = VOXFIT_TE), "c.json lists 4", "first axis");
}

static void i5_rounding_is_no_other_grid(void **state)
{
    (void)state;
    /* The scan's header has doubles, and the masks' have floats. Near a half turn, a qform loses
     * the most. */
    recipe r = {NIFTI_2,       .volumes = 2,   .spacing = 0.7,
                .shift = 0.01, .turn = 3.1413, .no_qform = true};
    write_image("a.nii", &r);
    for (int form = 0; form < 3; form++) {
        OK(READ("a.nii", TWO_ECHOES,
                .mask = IMAGE("m.nii", .spacing = r.spacing, .shift = r.shift + (form == 1) * 1e-4,
                              .turn = r.turn, .no_sform = form == 2)));
        assert_true(got.voxels == POSITIONS && got.grid.spacing[0] == 0.7);
        assert_string_equal(notes, "");
    }
}

static void a_mask_may_have_lost_part_of_its_header(void **state)
{
    (void)state;
    IMAGE("a.nii", .volumes = 2, .sform_shift = 30, .unit = NIFTI_UNITS_MICRON);
    OK(READ("a.nii", TWO_ECHOES, .mask = IMAGE("m.nii", .no_sform = true)));
    assert_true(got.grid.sform[0][3] == -60 && got.grid.offset[0] == -90);
    REFUSED(READ("a.nii", TWO_ECHOES, .mask = IMAGE("m.nii", .level = 0)), "shifted by 0.03 mm");
    OK(READ("a.nii", TWO_ECHOES, .mask = IMAGE("m.hdr", .version = ANALYZE)));
    assert_contains(notes, "m.hdr states no orientation");
}

static void what_a_glob_catches_by_mistake_is_refused(void **state)
{
    (void)state;
    IMAGE("a.hdr", .level = 0);
    REFUSED(READ("a.hdr a.img", TWO_ECHOES), "given twice", "a.hdr", "a.img");
    IMAGE("a_e1_ph.nii", .level = 0);
    REFUSED(READ("a.hdr a_e1_ph.nii", TWO_ECHOES), "a_e1_ph.nii is a phase image");
    IMAGE("b.nii", .level = 0);
    scratch_text("b.json", "{\"ImageType\": [\"ORIGINAL\", \"PRIMARY\", \"P\"]}");
    REFUSED(READ("a.hdr b.nii", TWO_ECHOES), "b.nii is a phase image", "b.json");
    scratch_text("b.json", "{\"MTState\": true}");
    REFUSED(READ("a.hdr b.nii", TWO_FLIPS), "b.nii has an MT pulse", "a.hdr has none");
    OK(READ("a.hdr b.nii", TWO_FLIPS, .no_sidecars = true));
    OK(READ("a.hdr b.nii", .needs = VOXFIT_VALUES, .protocol.values = "0,1"));
}

static void the_program_exits_with_2_and_writes_nothing(void **state)
{
    (void)state;
    const char *good = IMAGE("good.nii", .volumes = 2), *cut = IMAGE("cut.nii.gz", .volumes = 2);
    assert_int_equal(truncate(cut, 150), 0);
    const char *const cases[][4] = {
        {cut, "4,8ms", NULL, "cut.nii.gz is truncated"},
        {IMAGE("huge.nii.gz", .claimed = {9999, 9999, 9999, 2}), "4,8ms", NULL,
         "huge.nii.gz is truncated, or its header is wrong"},
        {good, "4,8,12ms", NULL, "good.nii (4x3x2) has 2 volumes"},
        {good, "4,8ms", IMAGE("m.nii", .shift = 5), "m.nii is not on the grid"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        run r = {0};
        assert_int_equal(RUN(&r, "r2star", cases[i][0], "--te", cases[i][1], "--out",
                             scratch_path("out"), cases[i][2] ? "--mask" : NULL, cases[i][2]),
                         2);
        assert_contains(r.err, cases[i][3]);
        assert_int_not_equal(access(scratch_path("out"), F_OK), 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(one_file_or_many_give_the_same_signal),
        TEST(volumes_longer_than_a_slab_are_packed),
        TEST(with_no_mask_signal_must_be_positive_in_every_volume),
        TEST(a_mask_takes_what_is_not_zero_and_needs_some_signal),
        TEST(i1_nan_voxels_are_flagged),
        TEST(nothing_to_fit_is_refused),
        TEST(b1_is_a_ratio_or_in_percent),
        TEST(i4_another_grid_is_refused_with_the_difference),
        TEST(i4_echoes_along_the_wrong_axis_are_named),
        TEST(i5_rounding_is_no_other_grid),
        TEST(a_mask_may_have_lost_part_of_its_header),
        TEST(what_a_glob_catches_by_mistake_is_refused),
        TEST(the_program_exits_with_2_and_writes_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
