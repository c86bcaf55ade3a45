#include "managed/coherence.h"

#include <assert.h>

bool vr_coherence_init(vr_coherence *state, size_t pages)
{
    *state = (vr_coherence){0};
    return vr_pages_init(&state->written, pages) && vr_pages_init(&state->host_stale, pages) &&
           vr_pages_init(&state->on_device, pages);
}

void vr_coherence_destroy(vr_coherence *state)
{
    vr_pages_destroy(&state->written);
    vr_pages_destroy(&state->host_stale);
    vr_pages_destroy(&state->on_device);
}

static bool to_host(vr_move move)
{
    return move == VR_DOWNLOAD || move == VR_CLEAR_HOST;
}

bool vr_coherence_next(const vr_coherence *state, vr_move move, vr_extent *rest, vr_extent *run)
{
    const vr_pages *side = to_host(move) ? &state->host_stale : &state->on_device;
    bool copies = move == VR_UPLOAD || move == VR_DOWNLOAD;
    for (vr_extent lacking; vr_pages_next(side, to_host(move), rest, &lacking);)
        if (vr_pages_next(&state->written, copies, &lacking, run)) {
            rest->first = run->end;
            return true;
        }
    return false;
}

size_t vr_coherence_count(const vr_coherence *state, vr_move move, vr_extent span)
{
    size_t count = 0;
    for (vr_extent run; vr_coherence_next(state, move, &span, &run);)
        count += run.end - run.first;
    return count;
}

void vr_coherence_moved(vr_coherence *state, vr_move move, vr_extent span)
{
    for (vr_extent run; vr_coherence_next(state, move, &span, &run);)
        vr_pages_assign(to_host(move) ? &state->host_stale : &state->on_device, run,
                        !to_host(move));
}

static void set(vr_coherence *state, vr_extent span, bool written, bool host_stale, bool on_device)
{
    vr_pages_assign(&state->written, span, written);
    vr_pages_assign(&state->host_stale, span, host_stale);
    vr_pages_assign(&state->on_device, span, on_device);
}

void vr_coherence_host_writes(vr_coherence *state, vr_extent span)
{
    set(state, span, true, false, false);
}

void vr_coherence_device_writes(vr_coherence *state, vr_extent span)
{
    set(state, span, true, true, true);
}

void vr_coherence_evicted(vr_coherence *state, vr_extent span)
{
    assert(vr_coherence_count(state, VR_DOWNLOAD, span) == 0);
    vr_pages_assign(&state->on_device, span, false);
}

void vr_coherence_discarded(vr_coherence *state, vr_extent span, bool host_cleared)
{
    set(state, span, false, !host_cleared, false);
}
