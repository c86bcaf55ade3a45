#include "base/memory.h"

#include "base/arithmetic.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

bool (*_Atomic vr_memory_hook)(void);

static bool allowed(void)
{
    bool (*hook)(void) = atomic_load_explicit(&vr_memory_hook, memory_order_relaxed);
    return !hook || hook();
}

VR_OUT_OF_LINE void *vr_alloc(size_t bytes)
{
    return allowed() ? calloc(1, bytes) : NULL;
}

VR_OUT_OF_LINE void *vr_alloc_lines(size_t bytes)
{
    bytes = vr_round_up(bytes, VR_CACHE_LINE);
    void *memory = allowed() ? aligned_alloc(VR_CACHE_LINE, bytes) : NULL;
    return memory ? memset(memory, 0, bytes) : NULL;
}

void *vr_shrink(void *memory, size_t bytes)
{
    void *smaller = realloc(memory, bytes);
    return smaller ? smaller : memory;
}

VR_OUT_OF_LINE void vr_free(void *memory)
{
    free(memory);
}

VR_OUT_OF_LINE void *vr_alloc_pages(size_t bytes)
{
    if (!allowed())
        return NULL;
    void *pages = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (pages == MAP_FAILED)
        return NULL;
    /* One write would otherwise cost a whole huge page. */
    madvise(pages, bytes, MADV_NOHUGEPAGE);
    return pages;
}

void vr_free_pages(void *pages, size_t bytes)
{
    if (pages)
        munmap(pages, bytes);
}

VR_OUT_OF_LINE bool vr_reserve(void *array, size_t *capacity, size_t count, size_t item_bytes)
{
    if (count <= *capacity)
        return true;
    void *items;
    memcpy(&items, array, sizeof items);
    size_t wanted = vr_max(count, vr_max(8, *capacity * 2));
    if (!allowed())
        return false;
    items = reallocarray(items, wanted, item_bytes);
    if (!items)
        return false;
    memcpy(array, &items, sizeof items);
    *capacity = wanted;
    return true;
}

void *vr_open_gap(void *items, size_t count, size_t index, size_t item_bytes)
{
    char *gap = (char *)items + index * item_bytes;
    memmove(gap + item_bytes, gap, (count - index) * item_bytes);
    return gap;
}

void vr_close_gap(void *items, size_t count, size_t index, size_t item_bytes)
{
    char *gap = (char *)items + index * item_bytes;
    memmove(gap, gap + item_bytes, (count - index - 1) * item_bytes);
}
