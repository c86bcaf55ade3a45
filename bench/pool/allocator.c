#include "allocator.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../measure.h"

void allocator_fail(allocator *owner, const char *call, const char *why)
{
    if (!atomic_exchange(&owner->failed, true))
        snprintf(owner->failure, sizeof owner->failure, "%s: %s", call, why);
}

static void open_lanes(allocator *self, size_t count)
{
    for (; self->lane_count < count; self->lane_count++) {
        lane *next = &self->lanes[self->lane_count];
        if (vramp_stream_create(self->run->device, &next->stream) != VRAMP_OK) {
            allocator_fail(self, "vramp_stream_create", vramp_error_message());
            return;
        }
        next->handle = vramp_stream_handle(next->stream);
    }
}

bool allocator_open(allocator *self, bench *run, const char *case_name, const subject *kind,
                    size_t lanes, size_t blocks)
{
    *self = (allocator){.kind = kind, .run = run, .case_name = case_name, .block_count = blocks};
    self->lanes = measure_calloc(lanes, sizeof *self->lanes);
    self->blocks = measure_calloc(blocks, sizeof *self->blocks);
    /* Fault the table in now, so that its pages count neither as time nor as the subject's. */
    explicit_bzero(self->blocks, blocks * sizeof *self->blocks);

    open_lanes(self, lanes);
    if (!allocator_failed(self))
        self->state = kind->open(self, run->device, run->info.ordinal);
    if (self->state)
        return true;
    allocator_close(self);
    return false;
}

void allocator_free_all(allocator *self)
{
    for (size_t i = 0; i < self->block_count; i++) {
        if (self->blocks[i])
            allocator_free(self, self->blocks[i], self->lanes);
        self->blocks[i] = NULL;
    }
}

bool allocator_close(allocator *self)
{
    if (self->state) {
        allocator_free_all(self);
        if (vramp_device_synchronize(self->run->device) != VRAMP_OK)
            allocator_fail(self, "vramp_device_synchronize", vramp_error_message());
        self->kind->close(self->state);
    }
    for (size_t i = 0; i < self->lane_count; i++)
        vramp_stream_close(self->lanes[i].stream);
    free(self->lanes);
    free(self->blocks);

    if (allocator_failed(self))
        report_failure(self->run->report, self->case_name, self->kind->name, self->failure);
    return !allocator_failed(self);
}
