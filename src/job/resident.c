/* Where results are between rounds, and how they reach the user's arrays in the end.
 *
 * The host has two copies of state, which rounds read and write in turn. A resident task has two as
 * well, and keeps only its border up to date on the host. Until a round is whole, the copies that
 * it reads are not touched, so any segment can be redone and a failed round undone.
 * A job of one round gives that up, to need a second copy only of the borders. */
#include "base/ram.h"
#include "job/state.h"

static void set_residents(vr_station *station, size_t count)
{
    vramp_job_report *report = &station->job->report;
    size_t all = 0;
    station->residents = count;
    VR_EACH_STATION (station->job, each)
        all += each->residents;
    report->resident_segments = vr_max(report->resident_segments, all);
}

static size_t frame_bytes(const vr_station *station, const vr_task *task)
{
    return vr_fields_bytes(&station->job->fields, task->piece.size);
}

/* The bytes that resident tasks may take, out of `wanted`. */
static size_t allowance(const vr_station *station, size_t wanted)
{
    size_t largest = vr_queue_largest(station, false);
    if (station->job->options.rounds == 1 || station->retired)
        return 0;
    if (!vr_job_managed(station->job))
        return station->todo.count == 1 ? wanted : 0;
    size_t room = station->todo.count == 1 ? station->budget : station->usable;
    room >>= vr_min(station->setbacks, 63);
    if (vr_add(wanted, vr_station_need(station, largest, 0)) <= room)
        return wanted;
    return vr_subtract(room, vr_station_need(station, largest, station->depth));
}

size_t vr_residents_admit(vr_station *station)
{
    size_t wanted = 0, seen = 0, taken = 0, count = 0;
    for (size_t i = 0; i < station->todo.count; i++)
        wanted = vr_add(wanted, frame_bytes(station, &station->todo.items[i]));
    size_t allowed = vr_min(allowance(station, wanted), wanted);
    /* Evenly among the others, whose copies then overlap the residents' computing. */
    for (size_t i = 0; allowed && i < station->todo.count; i++) {
        vr_task *task = &station->todo.items[i];
        size_t bytes = frame_bytes(station, task);
        seen = vr_add(seen, bytes);
        task->stays = taken + bytes <= vr_share(seen, allowed, wanted);
        taken += task->stays ? bytes : 0;
        count += task->stays;
    }
    set_residents(station, count);
    station->evicted = false;
    return taken;
}

vramp_status vr_resident_settle(vr_station *station, vr_task *task)
{
    const vramp_job *job = station->job;
    vr_residence *residence = vr_alloc(sizeof *residence);
    if (!residence)
        return vr_fail_memory();
    vramp_status status = vr_frame_allocate(station, &residence->frame, task->piece.size);
    if (status != VRAMP_OK) {
        vr_free(residence);
        return status;
    }
    vr_job_parts(job, task, &residence->parts);
    task->residence = residence;
    return VRAMP_OK;
}

static vramp_status fetch(vr_station *station, vr_task *task, unsigned roles, vr_zone zone,
                          bool fresh, size_t round)
{
    vr_flight *flight = &station->flights[0];
    vr_flight_aim(flight, task, NULL);
    vramp_status status = vr_flight_fetch(flight, roles, zone, fresh, round);
    vr_flight_account(flight);
    task->written = flight->task.written;
    if (status != VRAMP_OK) {
        vr_job_fail(station->job, status);
        vr_station_drain(station);
    }
    return status;
}

static void move_out(vr_station *station, vr_task *task)
{
    if (task->residence)
        vr_frame_free(station, &task->residence->frame);
    vr_free(task->residence);
    task->residence = NULL;
    task->stays = false;
}

/* Borders are on the host already, where other stations may be reading them. */
static vramp_status evict(vr_station *station, vr_task *task, bool finished)
{
    size_t round = station->job->round, age = task->residence ? task->residence->age : 0;
    if (age > finished)
        VR_TRY(fetch(station, task, VR_STATE, VR_ZONE_INTERIOR, false, round));
    if (finished) {
        VR_TRY(fetch(station, task, VR_STATE, VR_ZONE_INTERIOR, true, round + 1));
        VR_TRY(fetch(station, task, vr_job_outputs(station->job), VR_ZONE_CORE, true, round + 1));
    }
    move_out(station, task);
    return VRAMP_OK;
}

