#include "job/fields.h"

#include "base/error.h"
#include "base/memory.h"
#include "base/sized.h"
#include "device/tally.h"

#include <stdio.h>
#include <string.h>

#define KNOWN_FLAGS                                                                                \
    (VRAMP_ARRAY_CHANNELS_FIRST | VRAMP_ARRAY_PACKED | VRAMP_ARRAY_OVERWRITTEN |                   \
     VRAMP_ARRAY_ONE_TOTAL)
#define ALIGNMENT 256
#define MOST_ARRAYS 65536
#define MOST_NEIGHBOURS 65536
#define MOST_BYTES ((size_t)1 << 62)

static size_t aligned(size_t bytes)
{
    return bytes > MOST_BYTES ? SIZE_MAX : vr_round_up(bytes, ALIGNMENT);
}

size_t vr_field_bytes(const vr_field *field, size_t items)
{
    return aligned(vr_multiply(field->unit * field->planes, items));
}

static size_t sum_bytes(const vr_fields *fields, unsigned roles, size_t items)
{
    size_t bytes = 0;
    for (size_t i = 0; i < fields->count; i++)
        if (fields->items[i].role & roles)
            bytes = vr_add(bytes, vr_field_bytes(&fields->items[i], items));
    return bytes;
}

size_t vr_fields_in_bytes(const vr_fields *fields, size_t items)
{
    return sum_bytes(fields, VR_READ, items);
}

size_t vr_fields_out_bytes(const vr_fields *fields, size_t items)
{
    return vr_add(sum_bytes(fields, VR_WRITTEN, items),
                  vr_multiply(fields->tallies, sizeof(vr_tally)));
}

size_t vr_fields_most_items(const vr_fields *fields)
{
    _Static_assert(VR_TALLY_TERMS == INT32_MAX, "one bound serves neighbours and tallies");
    size_t most = fields->roles & VR_NEIGHBOURS ? VR_TALLY_TERMS : SIZE_MAX;
    for (const vr_field *f = fields->items; f < fields->items + fields->count; f++)
        if (f->totals)
            most = vr_min(most, VR_TALLY_TERMS / (f->channels / f->totals));
    return most;
}

static vramp_status describe_shape(vr_field *field, const vramp_array *array, const vr_grid *grid)
{
    field->element_bytes = array->element_bytes;
    field->channels = vr_max(array->channels, 1);
    field->packed = array->flags & VRAMP_ARRAY_PACKED;
    field->host_items = field->packed ? grid->items : grid->positions;
    size_t item_bytes = vr_multiply(field->element_bytes, field->channels);
    if (!item_bytes)
        return vr_fail(VRAMP_ERROR_ARGUMENT, "element_bytes is 0");
    if (vr_multiply(item_bytes, vr_max(field->host_items, sizeof(double))) > MOST_BYTES)
        return vr_fail(VRAMP_ERROR_ARGUMENT, "element_bytes, channels and shape overflow a size");
    bool first = array->flags & VRAMP_ARRAY_CHANNELS_FIRST;
    field->planes = first ? field->channels : vr_max(array->planes, 1);
    if (field->channels % field->planes || (first && array->planes))
        return vr_fail(VRAMP_ERROR_ARGUMENT, "planes is %zu, %s", array->planes,
                       first ? "but channels come first" : "which does not divide channels");
    field->unit = item_bytes / field->planes;
    field->bytes = item_bytes * field->host_items;
    bool one = array->flags & VRAMP_ARRAY_ONE_TOTAL;
    if (one && (first || !(field->role & VR_TOTALS) || field->channels > VR_TALLY_TERMS))
        return vr_fail(VRAMP_ERROR_ARGUMENT, "VRAMP_ARRAY_ONE_TOTAL is for totals whose channels "
                                             "come last, and are fewer than 2^31");
    if (field->role & VR_TOTALS) {
        if (field->element_bytes != sizeof(float) && field->element_bytes != sizeof(double))
            return vr_fail(VRAMP_ERROR_ARGUMENT,
                           "element_bytes is %zu, but totals are of floats or doubles",
                           field->element_bytes);
        field->totals = one ? 1 : field->channels;
        field->bytes = field->totals * sizeof(double);
    }
    if (array->bytes && array->bytes != field->bytes)
        return vr_fail(VRAMP_ERROR_ARGUMENT, "bytes is %zu, but the description makes it %zu",
                       array->bytes, field->bytes);
    return VRAMP_OK;
}

