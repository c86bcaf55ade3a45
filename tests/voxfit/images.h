/* Test images, written with none of voxfit's code, and ways to read them with it. */
#ifndef VRAMP_TESTS_VOXFIT_IMAGES_H
#define VRAMP_TESTS_VOXFIT_IMAGES_H

#include "harness.h"

#include "files/nifti_read.h"
#include "files/scan.h"

#include <nifti1.h>

#define SPOILED (VOXFIT_TE | VOXFIT_TR | VOXFIT_FLIP)
#define SPOILED_AT(te, tr, flip) .needs = SPOILED, .protocol = {te, tr, flip, NULL}
#define POSITIONS ((size_t)24) /* of the default grid */

typedef enum version {
    NIFTI_1,
    NIFTI_2,
    ANALYZE
} version;

/* Zero means default. */
typedef struct recipe {
    version version;
    bool big_endian;
    int type;           /* float32 */
    int64_t shape[5];   /* 4x3x2 */
    int64_t volumes;    /* short for shape[3] */
    int64_t claimed[5]; /* each that is set goes in the header instead */
    const double *values;
    double level; /* without `values`, voxel i of volume v is level + 1000 - 100 v + i */
    double slope, intercept;
    double offset;      /* vox_offset; the gap is filled with junk */
    double spacing;     /* 2 */
    double shift;       /* along x */
    double turn;        /* about z, in radians */
    double sform_shift; /* as a registration leaves it */
    int unit, intent;
    bool no_qform, no_sform;
} recipe;

/* The name chooses: .hdr writes an .img too, and .gz compresses. Gives the path. */
const char *write_image(const char *name, const recipe *wanted);
#define IMAGE(name, ...) write_image(name, &(recipe){__VA_ARGS__})

/* A file's bytes as they are, valid until the next call. */
unsigned char *file_bytes(const char *path, size_t *size);

/* All the values of a file, valid until the next call. */
vramp_status read_image(const char *path, image *about, const float **values);

/* What the last read_scan gave, and what it printed. */
extern scan got;
extern char notes[4096];

/* `names` are in the scratch folder unless they have a slash, and are parted by spaces. `mask` and
 * `b1` are paths. `needs` is VOXFIT_TE by default. */
vramp_status read_scan(const char *names, scan_request request);
#define READ(names, ...) read_scan(names, (scan_request){__VA_ARGS__})

/* Each test gets an empty scratch folder. */
int images_teardown(void **state);
#define TEST(name) cmocka_unit_test_setup_teardown(name, harness_setup, images_teardown)

/* These report the caller's line. */
#define OK(call) assert_string_equal((call) == VRAMP_OK ? "" : vramp_error_message(), "")
#define REFUSED(call, ...)                                                                         \
    assert_string_equal(unlike_refusal(call, (const char *const[]){__VA_ARGS__, NULL}), "")
#define NEAR(value, expected)                                                                      \
    assert_true(fabs((double)(value) - (expected)) <= 1e-6 * fabs((double)(expected)))

/* Empty if the status is that of bad input, and the message has all the parts. */
const char *unlike_refusal(vramp_status status, const char *const *parts);

#endif
