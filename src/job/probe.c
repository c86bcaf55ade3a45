/* Probing: the real callback on samples of the real data, from the smallest up. */
#include "base/clock.h"
#include "job/state.h"

#define LARGEST_SAMPLE 100000
#define LARGEST_SHARE 100 /* a hundredth of the job */
#define SMALLEST_SAMPLE 60
#define LEAST_TOP 400             /* below it, three sizes from about 100 are too close together */
#define LARGE_BYTES (64 * VR_MIB) /* arrays that are worth probing, however few their items */
#define LEAST_SAMPLES 3
#define MOST_RUNGS 6

/* With probe_items. */
#define FIRST_SAMPLE 256
#define MOST_CLIMBS 14
#define MOST_LAST_STEPS 3 /* samples near a segment's size, which cost as much as one */

/* The driver's own bookkeeping comes in such steps. */
#define OUTSIDE_NOISE (2 * VR_CHUNK_UNIT)

typedef struct ladder {
    vr_piece rungs[MOST_RUNGS]; /* the largest first, each inside the one before */
    size_t count;
} ladder;

typedef struct prober {
    vr_station *station;
    size_t samples, largest;
    bool warm, trimmed;
    bool grew;       /* what is held outside the pool, in a probe that counts */
    size_t baseline; /* the least held outside the pool, once warm */
    size_t needed;   /* by the last sample that failed */
    vr_failure failure;
} prober;

/* The ratios are no powers of two, or a callback that rounds up to those would look linear. */
static void build_ladder(const vramp_job *job, ladder *l)
{
    const vr_domain *domain = &job->domain;
    size_t top = vr_min(domain->grid.items / LARGEST_SHARE, LARGEST_SAMPLE);
    vr_piece piece = job->whole;
    bool large = top && vr_fields_bytes(&job->fields, piece.size) >= LARGE_BYTES;
    top = vr_max(top, 4); /* for three sizes */
    if ((top < LEAST_TOP && !large) || !vr_partition_sample(domain, &piece, top))
        return;
    /* The halo counts too, unless it is most of a sample: that would leave no range of sizes. */
    while (piece.size > top && piece.size < 2 * vr_piece_core_size(domain, &piece)) {
        size_t before = piece.size;
        vr_partition_sample(domain, &piece, vr_piece_core_size(domain, &piece) * top / piece.size);
        if (piece.size == before)
            break;
    }
    size_t size = vr_piece_core_size(domain, &piece), tenths = size >= 60000  ? 57
                                                               : size >= 2500 ? 33
                                                                              : 19;
    for (; size && l->count < MOST_RUNGS && (size >= SMALLEST_SAMPLE || l->count < LEAST_SAMPLES);
         size = size * 10 / tenths) {
        vr_partition_sample(domain, &piece, size);
        if (piece.size <= job->whole.size / 8 &&
            (!l->count || piece.size < l->rungs[l->count - 1].size))
            l->rungs[l->count++] = piece;
    }
}

/* *lacking says that the failure is for want of device memory. */
static vramp_status fly(vr_station *station, const vr_piece *piece, vr_usage *usage, bool *lacking)
{
    vr_flight *flight = &station->flights[0];
    vramp_status status = vr_station_load_whole(station);
    if (status == VRAMP_OK)
        status = vr_frame_allocate(station, &station->frames[0], piece->size);
    *lacking = vr_short_on_device(status);
    VR_TRY(status);
    vr_flight_aim(flight, &(vr_task){.piece = *piece}, &station->frames[0]);
    flight->segment.probe = 1;
    status = vr_flight_load(flight);
    if (status == VRAMP_OK)
        status = vr_flight_compute(flight, usage, lacking);
    if (*lacking && !vramp_status_is_out_of_memory(status)) {
        *lacking = false;
        vr_error_prefix("the callback failed in a probe");
    }
    vr_failure failure = {0};
    vr_failure_keep(&failure, status);
    vr_job_fail(station->job, vr_station_drain(station));
    vr_station_free_frames(station);
    vr_flight_account(flight);
    return vr_failure_raise(&failure);
}

/* A first call that keeps memory, such as a library's workspace, is no sample of the others. */
static bool learn(prober *p, const vr_usage *usage, vramp_probe_report *probe)
{
    vr_station *station = p->station;
    bool first_call = !p->warm && (usage->kept || usage->others_after > usage->others_before);
    p->baseline = p->warm ? vr_min(p->baseline, usage->others_before) : usage->others_after;
    p->warm = true;
    /* A cache outside the pool grows with the samples, and gives nothing back. If that happens only
     * once, it is taken for another program. */
    bool grows = !first_call && usage->others_after > usage->others_before;
    if (grows && !p->grew)
        p->baseline += usage->others_after - usage->others_before;
    size_t grown = grows && p->grew ? vr_subtract(usage->others_highest, p->baseline) : 0;
    p->grew |= grows;
    probe->outside_bytes = grown > OUTSIDE_NOISE ? grown : vr_usage_passing(usage);
    if (first_call)
        return false;
    vr_estimate_add(&station->cost, probe->items, probe->peak_bytes);
    vr_estimate_add(&station->outside, probe->items, probe->outside_bytes);
    p->samples++;
    p->largest = vr_max(p->largest, probe->items);
    return true;
}

