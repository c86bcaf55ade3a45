/* A job's fields: the user's arrays, then those that the library makes for each segment. On the
 * device they lie in two blocks, one for what a callback reads and one for what it writes. */
#ifndef VR_FIELDS_H
#define VR_FIELDS_H

#include "job/domain.h"
#include "job/strides.h"

/* Roles as bits, so that a set of them is a mask. The first seven are 1 << vramp_role. */
enum {
    VR_INPUT = 1 << VRAMP_INPUT,
    VR_OUTPUT = 1 << VRAMP_OUTPUT,
    VR_STATE = 1 << VRAMP_STATE,
    VR_WHOLE = 1 << VRAMP_WHOLE,
    VR_SUM = 1 << VRAMP_SUM,
    VR_MIN = 1 << VRAMP_MIN,
    VR_MAX = 1 << VRAMP_MAX,
    VR_KINDS = VR_MAX << 1,
    VR_POSITIONS = VR_MAX << 2,
    VR_NEIGHBOURS = VR_MAX << 3,

    VR_TOTALS = VR_SUM | VR_MIN | VR_MAX,
    VR_GEOMETRY = VR_KINDS | VR_POSITIONS | VR_NEIGHBOURS,
    VR_READ = VR_INPUT | VR_STATE | VR_GEOMETRY,
    VR_WRITTEN = VR_OUTPUT | VR_STATE | VR_TOTALS
};

/* `planes` arrays, in each of which an item has `unit` bytes. */
typedef struct vr_field {
    unsigned role;
    size_t unit, planes;
    size_t element_bytes, channels;
    size_t totals; /* 0, 1 or its channels */
    char *data;
    vr_strides *strides; /* of `data`; NULL if its elements lie side by side */
    size_t bytes;        /* of `data` */
    size_t host_items;   /* in a plane of it */
    bool packed, overwritten;
    char label[96];
} vr_field;

/* Where an item's neighbour lies. */
typedef struct vr_step {
    ptrdiff_t along[VR_AXES];
    bool absent;
} vr_step;

typedef struct vr_fields {
    vr_field *items;
    size_t count;
    unsigned roles;     /* that any has */
    size_t tallies;     /* the totals of all */
    size_t state_bytes; /* of an item */
    size_t whole_bytes; /* on a device */
    vr_step *steps;
    size_t step_count;
} vr_fields;

/* Checks the arrays and the neighbours. `fields` is zeroed, and can be destroyed even if this
 * fails. */
vramp_status vr_fields_init(vr_fields *fields, const vr_domain *domain,
                            const vramp_job_options *options);
void vr_fields_destroy(vr_fields *fields);

/* These stop at SIZE_MAX. A field takes a multiple of 256 bytes. */
size_t vr_field_bytes(const vr_field *field, size_t items);
size_t vr_fields_in_bytes(const vr_fields *fields, size_t items);
size_t vr_fields_out_bytes(const vr_fields *fields, size_t items); /* the tallies come last */

static inline size_t vr_fields_bytes(const vr_fields *fields, size_t items)
{
    return vr_add(vr_fields_in_bytes(fields, items), vr_fields_out_bytes(fields, items));
}

/* The most items in a segment that can be indexed and summed. */
size_t vr_fields_most_items(const vr_fields *fields);

#endif
