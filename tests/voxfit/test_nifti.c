/* One image file: every way to store it, and every way for it to be broken. */
#include "images.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

static image about;
static const float *values;

static vramp_status load(const char *path)
{
    return read_image(path, &about, &values);
}

static void assert_usual_values(double slope, double intercept)
{
    assert_int_equal(about.volumes * geometry_positions(&about.grid), POSITIONS);
    for (size_t i = 0; i < POSITIONS; i++)
        assert_true(values[i] == (1000 + (double)i) * slope + intercept);
}

/* Overwrites part of a little-endian header. */
static const char *patched(const char *name, size_t at, const void *with, size_t length)
{
    size_t size;
    unsigned char *bytes = file_bytes(scratch_path(name), &size);
    memcpy(bytes + at, with, length);
    return scratch_bytes(name, bytes, size);
}
#define PATCHED(name, field, type, ...)                                                            \
    patched(name, offsetof(nifti_1_header, field), (type[]){__VA_ARGS__},                          \
            sizeof((type[]){__VA_ARGS__}))

static void every_type_order_version_and_container(void **state)
{
    (void)state;
    /* The ends of the ranges tell signed from unsigned. */
    static const struct {
        int code;
        double least, most;
    } types[] = {
        {DT_UINT8, 0, 255},          {DT_INT8, -128, 127},
        {DT_UINT16, 0, 65535},       {DT_INT16, -32768, 32767},
        {DT_UINT32, 0, 4294967295.}, {DT_INT32, -2147483648., 2147483647},
        {DT_UINT64, 0, 0x1.8p63},    {DT_INT64, -0x1p63, 0x1.8p62},
        {DT_FLOAT32, -1e-4, 3e38},   {DT_FLOAT64, -1e-4, 3e38},
    };
    static const char *const names[] = {"a.nii", "b.nii.gz", "c.hdr", "d.hdr.gz"};
    static const size_t shape[] = {4, 3, 2};
    for (size_t t = 0; t < COUNT_OF(types); t++)
        for (int form = 0; form < 16; form++) {
            double stored[2 * POSITIONS] = {types[t].least, types[t].most};
            for (size_t i = 2; i < COUNT_OF(stored); i++)
                stored[i] = (double)i;
            OK(load(IMAGE(names[form / 4], .type = types[t].code, .big_endian = form & 1,
                          .version = form & 2 ? NIFTI_2 : NIFTI_1, .volumes = 2,
                          .values = stored)));
            assert_memory_equal(about.grid.shape, shape, sizeof shape);
            assert_int_equal(about.volumes, 2);
            for (size_t i = 0; i < COUNT_OF(stored); i++)
                assert_true(values[i] == (float)stored[i]);
        }
}

static void both_forms_are_read_and_give_the_same_place(void **state)
{
    (void)state;
    const double c = 0.002 * cos(0.5), s = 0.002 * sin(0.5);
    const double expected[3][4] = {{c, -s, 0, -0.089}, {s, c, 0, 0.006}, {0, 0, 0.002, 0.008}};
    for (int form = 0; form < 8; form++) {
        OK(load(IMAGE("a.nii", .big_endian = form & 1, .version = form & 2 ? NIFTI_2 : NIFTI_1,
                      .no_sform = form & 4, .turn = 0.5, .shift = 1,
                      .unit = NIFTI_UNITS_MICRON | NIFTI_UNITS_SEC)));
        assert_int_equal(about.grid.qform_code, 1);
        assert_int_equal(about.grid.sform_code, form & 4 ? 0 : 4);
        double affine[3][4];
        geometry_affine(&about.grid, affine);
        for (int i = 0; i < 12; i++)
            NEAR(affine[i / 4][i % 4], expected[i / 4][i % 4]);
    }
}

static void values_are_scaled(void **state)
{
    (void)state;
    for (int form = 0; form < 6; form++) {
        OK(load(IMAGE("a.hdr", .type = DT_INT16, .big_endian = form & 1, .version = form / 2,
                      .slope = -0.25, .intercept = 7)));
        assert_usual_values(-0.25, 7);
    }
    OK(load(IMAGE("a.nii", .slope = 2, .intercept = NAN)));
    assert_usual_values(2, 0);
}

static void analyze_is_scaled_by_its_ranges_and_has_no_orientation(void **state)
{
    (void)state;
    IMAGE("a.hdr", .version = ANALYZE, .type = DT_INT16);
    PATCHED("a.hdr", cal_max, float, 1010, 10);
    OK(load(PATCHED("a.hdr", glmax, int32_t, 2000, 0)));
    assert_usual_values(0.5, 10);
    assert_true(about.grid.qform_code == 0 && about.grid.sform_code == 0);
}

static void i1_a_slope_of_zero_or_nan_means_unscaled(void **state)
{
    (void)state;
    static const double slopes[] = {0, NAN};
    for (int form = 0; form < 4; form++) {
        OK(load(IMAGE("a.nii", .version = form / 2, .slope = slopes[form & 1], .intercept = 5)));
        assert_usual_values(1, 0);
    }
}

