/* How a station changes its ways in the middle of a run: by what finished segments took, and by
 * running out of memory.
 *
 * Failures that the model cannot explain lower a ceiling on the cap. It doubles again after some
 * successes, so that one dense spot in the data does not cut up the rest; and each time that proves
 * wrong, it waits twice as long. */
#include "job/state.h"

#define FIRST_PATIENCE 4

static void note_success(vr_station *station, size_t items)
{
    vr_ceiling *ceiling = &station->ceiling;
    if (items > ceiling->last_failure.size - ceiling->last_failure.size / 4)
        ceiling->last_failure.size = 0;
    if (ceiling->items == SIZE_MAX || ++ceiling->successes < (size_t)FIRST_PATIENCE
                                                                 << vr_min(ceiling->mistakes, 32))
        return;
    ceiling->items = vr_multiply(ceiling->items, 2);
    ceiling->successes = 0;
    if (ceiling->raised) /* and that has held */
        ceiling->mistakes = 0;
    ceiling->raised = true;
}

/* A failure inside the last one says nothing of other tasks. One beside it does, and so does one in
 * the job's own frames. */
static void note_failure(vr_station *station, const vr_shortage *shortage, const vr_piece *failed,
                         size_t largest_part)
{
    vr_ceiling *ceiling = &station->ceiling;
    const vr_piece *last = &ceiling->last_failure;
    if (shortage->of_frames || (last->size && !vr_box_holds(&last->core, &failed->core))) {
        ceiling->items = vr_min(ceiling->items, largest_part);
        ceiling->mistakes += ceiling->raised;
        ceiling->raised = false;
    }
    ceiling->successes = 0;
    ceiling->last_failure = *failed;
}

/* With the lock. The model covers the heaviest segment so far. If many in a row show that to have
 * been a dense spot, and there are tasks left that it would have cut, it is forgotten. */
static void doubt_model(vr_station *station, size_t items, size_t bytes)
{
    size_t likely = vr_max(bytes, vr_model_predict(&station->first_cost.model, items));
    bool doubtful = vr_model_predict(&station->cost.model, items) / 2 > likely;
    station->doubts = doubtful ? station->doubts + 1 : 0;
    /* The last task is the least cut up. */
    if (station->doubts >= VR_MOST_DOUBTS && station->todo.count &&
        station->todo.items[0].piece.size > station->cap)
        station->cost = station->first_cost;
}

/* With the lock. The pool's blocks are kept count of apart, since only it knows when they go. */
static void note_kept(vr_station *station, const vr_usage *usage)
{
    vr_own *own = &station->own;
    size_t before = own->last.start_live_bytes, after = own->last.live_bytes;
    if (own->last.peak_live_bytes > before)
        own->peak =
            vr_max(own->peak, vr_add(station->own_bytes + vr_station_kept(station), usage->peak));
    station->report.kept_bytes += usage->kept - vr_subtract(after, before);
    /* Garbage may have been collected between the calls, too. */
    own->kept = vr_subtract(own->kept, vr_subtract(own->live, before));
    own->kept = vr_subtract(vr_add(own->kept, after), before);
    own->live = after;
}

void vr_station_learn(vr_station *station, const vr_usage *usage, size_t items, bool finished)
{
    vramp_job_device_report *report = &station->report;
    size_t grown = usage->others_highest - usage->others_before;
    /* What stays may be another program's, unless the callback is known for such things. */
    size_t outside =
        vr_model_predict(&station->outside.model, items) ? grown : vr_usage_passing(usage);
    vr_job_lock(station->job);
    note_kept(station, usage);
    report->outside_bytes = vr_max(report->outside_bytes, grown);
    if (finished) {
        doubt_model(station, items, usage->peak);
        vr_estimate_add(&station->cost, items, usage->peak);
    }
    if (finished && outside)
        vr_estimate_add(&station->outside, items, outside);
    vr_job_unlock(station->job);
    if (finished)
        note_success(station, items);
}

vramp_status vr_station_choose_anew(vr_station *station, bool frugal)
{
    vr_station_release_cache(station);
    VR_TRY(vr_station_look(station));
    vr_job_lock(station->job);
    vr_station_choose(station, true);
    bool fits = vr_queue_next(station)->piece.size <= station->cap;
    vramp_status status = VRAMP_OK;
    if (!frugal && (!fits || station->report.segments > 1)) {
        vr_station_choose(station, false);
        status = vr_queue_fit(station, &fits);
        if (!fits)
            vr_station_choose(station, true);
    }
    if (status == VRAMP_OK && !fits)
        status = vr_queue_fit(station, &fits);
    vr_job_unlock(station->job);
    station->just_chosen = true;
    return status;
}

vramp_status vr_station_recover(vr_station *station, const vr_shortage *shortage, bool was_frugal)
{
    vramp_job *job = station->job;
    bool crowded = station->residents != 0;
    vr_station_free_frames(station);
    VR_TRY(vr_residents_evict(station));
    VR_TRY(vramp_pool_trim(station->pool, 0));
    station->setbacks += crowded;
    station->stale = true;

    vr_job_lock(job);
    vr_piece failed = vr_queue_next(station)->piece;
    const vr_tasks *todo = &station->todo;
    bool split = false;
    vramp_status status =
        crowded && shortage->of_frames ? VRAMP_OK : vr_queue_split(station, SIZE_MAX, 2, &split);
    if (split)
        note_failure(station, shortage, &failed,
                     vr_max(todo->items[todo->count - 1].piece.size,
                            todo->items[todo->count - 2].piece.size));
    bool hopeless = status == VRAMP_OK && !split && was_frugal;
    job->report.retries += !hopeless;
    vr_job_unlock(job);
    if (!hopeless)
        return status;
    vr_frame_free(station, &station->whole);
    status = vr_station_refuse(station, failed.size, shortage->needed, &shortage->failure);
    vr_error_prefix("at position %zu", vr_grid_position(&job->domain.grid, failed.core.low));
    return vr_station_retire(station, status);
}