static vramp_status describe(vr_field *field, const vramp_array *array, const vr_grid *grid)
{
    if (array->role < VRAMP_INPUT || array->role > VRAMP_MAX)
        return vr_fail(VRAMP_ERROR_ARGUMENT, "role is %d, which is no vramp_role",
                       (int)array->role);
    if (array->flags & ~(uint64_t)KNOWN_FLAGS)
        return vr_fail(VRAMP_ERROR_ARGUMENT, "flags has unknown bits: %#llx",
                       (unsigned long long)array->flags);
    field->role = 1U << array->role;
    field->data = array->data;
    field->overwritten = array->flags & VRAMP_ARRAY_OVERWRITTEN;
    bool strided = array->rank || array->shape || array->strides;
    if ((strided || array->planes) && field->role & (VR_WHOLE | VR_TOTALS))
        return vr_fail(VRAMP_ERROR_ARGUMENT,
                       "only inputs, outputs and state may have planes or strides");
    if (field->role != VR_WHOLE) {
        VR_TRY(describe_shape(field, array, grid));
    } else if (!array->bytes || array->bytes > MOST_BYTES) {
        return vr_fail(VRAMP_ERROR_ARGUMENT, "bytes is %zu, but a whole array needs its size",
                       array->bytes);
    } else {
        field->unit = field->planes = 1;
        field->bytes = field->host_items = array->bytes;
    }
    if (!field->data && field->bytes)
        return vr_fail(VRAMP_ERROR_ARGUMENT, "data is NULL");
    return strided ? vr_strides_create(array, field->bytes, &field->strides) : VRAMP_OK;
}

/* The caller's structs are as far apart as the first one says. */
static vramp_status read_array(vr_field *field, const vramp_job_options *options, size_t index,
                               const vr_grid *grid)
{
    size_t stride = options->arrays->struct_size;
    vramp_array array;
    vramp_status status =
        vr_sized_read(&array, sizeof array, (const char *)options->arrays + index * stride);
    if (status == VRAMP_OK && array.struct_size != stride)
        status = vr_fail(VRAMP_ERROR_ARGUMENT, "struct_size is not the first array's");
    if (array.name)
        snprintf(field->label, sizeof field->label, "arrays[%zu] (%.60s)", index, array.name);
    else
        snprintf(field->label, sizeof field->label, "arrays[%zu]", index);
    if (status == VRAMP_OK)
        status = describe(field, &array, grid);
    if (status != VRAMP_OK)
        vr_error_prefix("%s", field->label);
    return status;
}

static bool overlaps(const vr_field *field, const void *memory, size_t bytes)
{
    uintptr_t ours = (uintptr_t)field->data, theirs = (uintptr_t)memory;
    return field->bytes && bytes && (ours - theirs < bytes || theirs - ours < field->bytes);
}

static vramp_status check_overlaps(const vr_fields *fields, const vr_grid *grid)
{
    for (const vr_field *a = fields->items; a < fields->items + fields->count; a++) {
        if (!(a->role & VR_WRITTEN) || a->strides)
            continue;
        if (grid->mask && overlaps(a, grid->mask, grid->positions))
            return vr_fail(VRAMP_ERROR_ARGUMENT, "%s: data is written, and overlaps the mask",
                           a->label);
        for (const vr_field *b = fields->items; b < fields->items + fields->count; b++)
            if (a != b && !b->strides && overlaps(a, b->data, b->bytes))
                return vr_fail(VRAMP_ERROR_ARGUMENT,
                               "%s: data is written, and overlaps %s; to work in place, use one "
                               "array as VRAMP_STATE",
                               a->label, b->label);
    }
    return VRAMP_OK;
}

