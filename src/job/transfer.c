#include "job/transfer.h"

#include "base/clock.h"

#include <string.h>
#include <sys/mman.h>

#define DRIVER(link, op, ...) VR_DRIVER(&(link)->stream->device->driver, op, __VA_ARGS__)

/* Below this, waking a thread costs more than it saves. */
#define LEAST_STRETCH_BYTES (128 * VR_KIB)

/* What the cache miss at the start of a row is worth. */
#define ROW_BYTES 512

struct vr_buffer {
    vr_buffer *next;
    char *memory;
    void *event; /* after the last copy that used it */
};

typedef struct transfer {
    vr_link *link;
    const vr_route *route;
    const vr_cargo *cargo;
    size_t count;
    size_t most; /* places in a stretch */

    pthread_mutex_t lock; /* for the rest, and the link's buffers */
    vr_walk walk;
    size_t place;
    double seconds;
    vr_failure failure;
} transfer;

typedef struct stretch {
    vr_walk walk;
    size_t first, places;
    vr_buffer *buffer;
    double seconds;
} stretch;

static size_t staged_bytes(const vr_field *field, size_t places)
{
    return vr_round_up(places * field->unit * field->planes, VR_CACHE_LINE);
}

size_t vr_link_bytes_for(const vr_fields *fields, unsigned roles, size_t places)
{
    size_t bytes = 0;
    for (const vr_field *field = fields->items; field < fields->items + fields->count; field++)
        if (field->role & roles)
            bytes = vr_add(bytes, vr_add(vr_field_bytes(field, places), VR_CACHE_LINE));
    return bytes;
}

static vramp_status free_buffer(vr_link *link, vr_buffer *buffer)
{
    if (buffer->event)
        DRIVER(link, event_destroy, buffer->event);
    /* Pages that stay pinned must stay mapped, or the driver would take their successors for them.
     * So a failure is worth a second try. */
    vramp_status status = VRAMP_OK;
    if (buffer->memory && DRIVER(link, unpin, buffer->memory) != VRAMP_OK)
        status = DRIVER(link, unpin, buffer->memory);
    if (status == VRAMP_OK)
        vr_free_pages(buffer->memory, link->buffer_bytes);
    vr_free(buffer);
    link->buffers--;
    return status;
}

vramp_status vr_link_release(vr_link *link)
{
    vr_failure failure = {0};
    for (vr_buffer *buffer; (buffer = link->oldest) != NULL;) {
        link->oldest = buffer->next;
        vr_failure_keep(&failure, free_buffer(link, buffer));
    }
    return vr_failure_raise(&failure);
}

/* With the lock. There are no more threads than buffers, so none has to wait for another. */
static vramp_status take_buffer(vr_link *link, vr_buffer **out)
{
    vr_buffer *oldest = link->oldest;
    bool take = oldest != NULL;
    if (take && link->inward && link->buffers < link->most_buffers && oldest->event)
        VR_TRY(DRIVER(link, event_query, oldest->event, &take));
    *out = take ? oldest : vr_alloc(sizeof **out);
    if (!*out)
        return vr_fail_memory();
    if (take)
        link->oldest = oldest->next;
    else
        link->buffers++;
    return VRAMP_OK;
}

static void return_buffer(vr_link *link, vr_buffer *buffer)
{
    buffer->next = NULL;
    *(link->oldest ? &link->newest->next : &link->oldest) = buffer;
    link->newest = buffer;
}

/* Most of the cost is in faulting the pages in. The driver's own allocator does that under a lock,
 * and here each thread does its own. */
static vramp_status pin_pages(const vr_link *link, vr_buffer *buffer)
{
    char *pages = vr_alloc_pages(link->buffer_bytes);
    if (!pages)
        return vr_fail(VRAMP_ERROR_HOST_MEMORY, "no host memory for a staging buffer of %s",
                       VR_SIZE(link->buffer_bytes));
    madvise(pages, link->buffer_bytes, MADV_DONTFORK);
    for (size_t at = 0; at < link->buffer_bytes; at += 4 * VR_KIB)
        pages[at] = 0;
    vramp_status status = DRIVER(link, pin, pages, link->buffer_bytes);
    if (status == VRAMP_OK)
        buffer->memory = pages;
    else
        vr_free_pages(pages, link->buffer_bytes);
    return status;
}

static vramp_status ready_buffer(const vr_link *link, vr_buffer *buffer)
{
    if (!buffer->event)
        VR_TRY(DRIVER(link, event_create, &buffer->event));
    if (!buffer->memory)
        VR_TRY(pin_pages(link, buffer));
    return link->inward ? DRIVER(link, event_synchronize, buffer->event) : VRAMP_OK;
}

/* In a slab with a pitch, a stretch is the end of a row, whole rows, and the start of one. */
static vramp_status copy_field(const transfer *t, const stretch *s, const vr_cargo *cargo,
                               char *staged)
{
    const vr_route *route = t->route;
    size_t unit = cargo->field->unit, planes = cargo->field->planes;
    size_t staged_plane = s->places * unit, device_plane = route->parts->items * unit;
    for (size_t at = s->first, end = at + s->places; at < end;) {
        size_t column = at % route->width, width = vr_min(route->width - column, end - at);
        size_t rows = width == route->width ? (end - at) / width : 1;
        char *host = staged + (at - s->first) * unit;
        char *device =
            cargo->device + (route->first + at / route->width * route->pitch + column) * unit;
        if (rows == 1)
            VR_TRY(vr_link_copy(t->link, host, staged_plane, device, device_plane, width * unit,
                                planes));
        for (size_t plane = 0; rows > 1 && plane < planes; plane++)
            VR_TRY(vr_link_copy(t->link, host + plane * staged_plane, width * unit,
                                device + plane * device_plane, route->pitch * unit, width * unit,
                                rows));
        at += width * rows;
    }
    return VRAMP_OK;
}

