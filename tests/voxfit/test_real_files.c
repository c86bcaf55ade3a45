/* Other people's files, which are not in the repository. They are looked for in $VOXFIT_DATA, or
 * else in ../shared/data/mri. The known values are what nibabel reads. */
#include "fits.h"

#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct known {
    const char *name; /* or its start */
    size_t shape[4], nans;
    /* The second mean has the weights 1 + i % 251, and so depends on the order. */
    double mean, weighted_mean;
    double y_row[4]; /* of the affine */
    const char *refusal;
} known;

static const known formats[] = {
    {"anatomical_analyze.", {33, 41, 25, 1}, 0, 8401.0667, 8410.1264, {0, 2, 0, 0}, NULL},
    {"anatomical", {33, 41, 25, 1}, 0, 8401.0667, 8410.1264, {0, 2, 0, -40}, NULL},
    {"example4d.", {128, 96, 24, 2}, 0, 172.90811, 173.18238, {0, 1.974, -0.356, -35.723}, NULL},
    {"example_nifti2.",
     {32, 20, 12, 2},
     0,
     450.96367,
     450.89358,
     {0, 1.974, -0.356, -35.723},
     NULL},
    {"functional.", {17, 21, 3, 20}, 0, 3637.4085, 3635.8157, {0, 4, 0, -40}, NULL},
    {"resampled_anat_moved.", {17, 21, 3, 1}, 153, 8442.2191, 8313.7756, {0, 4, 0, -40}, NULL},
    {"nifti1.hdr", .refusal = "has no image"},
    {"row_major.dconn.nii", .refusal = "is a CIFTI file"},
    {"COPYING", .refusal = "is not a NIfTI"},
};

static void assert_known(const char *path, const known *expected)
{
    image about;
    const float *values = NULL;
    vramp_status status = read_image(path, &about, &values);
    if (expected->refusal) {
        REFUSED(status, path, expected->refusal);
        return;
    }
    OK(status);
    assert_memory_equal(about.grid.shape, expected->shape, sizeof about.grid.shape);
    assert_int_equal(about.volumes, expected->shape[3]);
    size_t count = about.volumes * geometry_positions(&about.grid), nans = 0;
    double sum = 0, weighted_sum = 0, weights = 0, affine[3][4];
    for (size_t i = 0; i < count; i++) {
        double weight = (double)(1 + i % 251);
        if (isnan(values[i])) {
            nans++;
            continue;
        }
        sum += values[i];
        weighted_sum += weight * values[i];
        weights += weight;
    }
    assert_int_equal(nans, expected->nans);
    NEAR(sum / (double)(count - nans), expected->mean);
    NEAR(weighted_sum / weights, expected->weighted_mean);
    geometry_affine(&about.grid, affine);
    for (int i = 0; i < 4; i++)
        assert_true(fabs(affine[1][i] - expected->y_row[i]) < 1e-3);
}

static void every_format_is_read_right_or_refused_by_name(void **state)
{
    (void)state;
    glob_t found;
    assert_int_equal(glob("formats/*", 0, NULL, &found), 0);
    bool met[COUNT_OF(formats)] = {false};
    for (size_t f = 0; f < found.gl_pathc; f++) {
        const char *path = found.gl_pathv[f], *name = strchr(path, '/') + 1;
        size_t k = 0;
        while (k < COUNT_OF(formats) && strstr(name, formats[k].name) != name)
            k++;
        if (k == COUNT_OF(formats)) {
            fail_msg("%s has no known values", path);
            break;
        }
        print_message("%s\n", path);
        assert_known(path, &formats[k]);
        met[k] = true;
    }
    globfree(&found);
    assert_null(memchr(met, false, sizeof met));
}

static void a_converted_scan_needs_no_options(void **state)
{
    (void)state;
    static const double te[] = {0.00519, 0.00765}, means[] = {258.99207, 229.80523};
    OK(READ("sidecars/me_FieldMap_GRE_2_e2.nii sidecars/me_FieldMap_GRE_2_e1.nii",
            .needs = SPOILED));
    assert_true(got.count == 2 && got.voxels == 145152);
    for (size_t v = 0; v < 2; v++) {
        NEAR(got.points[v].te, te[v]);
        NEAR(got.points[v].tr, 0.4);
        NEAR(got.points[v].flip, M_PI / 3);
        double sum = 0;
        for (size_t i = 0; i < got.voxels; i++)
            sum += got.signal[v * got.voxels + i];
        NEAR(sum / (64 * 64 * 36), means[v]);
    }
}

/* To be quick, also under sanitizers. */
static bool is_sampled(size_t position)
{
    return position % 61 == 0;
}

static void real_scans_get_their_least_squares_fits(void **state)
{
    (void)state;
    fit_settings settings = fit_defaults(model_named("r2star"), FIT_ADAM, 0);
    OK(READ("gre_3echo/Mag.nii", .protocol.te = "4,8,12ms"));
    keep_voxels(is_sampled);
    WITHIN(share_like_least_squares(fit(&settings)), 0.99, 1);
    OK(READ("epi_3echo/epi_3echo_mean.nii.gz", .protocol.te = "14.5,38.5,62.5ms",
            .mask = "epi_3echo/epi_3echo_thrmask.nii.gz"));
    keep_voxels(is_sampled);
    WITHIN(share_like_least_squares(fit(&settings)), 0.99, 1);
}

/* The log-linear fit is off by 8.78. */
static void simulated_echoes_come_closer_to_the_truth(void **state)
{
    (void)state;
    static float truth[11200];
    OK(READ("mpm_22echo/pdw_1.nii.gz mpm_22echo/pdw_2.nii.gz mpm_22echo/pdw_3.nii.gz "
            "mpm_22echo/pdw_4.nii.gz mpm_22echo/pdw_5.nii.gz mpm_22echo/pdw_6.nii.gz "
            "mpm_22echo/pdw_7.nii.gz mpm_22echo/pdw_8.nii.gz",
            .protocol.te = "2.3:2.3:18.4ms", .mask = "mpm_22echo/mask.nii.gz"));
    assert_int_equal(got.voxels, COUNT_OF(truth));
    image about;
    const float *values;
    OK(read_image("mpm_22echo/R2starmap.nii.gz", &about, &values));
    for (size_t i = 0, v = 0; v < got.voxels; v += got.mask[i++])
        truth[v] = values[i];
    fit_settings settings = fit_defaults(model_named("r2star"), FIT_ADAM, 60);
    WITHIN(rms_difference(fit(&settings)->maps[0].values, truth), 0, 8.3);
    settings.tv = 0.002;
    WITHIN(rms_difference(fit(&settings)->maps[0].values, truth), 0, 4.5);
}

int main(void)
{
    const char *data = getenv("VOXFIT_DATA");
    bool named = data && *data;
    data = named ? data : "../shared/data/mri";
    if (chdir(data) != 0) {
        printf("%s: there is no folder %s\n", named ? "VOXFIT_DATA is wrong" : "skipped", data);
        return named ? EXIT_FAILURE : SKIPPED;
    }
    const struct CMUnitTest tests[] = {
        TEST(every_format_is_read_right_or_refused_by_name),
        TEST(a_converted_scan_needs_no_options),
        TEST(real_scans_get_their_least_squares_fits),
        TEST(simulated_echoes_come_closer_to_the_truth),
    };
    fits_open();
    return cmocka_run_group_tests(tests, NULL, fits_close);
}
