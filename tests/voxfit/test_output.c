/* What voxfit writes: maps, pictures and phantoms, and what a failure leaves behind. */
#include "harness.h"

#include "base/interrupt.h"
#include "files/results.h"
#include "phantom/phantom_write.h"

#include <glob.h>
#include <nifti1.h>
#include <nifti2.h>
#include <png.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#define OK(call) assert_int_equal(call, VRAMP_OK)
#define VOXELS_AT (sizeof(nifti_1_header) + 4)

static const voxfit_parameter parameters[] = {
    {"Rate", "1/s", 0, 500, 10, 40, VOXFIT_SMOOTH},
    {"Size", "a.u.", 1e-3F, 1e4F, 1, 1.5F, VOXFIT_AMPLITUDE},
};

static void decay(const float *p, const voxfit_point *points, int count, float b1, float *scratch,
                  float *signal)
{
    (void)scratch;
    for (int i = 0; i < count; i++)
        signal[i] = b1 * p[1] * expf(-points[i].te * p[0]);
}

static size_t no_scratch(int count)
{
    (void)count;
    return 0;
}

static const voxfit_model model = {.name = "decay",
                                   .needs = VOXFIT_TE,
                                   .parameters = parameters,
                                   .parameter_count = 2,
                                   .scratch_floats = no_scratch,
                                   .simulate = decay};
static const voxfit_point echoes[] = {{.te = 0.004F}, {.te = 0.012F}, {.te = 1}};

static phantom brain(size_t x, size_t y, size_t z)
{
    return (phantom){.model = &model, .shape = {x, y, z}, .points = echoes, .count = 3};
}

/* For long tests whose threads shorter ones have too. */
static void skip_under_tsan(void)
{
    if (THREAD_SANITIZED)
        skip();
}

static int remove_out(void **state)
{
    (void)state;
    scratch_remove("out");
    return 0;
}