static void i2_the_named_file_is_read(void **state)
{
    (void)state;
    static const char *const names[] = {"x.nii", "x.nii.gz", "x.hdr", "x.hdr.gz"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        IMAGE(names[i], .level = (double)i);
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        OK(load(scratch_path(names[i])));
        assert_usual_values(1, (double)i);
    }
    scratch_remove("x.nii");
    REFUSED(load(scratch_path("x.nii")), "x.nii: No such file");
}

static void a_pair_is_named_by_either_file(void **state)
{
    (void)state;
    IMAGE("a.hdr", .level = 0);
    OK(load(scratch_path("a.img")));
    assert_usual_values(1, 0);
    IMAGE("b.hdr.gz", .level = 1);
    assert_int_equal(rename(scratch_path("a.hdr"), scratch_path("B.HDR")), 0);
    assert_int_equal(rename(scratch_path("b.img.gz"), scratch_path("B.IMG.gz")), 0);
    OK(load(scratch_path("B.HDR")));
    assert_usual_values(1, 1);
    REFUSED(load(scratch_path("a.img")), "a.img has no header", "a.hdr is missing");
    REFUSED(load(scratch_path("b.hdr.gz")), "b.hdr.gz has no image", "b.img is missing");
}

static void gzip_is_known_by_its_content(void **state)
{
    (void)state;
    /* Browsers and archivers leave either under the other's name. */
    assert_int_equal(rename(IMAGE("a.nii", .level = 1), scratch_path("plain.nii.gz")), 0);
    OK(load(scratch_path("plain.nii.gz")));
    assert_usual_values(1, 1);
    assert_int_equal(rename(IMAGE("a.nii.gz", .level = 2), scratch_path("packed.nii")), 0);
    assert_int_equal(truncate(scratch_path("packed.nii"), 352 + 4 * POSITIONS), 0);
    OK(load(scratch_path("packed.nii")));
    assert_usual_values(1, 2);
    static const double like_gzip[POSITIONS] = {0x1f, 0x8b, 8};
    const char *pair = IMAGE("a.hdr", .type = DT_UINT8, .values = like_gzip);
    assert_int_equal(truncate(scratch_path("a.img"), 512), 0);
    OK(load(pair));
    assert_true(values[1] == 0x8b);
}

static void gzip_may_have_many_members(void **state)
{
    (void)state;
    size_t size;
    const unsigned char *bytes = file_bytes(IMAGE("a.nii", .level = 0), &size);
    for (size_t at = 0; at < size; at += 64) {
        gzFile file = gzopen(scratch_path("a.nii.gz"), "ab");
        assert_int_equal(gzwrite(file, bytes + at, 64), 64);
        assert_int_equal(gzclose(file), Z_OK);
    }
    OK(load(scratch_path("a.nii.gz")));
    assert_usual_values(1, 0);
}

static void i6_voxels_are_read_from_vox_offset(void **state)
{
    (void)state;
    static const char *const names[] = {"a.nii", "b.nii.gz", "c.hdr", "d.hdr.gz"};
    for (int form = 0; form < 16; form++) {
        OK(load(IMAGE(names[form / 4], .version = form & 1, .offset = form & 2 ? 70001 : 547)));
        assert_usual_values(1, 0);
    }
    IMAGE("a.nii", .level = 0);
    OK(load(PATCHED("a.nii", vox_offset, float, 0))); /* as some old writers leave it */
    assert_usual_values(1, 0);
    REFUSED(load(IMAGE("a.nii", .offset = -16)), "a.nii", "vox_offset");
    REFUSED(load(IMAGE("a.nii", .offset = NAN)), "a.nii", "vox_offset");
    REFUSED(load(IMAGE("a.nii", .offset = 1e9)), "a.nii is truncated");
}

static void i6_a_file_cut_anywhere_is_refused(void **state)
{
    (void)state;
    static const char *const names[][2] = {
        {"a.nii", "a.nii"}, {"b.nii.gz", "b.nii.gz"}, {"c.hdr", "c.hdr"},
        {"c.hdr", "c.img"}, {"d.hdr.gz", "d.img.gz"},
    };
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const char *path = IMAGE(names[i][0], .level = 0), *cut = scratch_path(names[i][1]);
        size_t size;
        file_bytes(cut, &size);
        while (--size >= 4) {
            assert_int_equal(truncate(cut, (off_t)size), 0);
            REFUSED(load(path), cut, "is truncated");
        }
    }
}

static void count_slab(void *context, const slab *part)
{
    (void)part;
    ++*(int *)context;
}

static void i6_a_shortfall_that_only_reading_shows_is_refused(void **state)
{
    (void)state;
    int slabs = 0;
    REFUSED(load(IMAGE("a.nii.gz", .volumes = 2, .claimed[3] = 3)), "a.nii.gz is truncated",
            "4x3x2x3 voxels", "holds 544 bytes");
    OK(image_inspect(IMAGE("b.nii", .level = 0), &about));
    assert_int_equal(truncate(about.path, 400), 0);
    REFUSED(image_read(&about, 1, count_slab, &slabs), "b.nii is truncated");
    assert_int_equal(slabs, 0);
}

