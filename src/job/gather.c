#include "job/gather.h"

#include "job/neighbours.h"

#include <string.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#define LEAST_STREAMED 1024

/* For results that nobody reads soon: stores that pass the cache by need not read each line first,
 * which is a third of a copy's traffic. */
static void copy_past_cache(char *to, const char *from, size_t bytes)
{
#ifdef __SSE2__
    if (bytes >= LEAST_STREAMED) {
        size_t at = vr_round_up((uintptr_t)to, VR_CACHE_LINE) - (uintptr_t)to;
        memcpy(to, from, at);
        for (; bytes - at >= VR_CACHE_LINE; at += VR_CACHE_LINE)
            for (size_t i = at; i < at + VR_CACHE_LINE; i += sizeof(__m128i))
                _mm_stream_si128((__m128i *)(to + i), _mm_loadu_si128((const __m128i *)(from + i)));
        memcpy(to + at, from + at, bytes - at);
        return;
    }
#endif
    memcpy(to, from, bytes);
}

static void finish_copies_past_cache(void)
{
#ifdef __SSE2__
    _mm_sfence();
#endif
}

typedef struct mover {
    const vr_field *field;
    char *buffer;
    size_t places;
    bool gathers;
} mover;

static inline void move_run(const mover *m, char *host, size_t index, size_t place, size_t count)
{
    size_t unit = m->field->unit;
    const vr_strides *strides = host == m->field->data ? m->field->strides : NULL;
    for (size_t plane = 0; count && plane < m->field->planes; plane++) {
        size_t offset = (plane * m->field->host_items + index) * unit;
        char *ours = m->buffer + (plane * m->places + place) * unit;
        if (strides && m->gathers)
            vr_strides_read(strides, host, offset, count * unit, ours);
        else if (strides)
            vr_strides_write(strides, host, offset, count * unit, ours);
        else if (m->gathers)
            memcpy(ours, host + offset, count * unit);
        else
            copy_past_cache(host + offset, ours, count * unit);
    }
}

/* Returns the span's items. */
static size_t move_by_mask(const mover *m, const vr_cargo *cargo, const vr_route *route,
                           size_t first, size_t end, size_t place)
{
    const vr_grid *grid = route->grid;
    bool packed = m->field->packed;
    size_t rank = packed ? vr_grid_rank(grid, first) : 0, items = 0;
    if (packed && route->packed) {
        items = vr_grid_count_range(grid, first, end);
        move_run(m, cargo->host, rank, place, items);
        return items;
    }
    for (size_t at = first; at < end;) {
        size_t gap = at, run = vr_grid_next_run(grid, &at, end);
        if (m->gathers && !packed && !route->packed)
            move_run(m, m->field->data, gap, place + (gap - first), at - gap);
        move_run(m, cargo->host, packed ? rank + items : at,
                 place + (route->packed ? items : at - first), run);
        items += run;
        at += run;
    }
    return items;
}

static void move(const mover *m, const vr_cargo *cargo, vr_walk walk)
{
    const vr_route *route = walk.route;
    bool whole_rows =
        m->gathers && !route->packed && !m->field->packed && cargo->host == m->field->data;
    vr_span span;
    for (size_t place = 0; vr_walk_next(&walk, &span);) {
        size_t first = m->gathers ? span.first : span.clip_first;
        size_t end = m->gathers ? span.end : span.clip_end, items = end - first;
        if (whole_rows || !route->grid->mask)
            move_run(m, cargo->host, first, place + (first - span.first), items);
        else if (items)
            items = move_by_mask(m, cargo, route, first, end, place + (first - span.first));
        place += route->packed ? items : span.end - span.first;
    }
}

static void make_kinds(vr_walk walk, uint8_t *kinds)
{
    const uint8_t *mask = walk.route->grid->mask;
    for (vr_span span; vr_walk_next(&walk, &span);) {
        size_t length = span.end - span.first;
        memset(kinds, VRAMP_KIND_HALO, length);
        memset(kinds + (span.clip_first - span.first), VRAMP_KIND_CORE,
               span.clip_end - span.clip_first);
        for (size_t at = span.first; mask && at < span.end;) {
            size_t gap = at, run = vr_grid_next_run(walk.route->grid, &at, span.end);
            memset(kinds + (gap - span.first), VRAMP_KIND_OUTSIDE, at - gap);
            at += run;
        }
        kinds += length;
    }
}

static void make_positions(vr_walk walk, uint64_t *positions)
{
    for (vr_span span; vr_walk_next(&walk, &span);)
        for (size_t at = span.first; at < span.end;)
            for (size_t run = vr_grid_next_run(walk.route->grid, &at, span.end); run--;)
                *positions++ = at++;
}

void vr_gather(const vr_cargo *cargo, vr_walk stretch, size_t places, void *buffer)
{
    const vr_field *field = cargo->field;
    if (field->role == VR_KINDS) {
        make_kinds(stretch, buffer);
    } else if (field->role == VR_POSITIONS) {
        make_positions(stretch, buffer);
    } else if (field->role == VR_NEIGHBOURS) {
        vr_neighbours_make(cargo->neighbours, stretch, places, buffer);
    } else {
        if (field->packed && !stretch.route->packed && stretch.route->grid->mask)
            memset(buffer, 0, places * field->unit * field->planes);
        move(&(mover){field, buffer, places, true}, cargo, stretch);
    }
}

void vr_scatter(const vr_cargo *cargo, vr_walk stretch, size_t places, void *buffer)
{
    move(&(mover){cargo->field, buffer, places, false}, cargo, stretch);
    finish_copies_past_cache();
}

void vr_copy_items(const vr_grid *grid, const vr_field *field, const vr_box *box, const char *from)
{
    char *to = field->data;
    vr_row row = vr_row_first(grid, box, vr_grid_row_axis(grid, box));
    do {
        size_t at = row.position, end = at + row.length;
        size_t rank = field->packed ? vr_grid_rank(grid, at) : 0;
        for (size_t run; (run = vr_grid_next_run(grid, &at, end)) != 0; at += run, rank += run)
            for (size_t plane = 0; plane < field->planes; plane++) {
                size_t offset =
                    (plane * field->host_items + (field->packed ? rank : at)) * field->unit;
                if (field->strides)
                    vr_strides_write(field->strides, to, offset, run * field->unit,
                                     from ? from + offset : NULL);
                else if (from)
                    memcpy(to + offset, from + offset, run * field->unit);
                else
                    memset(to + offset, 0xFF, run * field->unit);
            }
    } while (vr_row_next(grid, box, &row));
}
