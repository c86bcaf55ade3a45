/* The voxfit program, from its arguments to its files and exit status. */
#include "images.h"

#include <glob.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define SCAN IMAGE("scan.nii", .shape = {8, 7, 6, 3}), "--te", "4,8,12ms"
#define OUT "--out", scratch_path("new/out")

static run r;

/* Hidden ones too. */
static size_t count_outputs(void)
{
    glob_t found = {0};
    glob(scratch_path("new/out/*[a-z]"), GLOB_PERIOD, NULL, &found);
    size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

static size_t count_cores(const json_t *report, size_t cap, size_t *halos)
{
    size_t cores = 0, i;
    const json_t *segment;
    *halos = 0;
    json_array_foreach (json_object_get(report, "segments"), i, segment) {
        assert_in_range(count_at(segment, "items") + count_at(segment, "halo_items"), 1, cap);
        cores += count_at(segment, "items");
        *halos += count_at(segment, "halo_items");
    }
    return cores;
}

static void a_fit_writes_maps_pictures_and_its_record(void **state)
{
    (void)state;
    double values[3 * POSITIONS];
    for (size_t i = 0; i < COUNT_OF(values); i++) {
        size_t echo = i / POSITIONS + 1;
        values[i] = i == 5 ? NAN : 2e-4 * exp(-0.004 * (double)(echo * (10 + i % POSITIONS)));
    }
    const json_t *report =
        RUN_JSON(&r, 0, "r2star", IMAGE("a.nii.gz", .volumes = 3, .values = values), "--te",
                 "4,8,12ms", OUT);
    assert_contains(r.err, "23 voxels in 1 segment, peak");
    assert_contains(r.err, "fitting 100%");
    assert_int_equal(count_at(report, "flagged_voxels"), 1);
    json_t *record = json_load_file(scratch_path("new/out/voxfit.json"), 0, NULL);
    assert_true(json_equal(record, report));
    json_decref(record);
    assert_int_equal(count_outputs(), 5);
    assert_int_equal(access(scratch_path("new/out/R2starmap.png"), R_OK), 0);
    image about;
    const float *map;
    OK(read_image(scratch_path("new/out/R2starmap.nii.gz"), &about, &map));
    for (size_t i = 0; i < POSITIONS; i++)
        assert_true(i == 5 ? isnan(map[i]) : fabs(map[i] - 10.0 - (double)i) < 0.01);
    OK(read_image(scratch_path("new/out/M0map.nii.gz"), &about, &map));
    assert_true(fabs(map[0] / 2e-4 - 1) < 1e-4);
}

static void mcmc_has_its_maps_and_a_fifth_is_burn_in(void **state)
{
    (void)state;
    const json_t *report = RUN_JSON(&r, 0, "r2star", SCAN, OUT, "--solver", "mcmc", "--iterations",
                                    "50", "--thin", "4");
    assert_int_equal(count_at(json_object_get(report, "settings"), "burn_in"), 10);
    assert_int_equal(count_at(json_object_get(report, "settings"), "samples"), 10);
    assert_int_equal(json_array_size(json_object_get(report, "maps")), 11);
    assert_int_equal(count_outputs(), 14);
    assert_true(json_real_value(json_object_get(report, "noise")) > 0);
    assert_contains(r.err, "one level was estimated");
}

static void doubtful_fits_get_a_note(void **state)
{
    (void)state;
    const json_t *report =
        RUN_JSON(&r, 0, "r2star", SCAN, OUT, "--bounds", "R2star=5000:6000", "--iterations", "2");
    assert_contains(r.err, "ended on a bound of R2starmap");
    assert_true(count_at(json_object_get(report, "bounded_voxels"), "R2starmap") > 300);
    assert_int_equal(RUN(&r, "r1r2star", SCAN, OUT, "--tr", "25ms", "--flip", "6"), 2);
    assert_contains(r.err, "two or more flip angles");
    assert_int_equal(RUN(&r, "r1r2star", SCAN, OUT, "--tr", "25ms", "--flip", "6", "--bounds",
                         "R2star=20", "--iterations", "2"),
                     0);
    assert_contains(r.err, "two or more flip angles");
}

static void plan_shows_the_split_of_a_fit(void **state)
{
    (void)state;
    size_t halos;
    const char *mask = IMAGE("mask.nii", .shape = {8, 7, 6});
    const json_t *plan =
        RUN_JSON(&r, 0, "plan", "--mask", mask, "--max-voxels", "150", "--halo", "1");
    assert_int_equal(count_cores(plan, 150, &halos), 8 * 7 * 6);
    assert_true(halos > 0);
    const json_t *report = RUN_JSON(&r, 0, "r2star", SCAN, OUT, "--max-voxels", "150", "--tv",
                                    "0.01", "--per-round", "1", "--iterations", "2");
    assert_true(json_equal(json_object_get(plan, "segments"), json_object_get(report, "segments")));
    plan = RUN_JSON(&r, 0, "plan", "--mask", mask, "--max-voxels", "150");
    assert_int_equal(count_cores(plan, 112, &halos), 8 * 7 * 6);
    assert_int_equal(halos, 0);
    RUN_JSON(&r, 2, "plan", "--mask", mask, "--max-voxels", "26", "--halo", "1");
    const double zeros[POSITIONS] = {0};
    plan =
        RUN_JSON(&r, 0, "plan", "--mask", IMAGE("empty.nii", .values = zeros), "--max-voxels", "9");
    assert_int_equal(count_cores(plan, 9, &halos), 0);
}

static void a_limit_splits_or_fails_with_1(void **state)
{
    (void)state;
    const json_t *report =
        RUN_JSON(&r, 0, "r2star", SCAN, OUT, "--limit", "20KiB", "--iterations", "2");
    size_t segments = json_array_size(json_object_get(report, "segments"));
    assert_true(segments > 1);
    report = RUN_JSON(&r, 0, "r2star", SCAN, OUT, "--limit", "20KiB", "--iterations", "2",
                      "--safety", "0.5");
    assert_true(json_array_size(json_object_get(report, "segments")) > segments);
    RUN_JSON(&r, 1, "r2star", SCAN, OUT, "--limit", "1KiB");
    assert_contains(r.err, "does not fit");
}

static void bad_options_are_named_and_write_nothing(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        {"--solver", "sgd", "adam or mcmc"},
        {"--tv", "-1", "--tv"},
        {"--tv", "nan", "--tv"},
        {"--iterations", "0", "--iterations"},
        {"--thin", "2", "--solver mcmc"},
        {"--tv-axes", "2", "goes with --tv"},
        {"--flip", "6", "no use"},
        {"--limit", "lots", "--limit"},
        {"--safety", "2", "--safety"},
        {"--bounds", "R2star=9:1", "lower bound first"},
        {"--bounds", "R2star=1,T1=1", "'T1' is not among"},
        {"--mask", "--json", "'--mask' needs a value"},
        {"16", "20ms", "join a list with commas"},
        {"--device", "cuda", "cuda"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_int_equal(RUN(&r, "r2star", SCAN, OUT, cases[i][0], cases[i][1]) == 2,
                         strcmp(cases[i][0], "--device") != 0);
        assert_int_not_equal(r.exit_status, 0);
        assert_contains(r.err, cases[i][2]);
    }
    assert_int_equal(RUN(&r, "mwi", SCAN, OUT), 2);
    assert_contains(r.err, "6 unknowns");
    assert_int_equal(RUN(&r, "r3star", SCAN, OUT), 2);
    assert_int_equal(RUN(&r, "phantom", "--tr", "25ms", OUT), 2);
    assert_contains(r.err, "--tr would be ignored");
    assert_int_equal(count_outputs(), 0);
}

static void every_command_has_help_with_an_example(void **state)
{
    (void)state;
    static const char *const words[] = {"help", "r2star", "r1r2star", "mwi", "plan", "phantom"};
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        assert_int_equal(RUN(&r, words[i], "--help"), 0);
        assert_contains(r.out, "Example:\n  voxfit ");
    }
}

