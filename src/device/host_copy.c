/* The work that streams of the `host` backend do: copies, calls and the library's kernels. */
#include "device/host.h"

#include <string.h>

/* Patterns go through a buffer of this size, so that libc's vector code does the work. */
#define TILE 4096

static void run_copy(const vr_host_task *task)
{
    const vr_copy_2d *c = &task->copy;
    for (size_t row = 0; row < c->rows; row++)
        memcpy((char *)c->to + row * c->to_pitch, (const char *)c->from + row * c->from_pitch,
               c->width);
}

static void make_tile(uint32_t *tile, const vr_host_task *task)
{
    for (size_t i = 0; i < TILE / 4 && i * 4 < task->copy.width; i++)
        tile[i] = task->pattern;
}

static void run_fill(const vr_host_task *task)
{
    uint32_t tile[TILE / 4];
    make_tile(tile, task);
    for (size_t at = 0; at < task->copy.width; at += TILE)
        memcpy((char *)task->copy.to + at, tile, vr_min(TILE, task->copy.width - at));
}

static void run_compare(const vr_host_task *task)
{
    uint32_t tile[TILE / 4];
    make_tile(tile, task);
    const char *data = task->copy.from;
    for (size_t at = 0; at < task->copy.width; at += TILE)
        if (memcmp(data + at, tile, vr_min(TILE, task->copy.width - at)) != 0) {
            /* Several streams may share the flag. */
            __atomic_store_n((uint32_t *)task->copy.to, 1, __ATOMIC_RELAXED);
            return;
        }
}

static void run_tally(const vr_host_task *task)
{
    const vr_terms *t = &task->terms;
    for (size_t i = 0; i < t->count; i++) {
        const void *term = (const char *)t->data + i * t->stride;
        if (!t->kinds || t->kinds[t->group > 1 ? i / t->group : i] == 2)
            vr_tally_add(t->tally, t->element_bytes == sizeof(float) ? *(const float *)term
                                                                     : *(const double *)term);
    }
}

static void run_restore(const vr_host_task *task)
{
    const vr_restore *r = &task->restore;
    for (size_t i = 0; i < r->count; i++)
        for (size_t plane = 0; !r->kinds[i] && plane < r->planes; plane++) {
            size_t at = (plane * r->count + i) * r->item_bytes;
            memcpy((char *)r->to + at, (const char *)r->from + at, r->item_bytes);
        }
}

static void run_call(const vr_host_task *task)
{
    task->function(task->context);
}

static vramp_status copy_2d(void *self, void *stream, const vr_copy_2d *c)
{
    bool ordinary_to, ordinary_from;
    VR_TRY(vr_host_classify(self, c->to, (c->rows - 1) * c->to_pitch + c->width, &ordinary_to));
    VR_TRY(
        vr_host_classify(self, c->from, (c->rows - 1) * c->from_pitch + c->width, &ordinary_from));
    VR_TRY(vr_host_enqueue(self, stream, &(vr_host_task){.run = run_copy, .copy = *c}));
    /* CUDA is done with ordinary memory when the call returns, and programs rely on it. */
    return ordinary_to || ordinary_from ? vr_host_stream_synchronize(self, stream) : VRAMP_OK;
}

static vramp_status copy(void *self, void *stream, void *to, const void *from, size_t bytes)
{
    return copy_2d(self, stream, &(vr_copy_2d){to, from, bytes, bytes, bytes, 1});
}

static vramp_status check_reachable(vr_host *host, const void *address, size_t bytes)
{
    bool ordinary;
    VR_TRY(vr_host_classify(host, address, bytes, &ordinary));
    return ordinary ? vr_host_refuse("%p is neither device nor pinned memory", address) : VRAMP_OK;
}

static vramp_status fill(void *self, void *stream, void *to, uint32_t pattern, size_t bytes)
{
    VR_TRY(check_reachable(self, to, bytes));
    vr_host_task task = {.run = run_fill, .copy = {.to = to, .width = bytes}, .pattern = pattern};
    return vr_host_enqueue(self, stream, &task);
}

static vramp_status compare(void *self, void *stream, const void *data, uint32_t pattern,
                            size_t bytes, uint32_t *differs)
{
    VR_TRY(check_reachable(self, data, bytes));
    VR_TRY(check_reachable(self, differs, sizeof *differs));
    vr_host_task task = {.run = run_compare,
                         .copy = {.to = differs, .from = data, .width = bytes},
                         .pattern = pattern};
    return vr_host_enqueue(self, stream, &task);
}

static vramp_status tally(void *self, void *stream, const vr_terms *terms)
{
    return vr_host_enqueue(self, stream, &(vr_host_task){.run = run_tally, .terms = *terms});
}

static vramp_status restore(void *self, void *stream, const vr_restore *what)
{
    return vr_host_enqueue(self, stream, &(vr_host_task){.run = run_restore, .restore = *what});
}

static vramp_status stream_call(void *self, void *stream, void (*function)(void *), void *context)
{
    vr_host_task task = {.run = run_call, .function = function, .context = context};
    return vr_host_enqueue(self, stream, &task);
}

void vr_host_copy_ops(vr_driver_ops *ops)
{
    ops->stream_call = stream_call;
    ops->copy = copy;
    ops->copy_2d = copy_2d;
    ops->fill = fill;
    ops->compare = compare;
    ops->tally = tally;
    ops->restore = restore;
}
