/* What a managed case works with: one buffer, and pinned and device memory for the peer's copies.
 * As in the rig, the first failure sticks, and later calls do nothing. */
#ifndef VRAMP_BENCH_MANAGED_TRIAL_H
#define VRAMP_BENCH_MANAGED_TRIAL_H

#include "../job/rig.h"

typedef struct managed_trial {
    rig rig;
    vramp_managed *managed;
    vramp_stream *stream;
    char *data;
    size_t bytes;
    void *pinned, *device; /* of peer_bytes each */
    size_t peer_bytes;
    uint32_t *differs;
} managed_trial;

/* The buffer is `multiple` times the peer's size. False if the case was skipped or has failed; it
 * is closed either way. */
bool managed_open(managed_trial *self, bench *run, const char *case_name, size_t multiple,
                  bool gpu);

/* Fails the case if a kernel's comparison did. */
void managed_close(managed_trial *self);

/* A NULL stream is the host. Returns the pointer, or NULL after a failure. */
void *managed_acquire(managed_trial *self, size_t offset, size_t bytes, vramp_access access,
                      vramp_stream *stream, vramp_lease *lease);
void managed_release(managed_trial *self, vramp_lease lease);

/* Each fills the whole buffer on its side. */
void managed_fill_on_host(managed_trial *self, uint32_t pattern);
void managed_fill_on_device(managed_trial *self, uint32_t pattern);

/* Queues a kernel that reads a range, and compares it. */
void managed_read_on_device(managed_trial *self, size_t offset, size_t bytes, uint32_t pattern);

/* The bytes that have been copied either way. */
uint64_t managed_moved(managed_trial *self);

/* The seconds of one cudaMemcpy between the peer's memories. */
double managed_time_peer(managed_trial *self, bool to_device);

void case_to_device(bench *run);
void case_to_host(bench *run);
void case_sparse_to_device(bench *run);
void case_sparse_to_host(bench *run);
void case_resident(bench *run);
void case_scan(bench *run);

#endif