static void a_phantom_is_fitted_with_no_options(void **state)
{
    (void)state;
    assert_int_equal(RUN(&r, "phantom", "r1r2star", "--shape", "6,7,6", "--te", "3,9ms", "--snr",
                         "inf", "--out", scratch_path("p")),
                     0);
    const json_t *report = RUN_JSON(
        &r, 0, "r1r2star", scratch_path("p/signal_001.nii.gz"), scratch_path("p/signal_002.nii.gz"),
        scratch_path("p/signal_003.nii.gz"), scratch_path("p/signal_004.nii.gz"), OUT);
    assert_true(count_at(report, "voxels") > 20);
    image about;
    const float *map;
    float truth[6 * 7 * 6];
    OK(read_image(scratch_path("p/truth/R1map.nii.gz"), &about, &map));
    memcpy(truth, map, sizeof truth);
    OK(read_image(scratch_path("new/out/R1map.nii.gz"), &about, &map));
    for (size_t i = 0; i < COUNT_OF(truth); i++)
        assert_true(fabsf(map[i] - truth[i]) < 1e-3F);
}

/* Each of these fits would take minutes. */
static void a_signal_ends_a_fit_and_leaves_nothing(void **state)
{
    (void)state;
    static const char *const cases[][4] = {{"--solver", "mcmc", "--seed", "1"},
                                           {"--tolerance", "0", "--tv", "0"},
                                           {"--tolerance", "0", "--tv", "0.01"}};
    for (size_t i = 0; i < 2 * COUNT_OF(cases); i++) {
        const char *const *c = cases[i / 2];
        int number = i % 2 ? SIGINT : SIGTERM;
        pid_t child = START(&r, "r2star", SCAN, OUT, c[0], c[1], c[2], c[3], "--iterations",
                            "10000000", "--max-voxels", i % 2 ? "200" : "1000");
        size_t size = 0;
        for (const void *text = ""; !memmem(text, size, "predicted", 9); usleep(2000))
            text = file_bytes(scratch_path("stderr"), &size);
        assert_int_equal(kill(child, number), 0);
        int status = await_program(&r, child);
        assert_true(WIFSIGNALED(status) && WTERMSIG(status) == number);
        assert_contains(r.err, "voxfit r2star: interrupted");
        assert_int_equal(count_outputs(), 0);
    }
}