static void a_wrong_checksum_is_refused(void **state)
{
    (void)state;
    /* With bytes to spare, so that it is not met on the way to the last voxel. */
    static const double zeros[1 << 17];
    const char *path = IMAGE("a.nii.gz", .shape = {512, 256, 1}, .claimed[1] = 1, .values = zeros);
    OK(load(path));
    size_t size;
    const unsigned char *bytes = file_bytes(path, &size);
    unsigned char wrong = bytes[size - 8] ^ 1;
    REFUSED(load(patched("a.nii.gz", size - 8, &wrong, 1)), "a.nii.gz is corrupt");
}

/* image_inspect comes before anything is allocated for voxels. */
static void a_header_that_claims_too_much_is_refused_at_once(void **state)
{
    (void)state;
    static const char *const names[] = {"a.nii", "b.nii.gz", "c.hdr", "d.hdr.gz"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        REFUSED(image_inspect(IMAGE(names[i], .claimed = {32767, 32767, 32767}), &about),
                "header is wrong", "32767x32767x32767x1");
        REFUSED(image_inspect(IMAGE(names[i], .claimed[2] = 1000), &about), "4x3x1000x1");
        REFUSED(image_inspect(IMAGE(names[i], NIFTI_2, .claimed = {1LL << 32, 1LL << 32}), &about),
                names[i], "more voxels than any file");
    }
}

static void damaged_headers_are_refused(void **state)
{
    (void)state;
    REFUSED(load(IMAGE("a.nii", .claimed[1] = -3)), "a.nii", "dimension 2 is -3");
    REFUSED(load(PATCHED("a.nii", dim, short, 8)), "a.nii", "8 dimensions");
    REFUSED(load(PATCHED("a.nii", dim, short, 3, 0)), "a.nii", "dimension 1 is 0");
    REFUSED(load(IMAGE("a.nii", .shift = NAN)), "a.nii", "affine is not finite");
    REFUSED(load(IMAGE("a.nii", .version = ANALYZE, .offset = 1)), "a.nii", "not named .hdr");
}

static void volumes_lie_along_one_axis_after_the_third(void **state)
{
    (void)state;
    OK(load(IMAGE("a.nii", .shape[4] = 3)));
    assert_true(about.volumes == 3 && values[2 * POSITIONS] == 800);
    OK(load(PATCHED("a.nii", dim, short, 4, 4, 3, 2, 0)));
    assert_usual_values(1, 0);
    OK(load(PATCHED("a.nii", dim, short, 2, 4, 6, 99)));
    assert_usual_values(1, 0);
    REFUSED(load(IMAGE("a.nii", .volumes = 2, .shape[4] = 3)), "a.nii", "more than four");
}

static void what_is_not_a_real_volume_is_refused_by_name(void **state)
{
    (void)state;
    REFUSED(load(IMAGE("a.nii", .type = DT_COMPLEX64)), "a.nii holds complex");
    REFUSED(load(IMAGE("a.nii", .type = DT_RGB24)), "a.nii holds RGB");
    REFUSED(load(IMAGE("a.nii", .type = DT_FLOAT128)), "a.nii holds float128");
    REFUSED(load(IMAGE("a.nii", .type = 3)), "a.nii has the unknown data type 3");
    REFUSED(load(IMAGE("a.nii", NIFTI_2, .intent = 3001)), "a.nii is a CIFTI");
    char dicom[200] = {[128] = 'D', 'I', 'C', 'M'};
    REFUSED(load(scratch_bytes("a.dcm", dicom, sizeof dicom)), "a.dcm is a DICOM");
    REFUSED(load(scratch_text("a.json", "{}")), "a.json is JSON");
    REFUSED(load(scratch_text("a.nii", "version https://git-lfs.x")), "a.nii is a Git LFS");
    REFUSED(load(scratch_gzip("a.nii.gz", "some words")), "a.nii.gz is not a NIfTI");
    REFUSED(load(scratch_text("a.nii", "")), "a.nii is empty");
    REFUSED(load(scratch_path(".")), "is a folder");
    assert_int_equal(mkfifo(scratch_path("pipe.nii"), 0600), 0);
    REFUSED(load(scratch_path("pipe.nii")), "pipe.nii is a pipe");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(every_type_order_version_and_container),
        TEST(both_forms_are_read_and_give_the_same_place),
        TEST(values_are_scaled),
        TEST(analyze_is_scaled_by_its_ranges_and_has_no_orientation),
        TEST(i1_a_slope_of_zero_or_nan_means_unscaled),
        TEST(i2_the_named_file_is_read),
        TEST(a_pair_is_named_by_either_file),
        TEST(gzip_is_known_by_its_content),
        TEST(gzip_may_have_many_members),
        TEST(i6_voxels_are_read_from_vox_offset),
        TEST(i6_a_file_cut_anywhere_is_refused),
        TEST(i6_a_shortfall_that_only_reading_shows_is_refused),
        TEST(a_wrong_checksum_is_refused),
        TEST(a_header_that_claims_too_much_is_refused_at_once),
        TEST(damaged_headers_are_refused),
        TEST(volumes_lie_along_one_axis_after_the_third),
        TEST(what_is_not_a_real_volume_is_refused_by_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