/* A compiler or an autotuner takes much more the first time that it meets a shape. */
static bool may_be_spike(const vr_station *station, const vramp_probe_report *probe)
{
    size_t expected = vr_model_predict(&station->cost.model, probe->items);
    return station->job->options.probe_items && probe->peak_bytes > station->budget / 16 &&
           probe->peak_bytes - probe->peak_bytes / 5 > expected;
}

/* *fitted is false if memory was short, which is no failure. */
static vramp_status try_sample(prober *p, const vr_piece *piece, bool *fitted)
{
    vr_station *station = p->station;
    vramp_job *job = station->job;
    for (bool again = false;; again = true) {
        VR_TRY(vr_job_check(job));
        VR_TRY(vr_station_look(station));
        /* One sample cannot tell a fixed cost from one that grows. */
        size_t buffers =
            vr_add(job->fields.whole_bytes, vr_fields_bytes(&job->fields, piece->size));
        p->needed = p->samples > 1 ? vr_station_need(station, piece->size, 1) : buffers;
        p->failure.status = VRAMP_OK;
        *fitted = p->needed <= station->budget;
        if (!*fitted)
            return VRAMP_OK;

        vr_usage usage = {0};
        bool lacking;
        double start = vr_seconds();
        vramp_status status = fly(station, piece, &usage, &lacking);
        if (status != VRAMP_OK && !lacking)
            return status;
        vr_failure_keep(&p->failure, status);
        vramp_probe_report probe = {
            sizeof probe, status, piece->size, usage.peak, 0, usage.kept, vr_seconds() - start};
        vr_job_lock(job);
        bool learnt = status == VRAMP_OK && (again || !may_be_spike(station, &probe)) &&
                      learn(p, &usage, &probe);
        if (station->report.probes < VR_MOST_PROBES)
            station->probes[station->report.probes++] = probe;
        vr_job_unlock(job);
        p->needed = vr_add(buffers, vr_max(usage.peak, usage.wanted));
        *fitted = learnt;
        if (learnt || (lacking && p->trimmed))
            return VRAMP_OK;
        /* The pool's idle chunks may be what the callback's own allocator lacks. */
        if (lacking) {
            vr_station_release_cache(station);
            VR_TRY(vramp_pool_trim(station->pool, 0));
        }
        p->trimmed |= lacking;
    }
}

/* A sample with up to `core` items in its core, and within `cap` if any is. */
static vr_piece sample_within(const vramp_job *job, size_t core, size_t cap)
{
    const vr_domain *domain = &job->domain;
    for (;;) {
        vr_piece piece = job->whole;
        vr_partition_sample(domain, &piece, core);
        size_t found = vr_piece_core_size(domain, &piece);
        if (piece.size <= cap || found > core || found == 1)
            return piece;
        core = vr_clamp(vr_share(found, cap, piece.size), 1, found - 1);
    }
}

/* The largest that the next sample may be. */
static size_t sample_cap(const prober *p, const vr_piece *first, bool even)
{
    const vr_station *station = p->station;
    /* A line that is carried far may come out a little low. */
    size_t cap =
        vr_station_capacity(station, station->usable - (even ? station->usable / 8 : 0), 2);
    /* One sample is taken to be all growth. If it dwarfs its arrays it may be all fixed cost, and
     * finding that out is worth a sample over the budget. */
    bool dwarfs = vr_fields_bytes(&station->job->fields, first->size) <= station->budget / 64;
    return p->samples == 1 && dwarfs ? vr_max(cap, first->size * 5 / 2) : cap;
}

/* From *first, which this sets, up to probe_items or the size of a segment. *failed is the size of
 * a sample that ran out of memory. */
static vramp_status climb_freely(prober *p, vr_piece *first, size_t *failed)
{
    vr_station *station = p->station;
    const vramp_job *job = station->job;
    size_t top = job->options.probe_items, last_steps = 0;
    size_t core = vr_min(vr_clamp(top / 400, 2, FIRST_SAMPLE), top);
    size_t cap = vr_station_capacity(station, station->budget / 16, 1);
    *first = sample_within(job, core, cap);
    for (size_t i = 0; i < MOST_CLIMBS && last_steps < MOST_LAST_STEPS; i++) {
        vr_piece piece = sample_within(job, core, cap);
        bool is_last = core == top || sample_within(job, core, SIZE_MAX).size > cap;
        /* The second must be far enough from the first to show a slope. */
        bool fitted = true,
             grows = piece.size > p->largest + p->largest / (p->samples == 1 ? 2 : 16);
        if (grows)
            VR_TRY(try_sample(p, &piece, &fitted));
        *failed = p->failure.status != VRAMP_OK ? piece.size : 0;
        bool even = station->cost.model.growth != VRAMP_GROWTH_STEPS && p->samples >= LEAST_SAMPLES;
        cap = sample_cap(p, first, even);
        bool near = piece.size > cap / 2;
        if (!fitted || (!grows && is_last) || (near && even))
            break;
        last_steps += near && p->samples >= LEAST_SAMPLES;
        core = vr_min(vr_multiply(core, 73) / 10, top);
    }
    return VRAMP_OK;
}

