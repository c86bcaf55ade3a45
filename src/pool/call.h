/* What a call's stream turns out to be. This is found out before the pool's lock is taken, since it
 * may need the driver: for a bare stream, in a capture, and in pools that record at each free. */
#ifndef VR_CALL_H
#define VR_CALL_H

#include "pool/state.h"

#define VR_NULL_STREAM "the stream is NULL; for the default stream, wrap it with vramp_stream_wrap"

typedef struct vr_call {
    vramp_stream *stream;  /* NULL: a plain call */
    vr_timeline *timeline; /* NULL also while a bare stream is being captured */
    uint64_t capture;      /* as from the driver's stream_capture */
    bool records;          /* its marks get their events at once */
} vr_call;

/* Where nobody may wait, an event recorded later could sit behind work that never ends. */
static inline bool vr_pool_records(const vramp_pool *pool)
{
    return pool->pinned || pool->never_wait;
}

static inline bool vr_call_records(const vramp_pool *pool, const vramp_stream *stream)
{
    return !stream->timeline || vr_pool_records(pool) || vr_timelines_capturing(pool->timelines);
}

/* Begins a call that needs no driver and no end, or returns false. */
static inline bool vr_call_begin_simply(vramp_pool *pool, vramp_stream *stream, vr_call *call)
{
    *call = (vr_call){.stream = stream, .timeline = stream ? stream->timeline : NULL};
    return !vr_device_inherited(pool->device) &&
           (!stream || (stream->device == pool->device && !vr_call_records(pool, stream)));
}

static inline vramp_status vr_call_begin(vramp_pool *pool, vramp_stream *stream, vr_call *call)
{
    if (vr_call_begin_simply(pool, stream, call))
        return VRAMP_OK;
    if (!stream || vr_device_inherited(pool->device))
        return vr_fail_forked();
    if (stream->device != pool->device)
        return vr_fail(VRAMP_ERROR_ARGUMENT, "the stream and the pool are on different devices");
    call->records = true;
    if (stream->slot == VR_SLOT_LEGACY)
        return VRAMP_OK;
    VR_TRY(VR_DRIVER(&pool->device->driver, stream_capture, stream->handle, &call->capture));
    if (call->timeline || call->capture)
        return VRAMP_OK;
    return vr_timeline_enter(pool->timelines, stream->handle, &call->timeline);
}

/* Only after a vr_call_begin that succeeded. */
static inline void vr_call_end(vramp_pool *pool, const vr_call *call)
{
    if (call->timeline && !call->stream->timeline)
        vr_timeline_leave(pool->timelines, call->timeline);
}

/* A mark for the work queued so far; 0 if the call is plain or captured. */
static inline vramp_status vr_call_mark(vramp_pool *pool, const vr_call *call, vr_mark *mark)
{
    *mark = 0;
    if (!call->stream || call->capture)
        return VRAMP_OK;
    if (call->records)
        return vr_timeline_record(pool->timelines, call->timeline, call->stream->handle, mark);
    *mark = vr_timeline_stamp(call->timeline);
    return VRAMP_OK;
}

/* During a capture the legacy stream can be made to wait for nothing. */
static inline bool vr_call_frozen(const vr_call *call)
{
    return call->records && call->timeline && call->timeline->slot == VR_SLOT_LEGACY;
}

/* Drops the lock. Makes the call's stream wait for a fence; or the host, where no stream can. */
static inline vramp_status vr_call_await(vramp_pool *pool, const vr_call *call, vr_fence fence)
{
    vr_timeline *waiter = pool->pinned || vr_call_frozen(call) ? NULL : call->timeline;
    void *handle = waiter ? call->stream->handle : NULL;
    vramp_status status = VRAMP_OK;
    const vr_mark *marks;
    unsigned waits = 0;
    vr_unlock(pool);
    for (unsigned i = vr_fence_marks(&fence, &marks); i-- && status == VRAMP_OK;)
        if (!vr_mark_is_captured(marks[i]))
            status = vr_mark_wait(pool->timelines, marks[i], waiter, handle, &waits);
    atomic_fetch_add(waiter ? &pool->stream_waits : &pool->host_waits, waits);
    vr_lock(pool);
    return status;
}

static inline uint64_t vr_call_trace_name(const vr_call *call)
{
    if (!call->stream)
        return VR_TRACE_NO_STREAM;
    if (!call->timeline)
        return (uintptr_t)call->stream->handle;
    return call->timeline->slot == VR_SLOT_LEGACY ? 0 : call->timeline->serial;
}

static inline vramp_status vr_call_refuse_capture(const vr_call *call)
{
    if (call->capture == VR_CAPTURE_BROKEN)
        return vr_fail(VRAMP_ERROR_CAPTURE, "the stream's graph capture has failed; end it first");
    return vr_fail(VRAMP_ERROR_CAPTURE, "the stream is being captured into a graph, but this pool "
                                        "was not told: call vramp_capture_begin first");
}

/* With the lock: the counts and the trace. */

static inline void vr_count_turn(vramp_pool *pool, unsigned lane)
{
    uint16_t moving = (uint16_t)lane;
    for (size_t i = 0; i < VR_COUNT(pool->turns) && (i == 0 || moving != lane); i++) {
        uint16_t next = pool->turns[i];
        pool->turns[i] = moving;
        moving = next;
    }
}

static inline void vr_count_allocation(vramp_pool *pool, const vr_call *call, vr_block block)
{
    if (pool->overlap && call->timeline)
        vr_count_turn(pool, call->timeline->slot);
    pool->live += (int64_t)block.bytes;
    pool->allocations++;
    pool->peak_live = vr_max(pool->peak_live, vr_live(pool));
    for (vramp_peak *peak = pool->peaks; peak; peak = peak->next) {
        peak->report.peak_live_bytes = vr_max(peak->report.peak_live_bytes, vr_live(pool));
        peak->report.peak_held_bytes = vr_max(peak->report.peak_held_bytes, vr_held_in_all(pool));
    }
    if (VR_UNLIKELY(pool->trace))
        vr_trace_block(pool, true, block.address, block.bytes, vr_call_trace_name(call));
}

static inline void vr_count_free(vramp_pool *pool, const vr_call *call, vr_block block)
{
    pool->live -= (int64_t)block.bytes;
    pool->frees++;
    if (VR_UNLIKELY(pool->trace))
        vr_trace_block(pool, false, block.address, block.bytes, vr_call_trace_name(call));
}

#endif
