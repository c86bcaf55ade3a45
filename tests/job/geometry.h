/* The geometry of domains and segments, worked out the slow and plain way; and random domains. */
#ifndef TEST_GEOMETRY_H
#define TEST_GEOMETRY_H

#include "support/fixture.h"

#include <stdlib.h>
#include <string.h>

#define NOWHERE SIZE_MAX

extern const size_t zeros[VRAMP_AXES];

size_t volume(const vramp_job_options *o, const size_t *extent);
bool inside(const vramp_job_options *o, size_t position);
bool has_halo(const vramp_job_options *o);
bool is_core(const vramp_job_options *o, const vramp_segment *s, size_t position);

/* The position of the box's place `index`. */
size_t position_in(const vramp_job_options *o, const size_t *origin, const size_t *extent,
                   size_t index);

/* The place in a box that is one `step`, which may be NULL, from a position; or NOWHERE. */
size_t index_in(const vramp_job_options *o, const size_t *origin, const size_t *extent,
                size_t position, const ptrdiff_t *step);

/* The alignment along an axis, and the halo as that rounds it. */
size_t cell_of(const vramp_job_options *o, size_t axis);
size_t halo_of(const vramp_job_options *o, size_t axis);
bool is_aligned(const vramp_job_options *o);

/* What is wrong with a segment's boxes and counts, or NULL. */
const char *segment_fault(const vramp_job_options *o, const vramp_segment *s);

typedef enum mask_kind {
    MASK_NONE,
    MASK_RANDOM,
    MASK_BLOBS,
    MASK_SPARSE,
    MASK_EMPTY
} mask_kind;

void add_mask(vramp_job_options *o, mask_kind kind);

/* Draws the shape, the mask, the halo, the layout, and now and then rules for the cuts. */
void draw_domain(vramp_job_options *o, size_t most_positions);

/* The longest that the box of a segment that cannot be split may be. */
size_t least_extent(const vramp_job_options *o, size_t axis);

/* Zeroed, and untouched until written. Both last until free_scratch. */
void *scratch(size_t bytes);
void *sparse_scratch(size_t bytes);
void free_scratch(void);

/* VRAMP_TEST_SEEDS asks for another count, and VRAMP_TEST_SEED for that seed alone. */
void for_each_seed(size_t count, void (*test)(void));

/* A teardown. */
int name_failed_seed(void **state);

uint64_t random_word(void);
size_t below(size_t bound);
size_t up_to(size_t largest); /* from 1, and as many in each doubling */
bool one_in(size_t n);

#endif