static size_t count_files(const char *pattern)
{
    glob_t found = {0};
    glob(scratch_path(pattern), 0, NULL, &found);
    size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

/* Unpacked, if it is gzip, and so with its checksum tested. Valid until the next call. */
static const void *contents(const char *name, size_t *size)
{
    static _Alignas(double) char bytes[8 << 20];
    gzFile file = gzopen(scratch_path(name), "rb");
    assert_non_null(file);
    int got = gzread(file, bytes, sizeof bytes);
    assert_in_range(got, 1, sizeof bytes - 1);
    assert_int_equal(gzclose(file), Z_OK);
    bytes[got] = '\0';
    if (size)
        *size = (size_t)got;
    return bytes;
}

static const float *volume(const char *name)
{
    return (const float *)contents(name, NULL) + VOXELS_AT / sizeof(float);
}

/* A full grid whose values are scale * position. */
static scan ramp(size_t x, size_t y, size_t z, float scale)
{
    scan input = {.grid = {.shape = {x, y, z}, .spacing = {1, 1, 1}}, .voxels = x * y * z};
    input.mask = malloc(input.voxels);
    input.signal = malloc(input.voxels * sizeof(float));
    assert_true(input.mask && input.signal);
    for (size_t i = 0; input.mask && input.signal && i < input.voxels; i++) {
        input.mask[i] = 1;
        input.signal[i] = scale * (float)i;
    }
    return input;
}

/* Writes the first volume as the maps A, with a picture, and B. */
static vramp_status write_maps(const scan *input)
{
    const map maps[] = {{"A", "1/s", input->signal, true}, {"B", "", input->signal, false}};
    json_t *record = json_pack("{s:f}", "third", 1.0 / 3);
    folder *out = NULL;
    OK(folder_open(scratch_path("out"), &out));
    vramp_status status = results_write(out, input, maps, 2, record);
    folder_close(out);
    json_decref(record);
    return status;
}

static void i7_both_forms_are_kept_and_values_are_not_scaled(void **state)
{
    (void)state;
    scan input = ramp(5, 4, 3, 1e-4F);
    input.grid = (geometry){{5, 4, 3}, {0.5, 2, 3}, NIFTI_UNITS_MICRON,
                            1,         4,           {0.5, -0.25, 0.125},
                            {7, 8, 9}, -1,          {{0, 2, 0, 1}, {-0.5, 0, 0, 2}, {0, 0, 3, 3}}};
    mode_t before = umask(027);
    OK(write_maps(&input));
    umask(before);
    size_t size = 0;
    const nifti_1_header *h = contents("out/A.nii.gz", &size);
    assert_int_equal(size, VOXELS_AT + 60 * sizeof(float));
    assert_string_equal(h->magic, "n+1");
    assert_string_equal(h->descrip, "voxfit A (1/s)");
    assert_memory_equal(h->dim, ((short[]){3, 5, 4, 3, 1, 1, 1, 1}), sizeof h->dim);
    assert_true(h->sizeof_hdr == 348 && h->datatype == DT_FLOAT32 && h->bitpix == 32);
    assert_true(h->qform_code == 1 && h->sform_code == 4 && h->xyzt_units == NIFTI_UNITS_MICRON);
    static const float spacing_and_scale[] = {-1, 0.5F, 2, 3, 1, 1, 1, 1, 352, 1, 0},
                       forms[] = {0.5F, -0.25F, 0.125F, 7, 8, 9, 0, 2, 0,
                                  1,    -0.5F,  0,      0, 2, 0, 0, 3, 3};
    assert_memory_equal(h->pixdim, spacing_and_scale, sizeof spacing_and_scale);
    assert_memory_equal(&h->quatern_b, forms, sizeof forms);
    assert_memory_equal(volume("out/A.nii.gz"), input.signal, 60 * sizeof(float));
    assert_string_equal(contents("out/" RECORD_NAME, NULL), "{\n  \"third\": 0.333333333333\n}\n");
    struct stat about;
    assert_int_equal(stat(scratch_path("out/A.png"), &about), 0);
    assert_int_equal(about.st_mode & 0777, 0640);
    scan_free(&input);
}

static void an_axis_too_long_for_nifti_1_gives_nifti_2(void **state)
{
    (void)state;
    scan input = ramp(1, 32768, 1, 1);
    OK(write_maps(&input));
    const nifti_2_header *h = contents("out/B.nii.gz", NULL);
    assert_true(h->sizeof_hdr == 540 && h->dim[2] == 32768 && h->vox_offset == 544);
    assert_memory_equal((const char *)h + 544, input.signal, 32768 * sizeof(float));
    scan_free(&input);
}

static void outside_is_zero_and_flagged_is_nan_in_every_slab(void **state)
{
    (void)state;
    scan input = ramp(100, 100, 60, 1);
    size_t positions = input.voxels;
    input.flagged = malloc(positions);
    assert_non_null(input.flagged);
    for (size_t i = 0; input.flagged && i < positions; i++) {
        input.mask[i] = i % 3 == 0;
        input.flagged[i] = i % 3 == 1;
    }
    input.voxels /= 3;
    OK(write_maps(&input));
    const float *v = volume("out/B.nii.gz");
    for (size_t i = 0; i < input.voxels; i++, v += 3)
        assert_true(v[0] == (float)i && isnan(v[1]) && v[2] == 0);
    scan_free(&input);
}

static void assert_old_results_alone(size_t files)
{
    assert_int_equal(count_files("out/*"), files);
    assert_int_equal(count_files("out/.??*"), 0);
    assert_true(volume("out/A.nii.gz")[1] == 2);
}

static void a_failed_write_leaves_the_old_results(void **state)
{
    (void)state;
    scan old = ramp(4, 4, 4, 2), input = ramp(30, 30, 30, 0.37F);
    OK(write_maps(&old));
    struct rlimit before;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &before), 0);
    signal(SIGXFSZ, SIG_IGN);
    for (rlim_t bytes = 0;; bytes = (THREAD_SANITIZED ? 100 : 3) * bytes + 5) {
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){bytes, before.rlim_max});
        vramp_status status = write_maps(&input);
        setrlimit(RLIMIT_FSIZE, &before);
        if (status == VRAMP_OK) {
            assert_true(bytes > 10000);
            break;
        }
        assert_int_equal(status, VRAMP_ERROR_CALLBACK);
        assert_contains(vramp_error_message(), "out/A.nii.gz': File too large");
        assert_old_results_alone(4);
    }
    assert_true(volume("out/A.nii.gz")[1] == 0.37F);
    assert_int_equal(count_files("out/.??*"), 0);

    OK(write_maps(&old));
    assert_int_equal(unlink(scratch_path("out/" RECORD_NAME)), 0);
    assert_int_equal(mkdir(scratch_path("out/" RECORD_NAME), 0777), 0);
    assert_int_equal(write_maps(&input), VRAMP_ERROR_ARGUMENT);
    assert_old_results_alone(4);
    scan_free(&old);
    scan_free(&input);
}