static vramp_status climb_ladder(prober *p, const ladder *l, vr_piece *first, size_t *failed)
{
    bool fitted = true;
    *first = l->rungs[l->count - 1];
    for (size_t i = l->count; fitted && i--;) {
        VR_TRY(try_sample(p, &l->rungs[i], &fitted));
        *failed = p->failure.status != VRAMP_OK ? l->rungs[i].size : 0;
    }
    return VRAMP_OK;
}

/* *fits is false if the station can do nothing, and the status is then the refusal. */
static vramp_status climb(prober *p, const ladder *l, bool *fits)
{
    vr_station *station = p->station;
    const vr_domain *domain = &station->job->domain;
    bool fitted = true;
    size_t failed = 0;
    vr_piece piece;
    VR_TRY(l->count ? climb_ladder(p, l, &piece, &failed) : climb_freely(p, &piece, &failed));
    /* A free climb has the sizes that it can use; smaller ones may trouble the callback. */
    size_t wanted = l->count ? LEAST_SAMPLES : piece.core_items > 5 ? 2 : 1;
    for (size_t before = piece.size; p->samples < wanted; before = piece.size) {
        vr_partition_sample(domain, &piece, vr_piece_core_size(domain, &piece) / 3);
        if (piece.size == before)
            break;
        VR_TRY(try_sample(p, &piece, &fitted));
        failed = p->failure.status != VRAMP_OK ? piece.size : failed;
    }
    *fits = p->samples != 0;
    if (!*fits)
        return vr_station_refuse(station, piece.size, p->needed,
                                 p->failure.status != VRAMP_OK ? &p->failure : NULL);
    if (failed)
        station->ceiling.items = station->probe_ceiling = vr_max(p->largest, failed / 2);
    return VRAMP_OK;
}

static vramp_status probe_station(vr_station *station, const ladder *l)
{
    vramp_pool_stats before = {.struct_size = sizeof before};
    VR_TRY(vramp_pool_query(station->pool, &before));
    VR_TRY(vr_station_survey(station));
    vr_job_lock(station->job);
    station->cost = station->outside = (vr_estimate){0};
    station->report.probes = 0;
    vr_job_unlock(station->job);
    station->ceiling.items = station->probe_ceiling = SIZE_MAX;
    prober p = {.station = station};
    bool fits = true;
    vramp_status status = climb(&p, l, &fits);
    station->probed = status == VRAMP_OK;
    station->first_cost = station->cost;
    vr_job_fail(station->job, fits ? status : vr_station_retire(station, status));
    vr_frame_free(station, &station->whole);
    vr_job_fail(station->job, vramp_pool_trim(station->pool, before.held_bytes));
    return vr_job_check(station->job);
}

/* Limits that no sample keeps to are left for the plan to refuse. */
static bool can_climb_freely(const vramp_job *job)
{
    vr_piece piece = job->whole;
    return job->options.probe_items && job->domain.grid.items &&
           vr_partition_sample(&job->domain, &piece, 1);
}

vramp_status vr_job_probe(vramp_job *job)
{
    bool wanted = false;
    VR_EACH_STATION (job, station)
        wanted |= !station->probed;
    if (!wanted)
        return VRAMP_OK;
    double start = vr_seconds();
    ladder l = {.count = 0};
    vramp_basis basis = !vr_job_managed(job) ? VRAMP_BASIS_UNMANAGED
                        : job->options.cost  ? VRAMP_BASIS_GIVEN
                                             : VRAMP_BASIS_PROBED;
    if (basis == VRAMP_BASIS_PROBED && !job->options.probe_items)
        build_ladder(job, &l);
    if (basis == VRAMP_BASIS_PROBED && !l.count && !can_climb_freely(job))
        basis = VRAMP_BASIS_TOO_SMALL;
    bool probes = basis == VRAMP_BASIS_PROBED;
    vramp_status status = VRAMP_OK;
    VR_EACH_STATION (job, station) {
        station->probed |= !probes;
        if (status == VRAMP_OK && !station->probed)
            status = probe_station(station, &l);
    }
    vr_job_lock(job);
    /* What the probes copied is no part of the run. */
    job->report =
        (vramp_job_report){.basis = basis, .probe_seconds = probes ? vr_seconds() - start : 0};
    vr_job_unlock(job);
    return status;
}
