/* The calls that probe, plan and run, and the loop over rounds. */
#include "base/clock.h"
#include "job/state.h"

#include <string.h>

void vr_job_fail(vramp_job *job, vramp_status status)
{
    if (status == VRAMP_OK)
        return;
    vr_job_lock(job);
    vr_failure_keep(&job->failure, status);
    atomic_store(&job->stop, true);
    vr_job_unlock(job);
}

vramp_status vr_job_check(vramp_job *job)
{
    if (!atomic_load(&job->stop))
        return VRAMP_OK;
    vr_job_fail(job, vr_fail(VRAMP_ERROR_CANCELLED, "the job was cancelled"));
    return vr_failure_raise(&job->failure);
}

void vramp_job_cancel(vramp_job *job)
{
    if (job)
        atomic_store(&job->stop, true);
}

void vr_job_tell_progress(vramp_job *job)
{
    const vramp_job_options *options = &job->options;
    size_t items = job->domain.grid.items;
    vr_job_lock(job);
    size_t done = job->done_items;
    vr_job_unlock(job);
    bool news = done != job->told_items;
    job->told_items = done;
    if (!options->progress || !news || atomic_load(&job->stop))
        return;
    double share = items ? (double)done / (double)items : 1;
    vramp_progress progress = {.struct_size = sizeof progress,
                               .round = job->round,
                               .rounds = options->rounds,
                               .done_items = done,
                               .job_items = items,
                               .fraction = ((double)job->round + share) / (double)options->rounds,
                               .seconds = vr_seconds() - job->began};
    if (options->progress(options->context, &progress))
        vramp_job_cancel(job);
}

static void work_aside(void *context)
{
    vr_station *station = context;
    vr_station_work(station);
    vr_job_lock(station->job);
    station->job->working--;
    pthread_cond_broadcast(&station->job->changed);
    vr_job_unlock(station->job);
}

static void work_everywhere(vramp_job *job)
{
    for (size_t i = 1; i < job->station_count; i++) {
        vr_station *station = &job->stations[i];
        vr_job_lock(job);
        vramp_status status = vr_worker_post(&station->driver, work_aside, station, NULL);
        job->working += status == VRAMP_OK;
        vr_job_unlock(job);
        vr_job_fail(job, status);
    }
    vr_station_work(job->stations);
    for (bool waiting = true; waiting;) {
        vr_job_lock(job);
        while (job->working && job->done_items == job->told_items)
            pthread_cond_wait(&job->changed, &job->lock);
        waiting = job->working != 0;
        vr_job_unlock(job);
        vr_job_tell_progress(job);
    }
}

static void publish_totals(vramp_job *job)
{
    const vr_tally *tally = job->tallies;
    for (const vr_field *f = job->fields.items; f < job->fields.items + job->fields.count; f++)
        for (size_t channel = 0; channel < f->totals; channel++, tally++) {
            double total = f->role == VR_SUM   ? vr_tally_sum(tally)
                           : f->role == VR_MIN ? vr_tally_least(tally)
                                               : vr_tally_most(tally);
            memcpy(f->data + channel * sizeof total, &total, sizeof total);
        }
}

static vramp_status run_round(vramp_job *job)
{
    memset(job->tallies, 0, job->fields.tallies * sizeof *job->tallies);
    job->done_items = 0;
    job->told_items = job->domain.grid.items ? 0 : SIZE_MAX;
    /* Again, if a station has given up after the others had finished. */
    do {
        work_everywhere(job);
        VR_TRY(vr_job_check(job));
    } while (job->done_items < job->domain.grid.items);
    publish_totals(job);
    vr_job_lock(job);
    VR_EACH_STATION (job, station) {
        vr_residents_advance(station);
        vr_queue_rewind(station);
    }
    job->report.rounds = ++job->round;
    vr_job_unlock(job);
    return VRAMP_OK;
}

/* Whether the first round has shown that the estimate erred far on the safe side. */
static bool plan_was_timid(const vramp_job *job)
{
    bool timid = false;
    VR_EACH_STATION (job, station) {
        size_t capacity = vr_station_capacity(station, station->budget, 1);
        timid |= station->report.segments > 1 &&
                 capacity - capacity / 4 > station->planned_capacity &&
                 station->planned_capacity < job->whole.size;
    }
    return timid && !job->report.retries;
}

