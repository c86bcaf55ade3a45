/* A fresh instance of a subject, with its streams and a table for the blocks that a case keeps. */
#ifndef VRAMP_BENCH_POOL_ALLOCATOR_H
#define VRAMP_BENCH_POOL_ALLOCATOR_H

#include <stdatomic.h>

#include "../suite.h"
#include "subject.h"

struct allocator {
    const subject *kind;
    void *state;
    lane *lanes;
    size_t lane_count;
    void **blocks; /* NULL where there is none; resident from the start */
    size_t block_count;
    bench *run;
    const char *case_name;
    atomic_bool failed;
    char failure[512];
};

/* Needs at least one lane. On failure it reports why, and there is nothing to close. */
bool allocator_open(allocator *self, bench *run, const char *case_name, const subject *kind,
                    size_t lanes, size_t blocks);

/* Frees the table's blocks on the first lane, and gives all memory back. Returns whether every
 * call succeeded, and so whether the measurement counts; if not, it reports why. */
bool allocator_close(allocator *self);

/* Frees the table's blocks on the first lane. */
void allocator_free_all(allocator *self);

static inline bool allocator_failed(const allocator *self)
{
    return atomic_load_explicit(&self->failed, memory_order_relaxed);
}

static inline void *allocator_alloc(const allocator *self, size_t bytes, const lane *on)
{
    return self->kind->alloc(self->state, bytes, on);
}

static inline void allocator_free(const allocator *self, void *block, const lane *on)
{
    self->kind->free(self->state, block, on);
}

#endif