/* The host device is a file too, so only `phantom` can be run with a limit on their size. */
static void a_write_that_fails_is_an_error(void **state)
{
    (void)state;
    struct rlimit before;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &before), 0);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){1000, before.rlim_max}), 0);
    pid_t child = START(&r, "phantom", "--shape", "12,12,12", OUT);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &before), 0);
    int status = await_program(&r, child);
    assert_true(WIFEXITED(status) && WEXITSTATUS(status) == 1);
    assert_contains(r.err, "cannot write");
    assert_int_equal(count_outputs(), 0);

    assert_int_equal(RUN(&r, "r2star", SCAN, OUT, "--iterations", "2"), 0);
    scratch_remove("new/out/R2starmap.nii.gz");
    scratch_remove("new/out/voxfit.json");
    assert_int_equal(mkdir(scratch_path("new/out/voxfit.json"), 0700), 0);
    assert_int_not_equal(RUN(&r, "r2star", SCAN, OUT, "--iterations", "2"), 0);
    assert_contains(r.err, "voxfit.json");
    assert_int_equal(count_outputs(), 4);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_fit_writes_maps_pictures_and_its_record),
        TEST(mcmc_has_its_maps_and_a_fifth_is_burn_in),
        TEST(doubtful_fits_get_a_note),
        TEST(plan_shows_the_split_of_a_fit),
        TEST(a_limit_splits_or_fails_with_1),
        TEST(bad_options_are_named_and_write_nothing),
        TEST(every_command_has_help_with_an_example),
        TEST(a_phantom_is_fitted_with_no_options),
        TEST(a_signal_ends_a_fit_and_leaves_nothing),
        TEST(a_write_that_fails_is_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
