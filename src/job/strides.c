#include "job/strides.h"

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/memory.h"

#include <string.h>

#define MOST_RANK 64
#define MOST_SPAN ((size_t)1 << 62)

static size_t magnitude(ptrdiff_t bytes)
{
    return bytes < 0 ? 0 - (size_t)bytes : (size_t)bytes;
}

static vramp_status check(const vramp_array *array, size_t bytes)
{
    if (!array->rank || array->rank > MOST_RANK || !array->shape || !array->strides)
        return vr_fail(VRAMP_ERROR_ARGUMENT,
                       "rank is %zu, shape is %s and strides is %s: give all three, for up to %d "
                       "axes",
                       array->rank, array->shape ? "set" : "NULL", array->strides ? "set" : "NULL",
                       MOST_RANK);
    size_t held = array->element_bytes, span = 0;
    for (size_t axis = 0; axis < array->rank; axis++) {
        size_t extent = array->shape[axis];
        held = vr_multiply(held, extent);
        span = vr_add(span, vr_multiply(vr_subtract(extent, 1), magnitude(array->strides[axis])));
        if (extent > 1 && !array->strides[axis] && array->role != VRAMP_INPUT)
            return vr_fail(VRAMP_ERROR_ARGUMENT, "data is written, but strides[%zu] is 0", axis);
    }
    if (held != bytes)
        return vr_fail(VRAMP_ERROR_ARGUMENT,
                       "shape holds %zu bytes, but the description makes it %zu", held, bytes);
    return span > MOST_SPAN ? vr_fail(VRAMP_ERROR_ARGUMENT, "strides overflow an address")
                            : VRAMP_OK;
}

static void add_axis(vr_strides *s, vr_stride next)
{
    vr_stride *last = s->count ? &s->axes[s->count - 1] : NULL;
    if (!last && next.bytes == (ptrdiff_t)s->run_bytes)
        s->run_bytes *= next.extent;
    else if (last && (size_t)next.bytes == (size_t)last->bytes * last->extent)
        last->extent *= next.extent;
    else
        s->axes[s->count++] = next;
}

vramp_status vr_strides_create(const vramp_array *array, size_t bytes, vr_strides **out)
{
    *out = NULL;
    VR_TRY(check(array, bytes));
    vr_strides *s = vr_alloc(sizeof *s + array->rank * sizeof *s->axes);
    if (!s)
        return vr_fail_memory();
    s->run_bytes = array->element_bytes;
    for (size_t axis = array->rank; bytes && axis--;)
        if (array->shape[axis] > 1)
            add_axis(s, (vr_stride){array->shape[axis], array->strides[axis]});
    if (s->count)
        *out = s;
    else
        vr_free(s);
    return VRAMP_OK;
}

/* Inlined with a constant `bytes`, each copy is one load and one store. */
static inline void copy_runs(char *to, ptrdiff_t to_step, const char *from, ptrdiff_t from_step,
                             size_t bytes, size_t runs)
{
    for (ptrdiff_t i = 0; i < (ptrdiff_t)runs; i++)
        memcpy(to + i * to_step, from + i * from_step, bytes);
}

static void copy_row(char *to, ptrdiff_t to_step, const char *from, ptrdiff_t from_step,
                     size_t bytes, size_t runs)
{
    if (!from)
        for (ptrdiff_t i = 0; i < (ptrdiff_t)runs; i++)
            memset(to + i * to_step, 0xFF, bytes);
    else if (bytes == 1)
        copy_runs(to, to_step, from, from_step, 1, runs);
    else if (bytes == 2)
        copy_runs(to, to_step, from, from_step, 2, runs);
    else if (bytes == 4)
        copy_runs(to, to_step, from, from_step, 4, runs);
    else if (bytes == 8)
        copy_runs(to, to_step, from, from_step, 8, runs);
    else
        copy_runs(to, to_step, from, from_step, bytes, runs);
}

/* Runs along the innermost axis, or a part of one run. */
typedef struct row {
    ptrdiff_t at;
    size_t bytes, runs;
} row;

static row row_at(const vr_strides *s, size_t offset, size_t left)
{
    size_t run = offset / s->run_bytes, into = offset % s->run_bytes;
    row r = {(ptrdiff_t)into, vr_min(s->run_bytes - into, left), 1};
    if (r.bytes == s->run_bytes)
        r.runs = vr_min(left / r.bytes, s->axes->extent - run % s->axes->extent);
    for (const vr_stride *axis = s->axes; run; run /= axis++->extent)
        r.at += (ptrdiff_t)(run % axis->extent) * axis->bytes;
    return r;
}

void vr_strides_read(const vr_strides *strides, const char *data, size_t offset, size_t bytes,
                     char *to)
{
    for (size_t done = 0; done < bytes;) {
        row r = row_at(strides, offset + done, bytes - done);
        copy_row(to + done, (ptrdiff_t)r.bytes, data + r.at, strides->axes->bytes, r.bytes, r.runs);
        done += r.bytes * r.runs;
    }
}

void vr_strides_write(const vr_strides *strides, char *data, size_t offset, size_t bytes,
                      const char *from)
{
    for (size_t done = 0; done < bytes;) {
        row r = row_at(strides, offset + done, bytes - done);
        copy_row(data + r.at, strides->axes->bytes, from ? from + done : NULL, (ptrdiff_t)r.bytes,
                 r.bytes, r.runs);
        done += r.bytes * r.runs;
    }
}
