#include "trial.h"

#define PEER_BYTES (512 * MIB)
#define QUICK_PEER_BYTES (8 * MIB)

bool managed_open(managed_trial *self, bench *run, const char *case_name, size_t multiple, bool gpu)
{
    const size_t bytes = run->quick ? QUICK_PEER_BYTES : PEER_BYTES;
    const rig_needs needs = {2 * bytes, (multiple + 4) * bytes, gpu};
    *self = (managed_trial){.bytes = multiple * bytes, .peer_bytes = bytes};
    if (!rig_open(&self->rig, run, case_name, needs))
        return false;
    rig *r = &self->rig;
    void *data = NULL;
    self->pinned = rig_pinned_memory(r, bytes);
    self->device = rig_device_memory(r, bytes);
    self->differs = rig_pinned_memory(r, sizeof *self->differs);
    if (self->differs)
        *self->differs = 0;
    if (!r->failed && rig_check(r, vramp_stream_create(run->device, &self->stream), "a stream") &&
        rig_check(r, vramp_managed_create(&run->device, 1, NULL, &self->managed), "managed memory"))
        rig_check(r, vramp_managed_alloc(self->managed, self->bytes, case_name, &data), "a buffer");
    self->data = data;
    if (r->failed)
        managed_close(self);
    return !r->failed;
}

void managed_close(managed_trial *self)
{
    rig_check(&self->rig, vramp_managed_destroy(self->managed), "vramp_managed_destroy");
    if (self->differs && *self->differs)
        rig_fail(&self->rig, "a kernel", "it read wrong data");
    vramp_stream_close(self->stream);
    rig_close(&self->rig);
}

void *managed_acquire(managed_trial *self, size_t offset, size_t bytes, vramp_access access,
                      vramp_stream *stream, vramp_lease *lease)
{
    vramp_range range = VRAMP_RANGE(self->data + offset, bytes, access);
    *lease = 0;
    if (!self->rig.failed)
        rig_check(&self->rig,
                  stream ? vramp_managed_acquire(self->managed, &range, 1, stream, lease)
                         : vramp_managed_acquire_host(self->managed, &range, 1, lease),
                  "acquire");
    return range.pointer;
}

void managed_release(managed_trial *self, vramp_lease lease)
{
    rig_check(&self->rig, vramp_managed_release(self->managed, lease), "release");
}

void managed_fill_on_host(managed_trial *self, uint32_t pattern)
{
    uint32_t *words = (uint32_t *)self->data;
    for (size_t i = 0, count = self->rig.failed ? 0 : self->bytes / sizeof *words; i < count; i++)
        words[i] = pattern;
}

void managed_fill_on_device(managed_trial *self, uint32_t pattern)
{
    vramp_lease lease;
    void *to = managed_acquire(self, 0, self->bytes, VRAMP_ACCESS_OVERWRITE, self->stream, &lease);
    if (to)
        rig_check(&self->rig, vramp_stream_fill(self->stream, to, pattern, self->bytes), "a fill");
    managed_release(self, lease);
}

void managed_read_on_device(managed_trial *self, size_t offset, size_t bytes, uint32_t pattern)
{
    vramp_lease lease;
    void *from = managed_acquire(self, offset, bytes, VRAMP_ACCESS_READ, self->stream, &lease);
    if (from)
        rig_check(&self->rig,
                  vramp_stream_compare(self->stream, from, pattern, bytes, self->differs),
                  "a comparison");
    managed_release(self, lease);
}

uint64_t managed_moved(managed_trial *self)
{
    vramp_managed_stats stats = {.struct_size = sizeof stats};
    rig_check(&self->rig, vramp_managed_query(self->managed, &stats), "vramp_managed_query");
    return stats.bytes_to_device + stats.bytes_to_host;
}

double managed_time_peer(managed_trial *self, bool to_device)
{
    const double start = rig_idle_time(&self->rig);
    rig_check(&self->rig,
              self->rig.kernels->copy(to_device ? self->device : self->pinned,
                                      to_device ? self->pinned : self->device, self->peer_bytes),
              "cudaMemcpy");
    return rig_idle_time(&self->rig) - start;
}