static void folders_are_made_shared_and_refused(void **state)
{
    (void)state;
    folder *first = NULL, *second = NULL;
    folder_file *file = NULL;
    OK(folder_open(scratch_path("out/a//b/"), &first));
    OK(folder_open(scratch_path("out/a/b"), &second));
    folder_close(first);
    assert_int_equal(count_files("out"), 0);
    OK(folder_add(second, "same", &file));
    OK(folder_open(scratch_path("out/a/b"), &first));
    OK(folder_add(first, "same", &file));
    OK(folder_append(file, "first", 5));
    assert_int_equal(count_files("out/a/b/*"), 0);
    OK(folder_commit(first));
    folder_close(first);
    folder_close(second);
    assert_string_equal(contents("out/a/b/same", NULL), "first");

    assert_int_equal(folder_open(scratch_path("out/a/b/same/c"), &first), VRAMP_ERROR_ARGUMENT);
    assert_contains(vramp_error_message(), "same' is a file");
    assert_int_equal(folder_open("", &first), VRAMP_ERROR_ARGUMENT);
}

static void inputs_are_spared(void **state)
{
    (void)state;
    const map maps[] = {{.name = "A"}, {.name = "B"}};
    folder *out = NULL;
    OK(folder_open(scratch_path("out"), &out));
    const char *input = scratch_text("out/B.nii.gz", "data"), *link = scratch_path("out/link");
    assert_int_equal(symlink(input, link), 0);
    OK(results_spare(out, maps, 1, input));
    OK(results_spare(out, maps, 2, scratch_text("out/C.nii.gz", "data")));
    assert_int_equal(results_spare(out, maps, 2, input), VRAMP_ERROR_ARGUMENT);
    assert_int_equal(results_spare(out, maps, 2, link), VRAMP_ERROR_ARGUMENT);
    assert_contains(vramp_error_message(), link);
    folder_close(out);
}

typedef struct patch {
    size_t pixels, x, y; /* the count, and the first from the top left */
} patch;

static patch find_colour(const scan *input, uint8_t red, uint8_t green, uint8_t blue)
{
    static uint8_t pixels[1400 * 600][3];
    OK(write_maps(input));
    png_image image = {.version = PNG_IMAGE_VERSION};
    assert_true(png_image_begin_read_from_file(&image, scratch_path("out/A.png")));
    assert_true(image.width <= 1400 && image.height <= 600 && image.format == PNG_FORMAT_RGB);
    assert_true(png_image_finish_read(&image, NULL, pixels, 0, NULL));
    patch found = {0};
    /* Below the title. */
    for (size_t i = (size_t)40 * image.width; i < (size_t)image.width * image.height; i++)
        if (!memcmp(pixels[i], (uint8_t[]){red, green, blue}, 3) && found.pixels++ == 0)
            found = (patch){1, i % image.width, i / image.width};
    return found;
}

static void pictures_are_upright_and_to_scale(void **state)
{
    (void)state;
    skip_under_tsan();
    /* One slice, 3 by 6 mm, with a NaN in its first corner. */
    scan input = ramp(3, 3, 1, 1);
    input.grid.spacing[1] = 2;
    input.signal[0] = NAN;
    patch plain = find_colour(&input, 255, 40, 40);
    assert_int_equal(plain.pixels, 60 * 120);
    assert_true(find_colour(&input, 253, 231, 37).pixels >= 60 * 120);
    assert_int_equal(find_colour(&input, 150, 150, 150).pixels, 0);

    input.grid.sform_code = 1;
    memcpy(input.grid.sform, (double[3][4]){{-1}, {0, -2}, {0, 0, 1}}, sizeof input.grid.sform);
    patch turned = find_colour(&input, 255, 40, 40);
    assert_int_equal(turned.x, plain.x + 120);
    assert_int_equal(turned.y, plain.y - 240);
    assert_true(find_colour(&input, 150, 150, 150).pixels > 0);
    scan_free(&input);
}

static void one_voxel_makes_a_picture(void **state)
{
    (void)state;
    skip_under_tsan();
    static const float values[] = {7, 0, -1e-4F, 3e38F, 1e-44F, INFINITY, NAN};
    scan input = ramp(1, 1, 1, 1);
    for (size_t i = 0; i < COUNT_OF(values); i++) {
        input.signal[0] = values[i];
        assert_int_equal(find_colour(&input, 255, 40, 40).pixels,
                         isnan(values[i]) ? 3 * 360 * 360 : 0);
    }
    scan_free(&input);
}

static void the_phantom_is_a_brain_at_any_size(void **state)
{
    (void)state;
    skip_under_tsan();
    static const size_t cases[][5] = {
        {1, 1, 1, 1, 1}, {2, 2, 2, 1, 7}, {197, 233, 189, 1880000, 1920000}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        phantom subject = brain(cases[i][0], cases[i][1], cases[i][2]);
        subject.snr = INFINITY;
        scan made;
        float *truth = NULL;
        OK(phantom_scan(&subject, &made, &truth));
        assert_in_range(made.voxels, cases[i][3], cases[i][4]);
        for (size_t v = 0; v < made.voxels; v += 7) {
            float rate = truth[v], size = truth[made.voxels + v];
            assert_true(rate >= 10 && rate <= 40 && size >= 1000 && size <= 1500);
            assert_true(fabsf(made.signal[v] - size * expf(-0.004F * rate)) < 1e-3F);
        }
        scan_free(&made);
        free(truth);
    }
}

