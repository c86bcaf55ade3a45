/* Passes on the device, and their pace. */
#include "base/interrupt.h"
#include "base/team.h"
#include "clock.h"
#include "fit/fitter.h"

/* Soon enough for Ctrl-C and for a display's watchdog, and a wait costs nothing beside it. */
#define STRETCH_SECONDS 0.1
/* In points: enough that handing a task to a thread is a small part of it. */
#define TASK_POINTS 8192

typedef struct host_pass {
    const voxfit_model *model;
    voxfit_pass pass;
    const voxfit_work *work;
    size_t grain;
} host_pass;

static vramp_status do_task(void *context, size_t index)
{
    const host_pass *p = context;
    size_t first = index * p->grain, left = p->work->items - first;
    p->model->on_host(p->pass, p->work, first, first + (left < p->grain ? left : p->grain));
    return VRAMP_OK;
}

vramp_status pass_run(fitter *self, const vramp_segment *segment, voxfit_pass pass,
                      const voxfit_work *work)
{
    const voxfit_model *model = self->settings->model;
    if (self->on_gpu) {
        const char *fault = model->on_gpu(pass, work, vramp_stream_handle(segment->stream));
        return fault ? FAILED("CUDA could not run a kernel of %s: %s", model->name, fault)
                     : VRAMP_OK;
    }
    size_t steps = pass == VOXFIT_PASS_SUMMARIZE ? work->chain.kept : work->end - work->first;
    size_t grain = TASK_POINTS / (size_t)work->count / (steps ? steps : 1);
    /* Threads that wrote to one cache line would hold each other up. A summary writes little, and
     * cannot be cut into shorter passes. */
    size_t least = pass == VOXFIT_PASS_SUMMARIZE ? 1 : 16;
    host_pass p = {model, pass, work, grain > least ? grain : least};
    return team_run((work->items + p.grain - 1) / p.grain, do_task, &p);
}

/* The first guess is a millisecond or so of a simple model, since this one may be far slower. */
pace pace_begin(bool on_gpu, size_t points)
{
    return (pace){.stretch = (on_gpu ? 1e9 : 1e5 * (double)team_size()) / (double)points};
}

static vramp_status end_stretch(fitter *self, vramp_stream *stream)
{
    pace *p = &self->pace;
    TRY(vramp_stream_synchronize(stream));
    p->stretch = p->queued * fmin(STRETCH_SECONDS / (clock_seconds() - p->since), 32);
    p->queued = 0;
    if (self->watcher->progress)
        self->watcher->progress(p->done / (double)self->input->voxels / self->settings->iterations);
    return VRAMP_OK;
}

vramp_status pass_iterate(fitter *self, const vramp_segment *segment, voxfit_pass pass,
                          voxfit_work *work, uint32_t first, uint32_t end)
{
    pace *p = &self->pace;
    /* A GPU takes as long over a few voxels as over enough to fill it. */
    double width = fmax((double)segment->items, self->on_gpu ? 32768 : 16 * (double)team_size());
    for (work->first = first; work->first < end; work->first = work->end) {
        /* Before a pass and not after, so that the job goes on while a segment's last one runs. */
        if (p->queued >= p->stretch)
            TRY(end_stretch(self, segment->stream));
        TRY(interrupt_check());
        if (p->queued == 0)
            p->since = clock_seconds();
        uint32_t steps = (uint32_t)fmin(ceil(p->stretch / width), end - work->first);
        work->end = work->first + steps;
        TRY(pass_run(self, segment, pass, work));
        p->queued += width * steps;
        p->done += (double)segment->core_items * steps;
    }
    return VRAMP_OK;
}