static vramp_status read_step(vr_step *step, const vr_domain *domain,
                              const vramp_job_options *options, size_t index)
{
    if (!options->neighbour_steps) {
        step->along[domain->first_axis + index / 2] = index % 2 ? 1 : -1;
        step->absent = !options->halo[index / 2];
        return VRAMP_OK;
    }
    for (size_t axis = 0; axis < options->dimensions; axis++) {
        size_t at = index * options->dimensions + axis;
        ptrdiff_t along = options->neighbour_steps[at];
        size_t distance = along < 0 ? 0 - (size_t)along : (size_t)along;
        if (distance > options->halo[axis])
            return vr_fail(VRAMP_ERROR_ARGUMENT,
                           "neighbour_steps[%zu] is %td, but halo[%zu] is %zu", at, along, axis,
                           options->halo[axis]);
        step->along[domain->first_axis + axis] = along;
        step->absent |= distance >= options->shape[axis];
    }
    return VRAMP_OK;
}

static vramp_status read_steps(vr_fields *fields, const vr_domain *domain,
                               const vramp_job_options *options)
{
    bool wanted = domain->packed && domain->has_halo;
    if (!options->neighbour_steps != !options->neighbour_count ||
        options->neighbour_count > MOST_NEIGHBOURS)
        return vr_fail(VRAMP_ERROR_ARGUMENT, "neighbour_count is %zu, and neighbour_steps is %s",
                       options->neighbour_count, options->neighbour_steps ? "set" : "NULL");
    if (options->neighbour_steps && !wanted)
        return vr_fail(VRAMP_ERROR_ARGUMENT, "neighbour_steps needs VRAMP_JOB_PACKED and a halo");
    if (!wanted)
        return VRAMP_OK;
    fields->step_count =
        options->neighbour_steps ? options->neighbour_count : 2 * options->dimensions;
    fields->steps = vr_alloc(fields->step_count * sizeof *fields->steps);
    if (!fields->steps)
        return vr_fail_memory();
    for (size_t i = 0; i < fields->step_count; i++)
        VR_TRY(read_step(&fields->steps[i], domain, options, i));
    return VRAMP_OK;
}

static void add_geometry(vr_fields *fields, unsigned role, size_t unit, size_t planes)
{
    fields->items[fields->count++] = (vr_field){.role = role, .unit = unit, .planes = planes};
    fields->roles |= role;
}

vramp_status vr_fields_init(vr_fields *fields, const vr_domain *domain,
                            const vramp_job_options *options)
{
    if ((options->array_count && !options->arrays) || options->array_count > MOST_ARRAYS)
        return vr_fail(VRAMP_ERROR_ARGUMENT, "array_count is %zu, and arrays is %s",
                       options->array_count, options->arrays ? "set" : "NULL");
    fields->items = vr_alloc((options->array_count + 2) * sizeof *fields->items);
    if (!fields->items)
        return vr_fail_memory();
    for (; fields->count < options->array_count; fields->count++) {
        vr_field *field = &fields->items[fields->count];
        VR_TRY(read_array(field, options, fields->count, &domain->grid));
        fields->roles |= field->role;
        fields->tallies = vr_add(fields->tallies, field->totals);
        if (field->role == VR_STATE)
            fields->state_bytes = vr_add(fields->state_bytes, field->unit * field->planes);
        if (field->role == VR_WHOLE)
            fields->whole_bytes = vr_add(fields->whole_bytes, vr_field_bytes(field, field->bytes));
    }
    VR_TRY(check_overlaps(fields, &domain->grid));
    VR_TRY(read_steps(fields, domain, options));

    if (!domain->packed && (domain->grid.mask || (domain->has_halo && fields->tallies)))
        add_geometry(fields, VR_KINDS, sizeof(uint8_t), 1);
    if (domain->packed && !(options->flags & VRAMP_JOB_NO_POSITIONS))
        add_geometry(fields, VR_POSITIONS, sizeof(uint64_t), 1);
    if (fields->step_count)
        add_geometry(fields, VR_NEIGHBOURS, sizeof(int32_t), fields->step_count);
    return VRAMP_OK;
}

void vr_fields_destroy(vr_fields *fields)
{
    for (size_t i = 0; i < fields->count; i++)
        vr_free(fields->items[i].strides);
    vr_free(fields->items);
    vr_free(fields->steps);
}
