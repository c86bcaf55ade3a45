/* Our pool, with default options, through its stream-ordered calls. */
#include <stdlib.h>

#include "../measure.h"
#include "../report.h"
#include "subject.h"

typedef struct pool_state {
    vramp_pool *pool;
    allocator *owner;
} pool_state;

static bool succeeded(const pool_state *self, vramp_status status, const char *call)
{
    if (status != VRAMP_OK)
        allocator_fail(self->owner, call, vramp_error_message());
    return status == VRAMP_OK;
}

static vramp_pool_stats query(const pool_state *self)
{
    vramp_pool_stats stats = {.struct_size = sizeof stats};
    succeeded(self, vramp_pool_query(self->pool, &stats), "vramp_pool_query");
    return stats;
}

static void *pool_open(allocator *owner, vramp_device *device, int ordinal)
{
    (void)ordinal;
    pool_state *self = measure_calloc(1, sizeof *self);
    self->owner = owner;
    if (succeeded(self, vramp_pool_create(device, NULL, &self->pool), "vramp_pool_create"))
        return self;
    free(self);
    return NULL;
}

/* A figure counts only if the pool came through the case whole. */
static void pool_close(void *state)
{
    pool_state *self = state;
    succeeded(self, vramp_pool_check(self->pool), "vramp_pool_check");
    if (query(self).live_blocks != 0)
        allocator_fail(self->owner, "vramp_pool_query", "blocks are live after all were freed");
    succeeded(self, vramp_pool_destroy(self->pool), "vramp_pool_destroy");
    free(self);
}

static void *pool_alloc(void *state, size_t bytes, const lane *on)
{
    const pool_state *self = state;
    void *block;
    succeeded(self, vramp_pool_alloc_async(self->pool, bytes, on->stream, &block),
              "vramp_pool_alloc_async");
    return block;
}

static void pool_free(void *state, void *block, const lane *on)
{
    const pool_state *self = state;
    succeeded(self, vramp_pool_free_async(self->pool, block, on->stream), "vramp_pool_free_async");
}

static size_t pool_peak_held(void *state)
{
    return query(state).peak_held_bytes;
}

const subject subject_vramp = {
    .name = REPORT_OURS,
    .open = pool_open,
    .close = pool_close,
    .alloc = pool_alloc,
    .free = pool_free,
    .peak_held = pool_peak_held,
};
