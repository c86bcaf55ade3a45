/* A station's tasks. One that has none left takes another's, so that the faster device does more.
 */
#include "job/state.h"

/* A task of more caps than this is first halved, so that most of it stays in large pieces for when
 * there is more room, or for a larger device. */
#define FEW_CAPS 4

vramp_status vr_queue_reserve(vr_station *station, size_t count)
{
    if (!vr_reserve(&station->todo.items, &station->todo.capacity, count, sizeof(vr_task)) ||
        !vr_reserve(&station->done.items, &station->done.capacity, count, sizeof(vr_task)))
        return vr_fail_memory();
    return VRAMP_OK;
}

static void push(vr_station *station, const vr_pieces *pieces, bool written)
{
    for (size_t i = pieces->count; i--;)
        station->todo.items[station->todo.count++] =
            (vr_task){.piece = pieces->items[i], .written = written};
    station->report.segments += pieces->count;
}

void vr_queue_hold(vr_station *station, bool held)
{
    vr_job_lock(station->job);
    station->held = held;
    vr_job_unlock(station->job);
}

void vr_queue_fill(vr_station *station, const vr_pieces *pieces, bool written)
{
    station->todo.count = station->done.count = station->report.segments = 0;
    push(station, pieces, written);
}

/* Short of a rescue, taking a task must not cost residents their place, or make crumbs of it. */
static bool worth_taking(const vr_station *station, const vr_station *other, const vr_task *task)
{
    size_t size = task->piece.size;
    if (other->retired)
        return true;
    if (!other->begun || task->stays)
        return false;
    if (station->residents)
        return size <= station->frame_items;
    return size <= station->cap ||
           (other->todo.count > 1 && !station->job->domain.segments &&
            size / FEW_CAPS <= station->cap && vr_station_tolerates(station, station->cap, size));
}

static vramp_status take_from(vr_station *station, vr_station *other)
{
    for (size_t i = other->todo.count; i-- && !station->todo.count;) {
        vr_task task = other->todo.items[i];
        if (!worth_taking(station, other, &task))
            continue;
        VR_TRY(vr_queue_reserve(station, station->report.segments + 1));
        vr_vector_remove(&other->todo, i);
        other->report.segments--;
        station->todo.items[station->todo.count++] = task;
        station->report.segments++;
    }
    return VRAMP_OK;
}

vramp_status vr_queue_peek(vr_station *station, vr_task **task)
{
    *task = NULL;
    VR_EACH_STATION (station->job, other)
        if (!station->todo.count && !other->held)
            VR_TRY(take_from(station, other));
    *task = vr_queue_next(station);
    return VRAMP_OK;
}

vramp_status vr_queue_split(vr_station *station, size_t cap, size_t count, bool *split)
{
    vr_task task = *vr_queue_next(station);
    vr_pieces pieces = {0};
    if (station->report.segments > VR_MOST_PIECES)
        return vr_fail(VRAMP_ERROR_OVER_LIMIT,
                       "%s has so little memory left that the job would "
                       "take more than %zu segments",
                       station->device->driver.info.name, VR_MOST_PIECES);
    vramp_status status =
        vr_partition(&station->job->domain, &task.piece, cap, count, &pieces, &(size_t){0});
    *split = status == VRAMP_OK && pieces.count > 1;
    if (status != VRAMP_ERROR_HOST_MEMORY)
        status =
            *split ? vr_queue_reserve(station, station->report.segments + pieces.count) : VRAMP_OK;
    if (status == VRAMP_OK && *split) {
        station->todo.count--;
        station->report.segments--;
        push(station, &pieces, task.written);
    }
    vr_free(pieces.items);
    return status;
}

vramp_status vr_queue_fit(vr_station *station, bool *fits)
{
    vr_piece least = vr_queue_next(station)->piece;
    *fits = least.size <= station->cap;
    if (*fits)
        return VRAMP_OK;
    vr_partition_sample(&station->job->domain, &least, 1);
    bool split = least.size <= station->cap;
    while (split && vr_queue_next(station)->piece.size / FEW_CAPS > station->cap)
        VR_TRY(vr_queue_split(station, SIZE_MAX, 2, &split));
    if (split)
        VR_TRY(vr_queue_split(station, station->cap, 1, &split));
    *fits = vr_queue_next(station)->piece.size <= station->cap;
    return VRAMP_OK;
}

void vr_queue_rewind(vr_station *station)
{
    while (station->done.count)
        station->todo.items[station->todo.count++] = station->done.items[--station->done.count];
}

size_t vr_queue_largest(const vr_station *station, bool streamed)
{
    size_t largest = 0;
    for (size_t i = 0; i < station->todo.count; i++)
        if (!streamed || !station->todo.items[i].stays)
            largest = vr_max(largest, station->todo.items[i].piece.size);
    return largest;
}

vr_task *vr_queue_at(const vr_station *station, size_t index)
{
    size_t done = station->done.count, all = done + station->todo.count;
    return index < done  ? &station->done.items[index]
           : index < all ? &station->todo.items[all - 1 - index]
                         : NULL;
}
