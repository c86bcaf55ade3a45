/* libc's malloc, as it comes: the peer on `host`. It knows no streams. */
#include <malloc.h>
#include <stdlib.h>

#include "subject.h"

static void *libc_open(allocator *owner, vramp_device *device, int ordinal)
{
    (void)device;
    (void)ordinal;
    return owner;
}

static void libc_close(void *owner)
{
    (void)owner;
    malloc_trim(0);
}

static void *libc_alloc(void *owner, size_t bytes, const lane *on)
{
    (void)on;
    void *block = malloc(bytes);
    if (!block)
        allocator_fail(owner, "malloc", "out of memory");
    return block;
}

static void libc_free(void *owner, void *block, const lane *on)
{
    (void)owner;
    (void)on;
    free(block);
}

const subject subject_malloc = {
    .name = "malloc",
    .open = libc_open,
    .close = libc_close,
    .alloc = libc_alloc,
    .free = libc_free,
};