static vramp_status between_rounds(vramp_job *job)
{
    bool replan = job->round == 1 && plan_was_timid(job);
    VR_EACH_STATION (job, station) {
        if (replan) {
            VR_TRY(vr_residents_evict(station));
        } else if (station->evicted) {
            vr_station_free_frames(station);
            vr_station_release_cache(station);
            VR_TRY(vr_station_look(station));
            vr_station_choose(station, station->report.segments == 1);
            vr_job_lock(job);
            vr_residents_admit(station);
            vr_job_unlock(job);
        }
    }
    return replan ? vr_job_plan(job, job->options.after_round != NULL) : VRAMP_OK;
}

static vramp_status run_rounds(vramp_job *job)
{
    const vramp_job_options *options = &job->options;
    VR_TRY(vr_shadows_create(job));
    VR_EACH_STATION (job, station) {
        vramp_peak *peak;
        VR_TRY(vramp_peak_begin(station->pool, &peak));
        vr_job_lock(job);
        station->peak = peak;
        vr_job_unlock(job);
    }
    for (;;) {
        VR_TRY(run_round(job));
        bool enough =
            options->after_round && options->after_round(options->context, job->round - 1);
        if (enough || job->round == options->rounds)
            return VRAMP_OK;
        VR_TRY(between_rounds(job));
    }
}

static void run(vramp_job *job)
{
    job->began = vr_seconds();
    vr_job_fail(job, run_rounds(job));
    vr_results_deliver(job);
    /* For what the callbacks have kept in the end. */
    VR_EACH_STATION (job, station)
        if (station->report.kept_bytes)
            vr_station_look(station);
    vr_job_lock(job);
    VR_EACH_STATION (job, station) {
        station->report.peak_bytes = vr_station_peak(station);
        vramp_peak_end(station->peak);
        station->peak = NULL;
    }
    job->report.run_seconds = vr_seconds() - job->began;
    vr_job_unlock(job);
}

typedef enum goal {
    PROBE,
    PLAN,
    RUN
} goal;

static vramp_status begin(vramp_job *job, goal wanted)
{
    vr_job_lock(job);
    job->round = 0;
    job->failure.status = VRAMP_OK;
    job->report =
        (vramp_job_report){.basis = job->report.basis, .probe_seconds = job->report.probe_seconds};
    VR_EACH_STATION (job, station) {
        station->report = (vramp_job_device_report){.probes = station->report.probes};
        station->own = (vr_own){0};
        station->todo.count = station->done.count = station->residents = 0;
        station->probed &= wanted != PROBE;
    }
    vr_job_unlock(job);
    VR_EACH_STATION (job, station)
        VR_TRY(vr_station_open(station));
    VR_TRY(vr_job_check(job));
    VR_TRY(vr_job_probe(job));
    return wanted == PROBE ? VRAMP_OK : vr_job_plan(job, false);
}

static vramp_status perform(vramp_job *job, goal wanted)
{
    if (atomic_exchange(&job->busy, true))
        return vr_fail(VRAMP_ERROR_ARGUMENT, "the job is being probed, planned or run already");
    vr_job_fail(job, begin(job, wanted));
    if (wanted == RUN && job->failure.status == VRAMP_OK)
        run(job);
    VR_EACH_STATION (job, station)
        vr_station_close(station);
    vr_crew_stop(&job->crew);
    if (job->failure.status != VRAMP_OK && !(job->options.flags & VRAMP_JOB_KEEP_PARTIAL))
        vr_results_spoil(job);
    vr_job_lock(job);
    vramp_status status = job->report.status = vr_failure_raise(&job->failure);
    vr_job_unlock(job);
    if (status != VRAMP_OK)
        atomic_store(&job->stop, false);
    atomic_store(&job->busy, false);
    return status;
}

vramp_status vramp_job_probe(vramp_job *job)
{
    VR_CHECK_JOB(job);
    return perform(job, PROBE);
}

vramp_status vramp_job_plan(vramp_job *job)
{
    VR_CHECK_JOB(job);
    return perform(job, PLAN);
}

vramp_status vramp_job_run(vramp_job *job)
{
    VR_CHECK_JOB(job);
    return perform(job, RUN);
}
