#include "job/watch.h"

#include "base/arithmetic.h"
#include "base/error.h"
#include "pool/inspect.h"

#include <time.h>

#define FIRST_PAUSE_NS 20000
#define LONGEST_PAUSE_NS 1000000
#define NS 1000000000

size_t vr_usage_passing(const vr_usage *usage)
{
    return usage->others_highest - vr_max(usage->others_before, usage->others_after);
}

void vr_usage_add_own(vr_usage *usage, const vramp_own_memory *own)
{
    size_t passing = vr_usage_passing(usage);
    usage->peak = vr_add(usage->peak, vr_subtract(own->peak_live_bytes, own->start_live_bytes));
    usage->kept = vr_add(usage->kept, vr_subtract(own->live_bytes, own->start_live_bytes));
    usage->others_before = vr_subtract(usage->others_before, own->start_held_bytes);
    usage->others_after = vr_subtract(usage->others_after, own->held_bytes);
    usage->others_highest = vr_max(usage->others_before, usage->others_after) + passing;
}

void vr_watch_init(vr_watch *watch, vramp_pool *pool)
{
    pthread_condattr_t attributes;
    watch->pool = pool;
    vr_worker_init(&watch->worker);
    pthread_mutex_init(&watch->lock, NULL);
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&watch->ended, &attributes);
    pthread_condattr_destroy(&attributes);
}

void vr_watch_destroy(vr_watch *watch)
{
    pthread_cond_destroy(&watch->ended);
    pthread_mutex_destroy(&watch->lock);
    vr_worker_destroy(&watch->worker);
}

/* A sample that the driver refuses is left out: the callback's own calls will have failed too. */
static size_t sample(vr_watch *watch)
{
    size_t free_bytes, others;
    if (vr_pool_surroundings(watch->pool, &free_bytes, &others) != VRAMP_OK)
        return watch->usage.others_before;
    watch->usage.others_highest = vr_max(watch->usage.others_highest, others);
    return others;
}

static void keep_sampling(void *context)
{
    vr_watch *watch = context;
    pthread_mutex_lock(&watch->lock);
    for (size_t pause = FIRST_PAUSE_NS; watch->sampling;
         pause = vr_min(pause + pause / 16, LONGEST_PAUSE_NS)) {
        struct timespec until;
        sample(watch);
        clock_gettime(CLOCK_MONOTONIC, &until);
        until.tv_nsec += (long)pause;
        until.tv_sec += until.tv_nsec / NS;
        until.tv_nsec %= NS;
        pthread_cond_timedwait(&watch->ended, &watch->lock, &until);
    }
    pthread_mutex_unlock(&watch->lock);
}

vramp_status vr_watch_begin(vr_watch *watch, bool outside)
{
    size_t free_bytes, others = 0;
    if (outside)
        VR_TRY(vr_pool_surroundings(watch->pool, &free_bytes, &others));
    watch->usage = (vr_usage){.others_before = others, .others_highest = others};
    VR_TRY(vramp_peak_begin(watch->pool, &watch->peak));
    watch->sampling = outside;
    vramp_status status =
        outside ? vr_worker_post(&watch->worker, keep_sampling, watch, &watch->ticket) : VRAMP_OK;
    if (status != VRAMP_OK)
        vramp_peak_end(watch->peak);
    return status;
}

vr_usage vr_watch_end(vr_watch *watch)
{
    vr_usage *usage = &watch->usage;
    if (watch->sampling) {
        pthread_mutex_lock(&watch->lock);
        watch->sampling = false;
        pthread_cond_signal(&watch->ended);
        pthread_mutex_unlock(&watch->lock);
        vr_worker_wait(&watch->worker, watch->ticket);
        usage->others_after = sample(watch);
    }
    vramp_peak_report report = {.struct_size = sizeof report};
    vramp_peak_query(watch->peak, &report);
    vramp_peak_end(watch->peak);
    usage->peak = report.peak_live_bytes - report.start_live_bytes;
    usage->kept = vr_subtract(report.live_bytes, report.start_live_bytes);
    usage->wanted = vr_subtract(report.peak_wanted_bytes, report.start_live_bytes);
    return *usage;
}
