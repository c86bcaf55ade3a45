/* Counts the bytes of NumPy's arrays, as a memory handler (NEP 49) round NumPy's own. It is C
 * because NumPy calls it where no Python code may run, and needs none of Python's headers. */
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>

/* Holds a block's size, which NumPy does not give to realloc, and keeps its alignment. */
#define HEADER 64

/* PyDataMem_Handler, version 1. */
typedef struct handler {
    char name[127];
    uint8_t version;
    void *context;
    void *(*allocate)(void *context, size_t bytes);
    void *(*allocate_zeros)(void *context, size_t count, size_t each);
    void *(*resize)(void *context, void *block, size_t bytes);
    void (*release)(void *context, void *block, size_t bytes);
} handler;

typedef struct meter {
    handler outer;
    const handler *inner;
    atomic_size_t live, peak;
} meter;

static void *enter(meter *m, size_t *start, size_t bytes, size_t replaced)
{
    if (!start)
        return NULL;
    *start = bytes;
    size_t live = atomic_fetch_add(&m->live, bytes - replaced) + bytes - replaced;
    if (live > atomic_load(&m->peak))
        atomic_store(&m->peak, live);
    return (char *)start + HEADER;
}

static size_t *start_of(void *block)
{
    return (size_t *)((char *)block - HEADER);
}

/* NumPy asks for no more than PTRDIFF_MAX bytes, so no size here can wrap. */
static void *allocate(void *context, size_t bytes)
{
    meter *m = context;
    return enter(m, m->inner->allocate(m->inner->context, bytes + HEADER), bytes, 0);
}

static void *allocate_zeros(void *context, size_t count, size_t each)
{
    meter *m = context;
    size_t bytes = count * each;
    return enter(m, m->inner->allocate_zeros(m->inner->context, bytes + HEADER, 1), bytes, 0);
}

static void *resize(void *context, void *block, size_t bytes)
{
    meter *m = context;
    if (!block)
        return allocate(m, bytes);
    size_t *start = start_of(block), before = *start;
    return enter(m, m->inner->resize(m->inner->context, start, bytes + HEADER), bytes, before);
}

static void release(void *context, void *block, size_t stated_bytes)
{
    meter *m = context;
    (void)stated_bytes;
    if (!block)
        return;
    size_t *start = start_of(block);
    atomic_fetch_sub(&m->live, *start);
    m->inner->release(m->inner->context, start, *start + HEADER);
}

/* The result is also its handler. It is never freed, since arrays may last to the very end. */
meter *vramp_numpy_meter(const handler *inner);
meter *vramp_numpy_meter(const handler *inner)
{
    meter *m = calloc(1, sizeof *m);
    if (!m)
        return NULL;
    m->outer = (handler){"vramp", 1, m, allocate, allocate_zeros, resize, release};
    m->inner = inner;
    return m;
}

size_t vramp_numpy_live(meter *m);
size_t vramp_numpy_live(meter *m)
{
    return atomic_load(&m->live);
}

/* The peak since the last call. */
size_t vramp_numpy_peak(meter *m);
size_t vramp_numpy_peak(meter *m)
{
    return atomic_exchange(&m->peak, atomic_load(&m->live));
}