vramp_status vr_residents_evict(vr_station *station)
{
    if (!station->residents)
        return VRAMP_OK;
    vramp_status status = vr_shadows_check(station, true);
    vr_task *task;
    for (size_t i = 0; status == VRAMP_OK && (task = vr_queue_at(station, i)) != NULL; i++)
        if (task->stays)
            status = evict(station, task, i < station->done.count);
    vr_job_lock(station->job);
    set_residents(station, 0);
    vr_job_unlock(station->job);
    station->evicted = true;
    return status;
}

void vr_residents_advance(vr_station *station)
{
    for (size_t i = 0; i < station->done.count; i++)
        if (station->done.items[i].residence)
            station->done.items[i].residence->flipped ^= true;
}

/* Its pages cost nothing until they are written, and then it would be too late to say no. */
vramp_status vr_shadows_check(vr_station *station, bool all)
{
    const vramp_job *job = station->job;
    size_t items = 0;
    if (vr_job_in_place(job) || !job->fields.state_bytes)
        return VRAMP_OK;
    const vr_task *task;
    for (size_t i = 0; (task = vr_queue_at(station, i)) != NULL; i++)
        items += all || !task->stays ? task->piece.core_items : 0;
    size_t more = vr_subtract(items, station->shadowed_items);
    station->shadowed_items += more;
    size_t bytes = vr_multiply(more, job->fields.state_bytes);
    if (!bytes || bytes <= vr_ram_available(""))
        return VRAMP_OK;
    return vr_fail(VRAMP_ERROR_HOST_MEMORY,
                   "state that does not stay on a device needs a second copy on the host, of %s",
                   VR_SIZE(bytes));
}

vramp_status vr_shadows_create(vramp_job *job)
{
    for (size_t i = 0; !vr_job_in_place(job) && i < job->fields.count; i++)
        if (job->fields.items[i].role == VR_STATE && job->fields.items[i].bytes &&
            !(job->shadows[i] = vr_alloc_pages(job->fields.items[i].bytes)))
            return vr_fail(VRAMP_ERROR_HOST_MEMORY, "%s: no addresses for a second copy of it",
                           job->fields.items[i].label);
    return VRAMP_OK;
}

static void deliver(vr_station *station, vr_task *task, bool finished)
{
    const vramp_job *job = station->job;
    unsigned roles = job->failure.status == VRAMP_OK ? VR_STATE | VR_OUTPUT : VR_STATE;
    bool resident = task->residence && task->residence->age;
    if (resident && job->round)
        fetch(station, task, roles, VR_ZONE_CORE, false, 0);
    for (size_t i = 0; !resident && job->round % 2 && i < job->fields.count; i++)
        if (job->shadows[i])
            vr_copy_items(&job->domain.grid, &job->fields.items[i], &task->piece.core,
                          job->shadows[i]);
    if (task->border && (finished || job->round))
        vr_border_write(job, task);
    vr_free(task->border);
    task->border = NULL;
    move_out(station, task);
}

void vr_results_deliver(vramp_job *job)
{
    VR_EACH_STATION (job, station) {
        vr_task *task;
        for (size_t i = 0; (task = vr_queue_at(station, i)) != NULL; i++)
            deliver(station, task, i < station->done.count);
        station->residents = 0;
    }
    for (size_t i = 0; i < job->fields.count; i++) {
        vr_free_pages(job->shadows[i], job->fields.items[i].bytes);
        job->shadows[i] = NULL;
    }
}

static void spoil(const vramp_job *job, const vr_task *task)
{
    for (const vr_field *f = job->fields.items; f < job->fields.items + job->fields.count; f++)
        if (f->role == VR_OUTPUT && task->written)
            vr_copy_items(&job->domain.grid, f, &task->piece.core, NULL);
}

void vr_results_spoil(const vramp_job *job)
{
    const vr_task *task;
    VR_EACH_STATION (job, station)
        for (size_t i = 0; (task = vr_queue_at(station, i)) != NULL; i++)
            spoil(job, task);
}
