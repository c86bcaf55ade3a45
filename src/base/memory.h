/* The library's own host memory. All of it comes through here, so that a test can fail any one
 * allocation. */
#ifndef VR_MEMORY_H
#define VR_MEMORY_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

/* Zeroed, or NULL. */
void *vr_alloc(size_t bytes);

/* The same on cache lines of its own, for what one thread writes often. */
void *vr_alloc_lines(size_t bytes);

/* Never fails, but may move the memory. */
void *vr_shrink(void *memory, size_t bytes);

void vr_free(void *memory);

/* Zeroed pages that cost RAM only where they are written, for sparse tables. */
void *vr_alloc_pages(size_t bytes);
void vr_free_pages(void *pages, size_t bytes);

/* Makes room for `count` items in the array whose pointer is at `array`. New items are not zeroed,
 * and so cost no RAM until used. On failure the array is unchanged. */
bool vr_reserve(void *array, size_t *capacity, size_t count, size_t item_bytes);

/* A growing array; zeroed is empty. */
#define VR_VECTOR(type)                                                                            \
    struct {                                                                                       \
        type *items; /* NOLINT(bugprone-macro-parentheses) */                                      \
        size_t count, capacity;                                                                    \
    }

/* NOLINTBEGIN(bugprone-sizeof-expression): an item may well be a pointer */
#define vr_vector_room(vector, more)                                                               \
    vr_reserve(&(vector)->items, &(vector)->capacity, (vector)->count + (more),                    \
               sizeof *(vector)->items)

/* Needs room for one more. */
#define vr_vector_insert(vector, index, item)                                                      \
    (*(__typeof__((vector)->items))vr_open_gap((vector)->items, (vector)->count++, (index),        \
                                               sizeof *(vector)->items) = (item))

#define vr_vector_remove(vector, index)                                                            \
    vr_close_gap((vector)->items, (vector)->count--, (index), sizeof *(vector)->items)
/* NOLINTEND(bugprone-sizeof-expression) */

void *vr_open_gap(void *items, size_t count, size_t index, size_t item_bytes);
void vr_close_gap(void *items, size_t count, size_t index, size_t item_bytes);

/* For tests. When set, it is asked before each allocation or resize, and fails it with false. */
extern bool (*_Atomic vr_memory_hook)(void);

#endif
