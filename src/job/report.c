/* The report, as structs. */
#include "base/sized.h"
#include "job/state.h"

#include <string.h>

size_t vr_station_peak(const vr_station *station)
{
    vramp_peak_report peak = {.struct_size = sizeof peak};
    if (!station->peak || vramp_peak_query(station->peak, &peak) != VRAMP_OK)
        return station->report.peak_bytes;
    return vr_max(peak.peak_live_bytes - peak.start_live_bytes, station->own.peak);
}

vramp_status vramp_job_query(vramp_job *job, vramp_job_report *report)
{
    VR_CHECK_JOB(job);
    if (!report)
        return vr_fail_null("report");
    vr_job_lock(job);
    vramp_job_report now = job->report;
    VR_EACH_STATION (job, station) {
        now.segments += station->report.segments;
        now.staging_bytes += station->in.buffers * station->in.buffer_bytes +
                             station->out.buffers * station->out.buffer_bytes;
    }
    vr_job_unlock(job);
    now.items = job->domain.grid.items;
    now.devices = job->station_count;
    return vr_sized_write(report, &now, sizeof now);
}

static vramp_status check_device(const vramp_job *job, size_t device, const void *result)
{
    if (device >= job->station_count)
        return vr_fail(VRAMP_ERROR_ARGUMENT, "device is %zu, but the job has %zu", device,
                       job->station_count);
    return result ? VRAMP_OK : vr_fail(VRAMP_ERROR_ARGUMENT, "the place for the result is NULL");
}

vramp_status vramp_job_query_device(vramp_job *job, size_t device, vramp_job_device_report *report)
{
    VR_CHECK_JOB(job);
    VR_TRY(check_device(job, device, report));
    const vr_station *station = &job->stations[device];
    vr_job_lock(job);
    vramp_job_device_report now = station->report;
    now.peak_bytes = vr_station_peak(station);
    now.kept_bytes = vr_station_kept(station);
    vr_job_unlock(job);
    memcpy(now.name, station->device->driver.info.name, sizeof now.name);
    return vr_sized_write(report, &now, sizeof now);
}

vramp_status vramp_job_query_probe(vramp_job *job, size_t device, size_t probe,
                                   vramp_probe_report *report)
{
    VR_CHECK_JOB(job);
    VR_TRY(check_device(job, device, report));
    const vr_station *station = &job->stations[device];
    vr_job_lock(job);
    size_t count = station->report.probes;
    vramp_probe_report now = station->probes[probe < count ? probe : 0];
    vr_job_unlock(job);
    if (probe >= count)
        return vr_fail(VRAMP_ERROR_ARGUMENT, "probe is %zu, but there were %zu", probe, count);
    return vr_sized_write(report, &now, sizeof now);
}

vramp_status vramp_job_query_model(vramp_job *job, size_t device, vramp_model *model)
{
    VR_CHECK_JOB(job);
    VR_TRY(check_device(job, device, model));
    vr_job_lock(job);
    vramp_model now = job->stations[device].cost.model;
    vr_job_unlock(job);
    return vr_sized_write(model, &now, sizeof now);
}

vramp_status vramp_job_walk(vramp_job *job, vramp_segment_visit_fn visit, void *context)
{
    VR_CHECK_JOB(job);
    if (!visit)
        return vr_fail_null("visit");
    if (atomic_exchange(&job->busy, true))
        return vr_fail(VRAMP_ERROR_ARGUMENT, "the job is being probed, planned or run");
    bool stopped = false;
    bool whole =
        job->round == job->options.rounds || (job->round && job->report.status == VRAMP_OK);
    for (size_t device = 0; device < job->station_count; device++) {
        const vr_task *task;
        for (size_t i = 0; !stopped && (task = vr_queue_at(&job->stations[device], i)); i++) {
            vramp_segment segment = vr_piece_show(&job->domain, &task->piece);
            segment.device_index = device;
            segment.finished = whole || i < job->stations[device].done.count;
            stopped = visit(context, &segment);
        }
    }
    atomic_store(&job->busy, false);
    return VRAMP_OK;
}
