/* How much memory a station has, and how large a segment that allows. */
#include "job/state.h"
#include "job/tiles.h"
#include "pool/inspect.h"

#include <stdio.h>

/* A pool holds whole chunks: the last of each arena is partly empty. */
#define ROUNDING (2 * VR_CHUNK_UNIT)

/* Overlap is given up if its smaller segments would make this much more work of halos. */
#define MOST_EXTRA_WORK 1.5

vramp_status vr_station_look(vr_station *station)
{
    const vramp_job_options *options = &station->job->options;
    vramp_pool_stats stats = {.struct_size = sizeof stats};
    VR_TRY(vramp_pool_query(station->pool, &stats));
    /* The limit leaves spill out, so a job plans for device memory alone. */
    size_t spilled = stats.spilled_bytes - stats.spilled_idle_bytes;
    if (!station->own_bytes)
        station->stranded = vr_subtract(stats.stranded_bytes, stats.quarantined_bytes + ROUNDING);
    station->spilled = station->own_bytes ? vr_min(station->spilled, spilled) : spilled;
    size_t live = vr_subtract(stats.live_bytes, station->own_bytes);
    size_t room =
        vr_subtract(vr_pool_limit_with_spare(station->pool, stats.limit_bytes, station->own.idle),
                    vr_subtract(live + station->stranded, station->spilled));
    /* What callbacks kept may have been freed since. */
    if (!station->report.kept_bytes)
        station->live_before = live;
    vr_job_lock(station->job);
    station->report.kept_bytes =
        vr_min(station->report.kept_bytes, vr_subtract(live, station->live_before));
    vr_job_unlock(station->job);
    size_t limit = vr_subtract(options->limit_bytes, vr_station_kept(station));
    station->budget = (size_t)((double)vr_min(room, limit) * options->safety);
    station->usable = vr_min(station->budget, room - vr_min(room / 4, ROUNDING + room / 128));
    /* Beside a fixed cost that nearly fills it, rounding gets half of what is left. */
    size_t least = vr_min(vr_station_need(station, 1, 1), station->budget);
    station->usable = vr_max(station->usable, least + (station->budget - least) / 2);
    return VRAMP_OK;
}

void vr_station_release_cache(vr_station *station)
{
    const vramp_job *job = station->job;
    if (!job->options.release_cache || station->own.released)
        return;
    job->options.release_cache(job->options.context, (size_t)(station - job->stations));
    station->own.idle = 0;
    station->own.released = true;
}

vramp_status vr_station_survey(vr_station *station)
{
    size_t free_bytes, others;
    vr_station_release_cache(station);
    VR_TRY(vr_station_look(station));
    VR_TRY(vr_pool_surroundings(station->pool, &free_bytes, &others));
    vr_job_lock(station->job);
    station->report.free_bytes = free_bytes;
    station->report.others_bytes = others;
    station->report.budget_bytes = station->budget;
    vr_job_unlock(station->job);
    return VRAMP_OK;
}

size_t vr_station_cost(const vr_station *station, size_t items)
{
    return vr_add(vr_model_predict(&station->cost.model, items),
                  vr_model_predict(&station->outside.model, items));
}

size_t vr_station_need(const vr_station *station, size_t items, size_t depth)
{
    const vr_fields *fields = &station->job->fields;
    return vr_add(vr_add(fields->whole_bytes, vr_multiply(vr_fields_bytes(fields, items), depth)),
                  vr_station_cost(station, items));
}

size_t vr_station_capacity(const vr_station *station, size_t bytes, size_t depth)
{
    const vramp_job *job = station->job;
    size_t bound = vr_min(vr_fields_most_items(&job->fields), station->ceiling.items);
    size_t low = 0, high = vr_min(bound, job->whole.size);
    if (!vr_job_managed(job) || vr_station_need(station, high, depth) <= bytes)
        return bound;
    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;
        *(vr_station_need(station, middle, depth) <= bytes ? &low : &high) = middle;
    }
    return low;
}

bool vr_station_tolerates(const vr_station *station, size_t cap, size_t larger_cap)
{
    const vr_domain *domain = &station->job->domain;
    double yield = vr_partition_yield(domain, vr_min(cap, domain->max_items));
    return cap && yield * MOST_EXTRA_WORK >=
                      vr_partition_yield(domain, vr_min(larger_cap, domain->max_items));
}

static double yield_within(const vramp_job *job, size_t cap)
{
    cap = vr_min(cap, job->domain.max_items);
    return job->domain.tiled ? vr_tiles_yield(&job->domain, &job->whole, cap)
                             : vr_partition_yield(&job->domain, cap);
}

/* Where a segment is done in little more than a call's overhead, the device runs dry whenever the
 * host is late. More frames let the callback run ahead, if they cost segments next to nothing. */
static void deepen(vr_station *station)
{
    const vramp_job *job = station->job;
    size_t least = station->cap - station->cap / 20;
    /* A ceiling means that memory is shorter than it seems. */
    if (station->cap >= station->ceiling.items ||
        vr_fields_bytes(&job->fields, station->cap) > job->options.call_bytes)
        return;
    /* With aligned cuts, a cap that is a little lower can lose a whole cell. */
    double least_yield = 0.95 * yield_within(job, station->cap);
    for (; station->depth < VR_MOST_FRAMES; station->depth++) {
        size_t cap = vr_station_capacity(station, station->usable, station->depth + 1);
        if (cap < least || yield_within(job, cap) < least_yield)
            return;
        station->cap = cap;
    }
}

void vr_station_choose(vr_station *station, bool alone)
{
    size_t one = vr_station_capacity(station, alone ? station->budget : station->usable, 1);
    size_t two = vr_station_capacity(station, station->usable, 2);
    station->depth = !alone && vr_station_tolerates(station, two, one) ? 2 : 1;
    station->cap = station->depth == 2 ? two : one;
    if (station->depth == 2 && station->job->options.call_bytes)
        deepen(station);
    station->stale = false;
}

vramp_status vr_station_refuse(const vr_station *station, size_t items, size_t bytes,
                               const vr_failure *cause)
{
    vramp_status status = cause ? cause->status
                          : bytes > station->job->options.limit_bytes
                              ? VRAMP_ERROR_OVER_LIMIT
                              : vr_pool_refusal(station->pool, bytes);
    char kept[64] = "";
    if (vr_station_kept(station))
        snprintf(kept, sizeof kept, " beside %s that the callback has kept",
                 VR_SIZE(vr_station_kept(station)));
    return vr_fail_driver(
        status, cause ? cause->driver_code : 0,
        "the job does not fit on %s: its smallest segment, of %zu item%s, %s %s (%zu bytes), and "
        "the budget is %s (%zu bytes)%s%s%s",
        station->device->driver.info.name, items,
        items == 1 ? "" : "s for its halo or the rules for cuts",
        bytes > station->budget ? "needs at least" : "ran out of memory with a known need of",
        VR_SIZE(bytes), bytes, VR_SIZE(station->budget), station->budget, kept, cause ? "; " : "",
        cause ? cause->message : "");
}

vramp_status vr_station_retire(vr_station *station, vramp_status status)
{
    vramp_job *job = station->job;
    vr_job_lock(job);
    station->retired = true;
    VR_EACH_STATION (job, other)
        if (!other->retired)
            status = VRAMP_OK;
    vr_job_unlock(job);
    return status;
}