static void the_noise_is_rician_at_the_stated_level(void **state)
{
    (void)state;
    phantom subject = brain(50, 50, 50);
    subject.signal = 1e-4;
    scan noisy, other, clean;
    double sigma = 0, squares = 0, level = 0, floor = 0, shared = 0;
    OK(phantom_noise(&subject, &sigma));
    OK(phantom_scan(&subject, &noisy, NULL));
    subject.seed = 1;
    OK(phantom_scan(&subject, &other, NULL));
    subject.snr = INFINITY;
    OK(phantom_scan(&subject, &clean, NULL));
    size_t n = clean.voxels;
    double share = 1 / (double)n;
    for (size_t v = 0; v < n; v++) {
        double error = (noisy.signal[v] - clean.signal[v]) / sigma;
        squares += share * error * error;
        shared += share * error *
                  (other.signal[v] - clean.signal[v] + noisy.signal[n + v] - clean.signal[n + v]) /
                  sigma;
        level += share * clean.signal[v] / sigma;
        floor += share * noisy.signal[2 * n + v] / sigma;
    }
    assert_true(fabs(squares - 1) < 0.03 && fabs(shared) < 0.03 && fabs(level - 50) < 1);
    assert_true(fabs(floor - sqrt(M_PI / 2)) < 0.02);
    scan_free(&noisy);
    scan_free(&other);
    scan_free(&clean);
}

static vramp_status write_phantom(const phantom *subject, void (*progress)(double))
{
    folder *out = NULL;
    double sigma = 0;
    size_t voxels = 0;
    OK(phantom_noise(subject, &sigma));
    OK(folder_open(scratch_path("out"), &out));
    vramp_status status = phantom_write(subject, sigma, out, progress, &voxels);
    folder_close(out);
    return status;
}

static void assert_unpacked(const char *name, const scan *made, const float *values)
{
    const float *found = volume(name);
    size_t wrong = 0;
    for (size_t i = 0; i < geometry_positions(&made->grid); i++)
        wrong += found[i] != (made->mask[i] ? *values++ : 0);
    assert_int_equal(wrong, 0);
}

static void the_phantom_is_the_same_in_files_as_in_memory(void **state)
{
    (void)state;
    phantom subject = brain(90, 100, 101);
    scan made;
    float *truth = NULL;
    OK(phantom_scan(&subject, &made, &truth));
    OK(write_phantom(&subject, NULL));
    assert_unpacked("out/signal_002.nii.gz", &made, made.signal + made.voxels);
    assert_unpacked("out/truth/Size.nii.gz", &made, truth + made.voxels);
    assert_memory_equal(volume("out/mask.nii.gz"), made.mask, geometry_positions(&made.grid));
    assert_string_equal(contents("out/signal_002.json", NULL), "{\n  \"EchoTime\": 0.012\n}\n");
    subject.count = 2;
    assert_int_equal(write_phantom(&subject, NULL), VRAMP_ERROR_ARGUMENT);
    assert_contains(vramp_error_message(), "signal_003.nii.gz");
    scan_free(&made);
    free(truth);
}

static void interrupt_when_begun(double fraction)
{
    if (fraction > 0)
        raise(SIGTERM);
}

/* It comes last: an interrupt cannot be taken back. */
static void an_interrupt_leaves_nothing(void **state)
{
    (void)state;
    phantom subject = brain(90, 100, 101);
    interrupt_catch();
    assert_int_equal(write_phantom(&subject, interrupt_when_begun), VRAMP_ERROR_CANCELLED);
    assert_int_equal(count_files("out"), 0);
}

#define TEST(name) cmocka_unit_test_teardown(name, remove_out)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(i7_both_forms_are_kept_and_values_are_not_scaled),
        TEST(an_axis_too_long_for_nifti_1_gives_nifti_2),
        TEST(outside_is_zero_and_flagged_is_nan_in_every_slab),
        TEST(a_failed_write_leaves_the_old_results),
        TEST(folders_are_made_shared_and_refused),
        TEST(inputs_are_spared),
        TEST(pictures_are_upright_and_to_scale),
        TEST(one_voxel_makes_a_picture),
        TEST(the_phantom_is_a_brain_at_any_size),
        TEST(the_noise_is_rician_at_the_stated_level),
        TEST(the_phantom_is_the_same_in_files_as_in_memory),
        TEST(an_interrupt_leaves_nothing),
    };
    return cmocka_run_group_tests(tests, harness_setup, harness_teardown);
}