static vramp_status copy_fields(const transfer *t, const stretch *s)
{
    char *staged = s->buffer->memory;
    for (const vr_cargo *cargo = t->cargo; cargo < t->cargo + t->count; cargo++) {
        VR_TRY(copy_field(t, s, cargo, staged));
        staged += staged_bytes(cargo->field, s->places);
    }
    return DRIVER(t->link, event_record, s->buffer->event, t->link->stream->handle);
}

static void keep_as_staged(const transfer *t, const stretch *s, const vr_cargo *cargo,
                           const char *staged)
{
    size_t unit = cargo->field->unit;
    for (size_t plane = 0; plane < cargo->field->planes; plane++)
        memcpy(cargo->host + (plane * t->route->places + s->first) * unit,
               staged + plane * s->places * unit, s->places * unit);
}

static void move_on_host(const transfer *t, stretch *s)
{
    double start = vr_seconds();
    char *staged = s->buffer->memory;
    for (const vr_cargo *cargo = t->cargo; cargo < t->cargo + t->count; cargo++) {
        if (cargo->as_staged)
            keep_as_staged(t, s, cargo, staged);
        else
            (t->link->inward ? vr_gather : vr_scatter)(cargo, s->walk, s->places, staged);
        staged += staged_bytes(cargo->field, s->places);
    }
    s->seconds = vr_seconds() - start;
}

static vramp_status carry(const transfer *t, stretch *s)
{
    const vr_link *link = t->link;
    if (link->stop && atomic_load(link->stop))
        return vr_fail(VRAMP_ERROR_CANCELLED, "the job was cancelled");
    VR_TRY(ready_buffer(link, s->buffer));
    for (size_t i = 0, at = 0; link->poison && i < t->count; i++) {
        size_t bytes = staged_bytes(t->cargo[i].field, s->places);
        memset(s->buffer->memory + at, 0xFF, bytes);
        at += bytes;
    }
    if (link->inward) {
        move_on_host(t, s);
        return copy_fields(t, s);
    }
    VR_TRY(copy_fields(t, s));
    VR_TRY(DRIVER(link, event_synchronize, s->buffer->event));
    move_on_host(t, s);
    return VRAMP_OK;
}

static bool carry_next(void *context)
{
    transfer *t = context;
    stretch s = {0};
    pthread_mutex_lock(&t->lock);
    if (t->failure.status == VRAMP_OK && t->place < t->route->places) {
        s.first = t->place;
        s.places = vr_walk_split(&t->walk, t->most, &s.walk);
        t->place += s.places;
        vr_failure_keep(&t->failure, s.places ? take_buffer(t->link, &s.buffer)
                                              : vr_fail(VRAMP_ERROR_ARGUMENT,
                                                        "the mask has changed since the job was "
                                                        "created"));
    }
    pthread_mutex_unlock(&t->lock);
    if (!s.buffer)
        return false;
    vramp_status status = carry(t, &s);
    pthread_mutex_lock(&t->lock);
    return_buffer(t->link, s.buffer);
    vr_failure_keep(&t->failure, status);
    t->seconds += s.seconds;
    pthread_mutex_unlock(&t->lock);
    return true;
}

static vramp_status stage(vr_link *link, const vr_route *route, const vr_cargo *cargo, size_t count,
                          vr_traffic *traffic)
{
    size_t item_bytes = 0;
    for (size_t i = 0; i < count; i++)
        item_bytes += cargo[i].field->unit * cargo[i].field->planes;
    if (!item_bytes)
        return VRAMP_OK;
    size_t threads = vr_min(link->crew->most + 1, link->most_buffers);
    size_t room = (link->buffer_bytes - count * VR_CACHE_LINE) / item_bytes;
    size_t effort = item_bytes + count * ROW_BYTES * vr_route_rows(route) / route->places;
    size_t share = vr_max(vr_divide_up(route->places, threads), LEAST_STRETCH_BYTES / effort);
    transfer t = {.link = link,
                  .route = route,
                  .cargo = cargo,
                  .count = count,
                  .most = vr_min(share, room),
                  .lock = PTHREAD_MUTEX_INITIALIZER,
                  .walk = vr_walk_begin(route)};
    vr_crew_run(link->crew, vr_min(vr_divide_up(route->places, t.most), threads) - 1, carry_next,
                &t);
    pthread_mutex_destroy(&t.lock);
    traffic->bytes += route->places * item_bytes;
    traffic->host_seconds += t.seconds;
    return vr_failure_raise(&t.failure);
}

vramp_status vr_transfer(vr_link *link, const vr_route *route, vr_cargo *cargo, size_t count,
                         vr_traffic *traffic)
{
    size_t staged = 0, direct_bytes = 0;
    for (size_t i = 0; i < count; i++) {
        vr_cargo each = cargo[i];
        if (vr_direct_suits(link, route, &each)) {
            VR_TRY(vr_direct_copy(link, route, &each, &direct_bytes));
        } else {
            cargo[i] = cargo[staged];
            cargo[staged++] = each;
        }
    }
    traffic->bytes += direct_bytes;
    traffic->direct_bytes += direct_bytes;
    return stage(link, route, cargo, staged, traffic);
}
