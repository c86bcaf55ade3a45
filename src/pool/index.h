/* From an address to its slab or block, in constant time.
 *
 * Two sparse tables, each with a leaf for every GiB in use. One has a slab for each 16 KiB, and is
 * read without the pool's lock. The other has the block that starts in each 32 KiB: blocks outside
 * slabs are at least that large, so there is at most one.
 */
#ifndef VR_INDEX_H
#define VR_INDEX_H

#include "pool/node.h"

#define VR_SLAB_UNIT (16 * VR_KIB)
#define VR_LEAST_BLOCK (32 * VR_KIB)
#define VR_LEAVES (((size_t)1 << VR_ADDRESS_BITS) / VR_GIB)

typedef struct vr_slab vr_slab;

typedef struct vr_leaf {
    vr_slab *_Atomic *_Atomic slabs;
    vr_id *starts;
} vr_leaf;

typedef struct vr_index {
    vr_leaf *leaves;
    size_t lowest, highest; /* of those in use */
    size_t largest_block;   /* ever, which bounds a search from inside one */
} vr_index;

bool vr_index_init(vr_index *index);
void vr_index_destroy(vr_index *index);

static inline vr_slab *vr_index_slab(const vr_index *index, uintptr_t address)
{
    if (VR_UNLIKELY(address / VR_GIB >= VR_LEAVES))
        return NULL;
    vr_slab *_Atomic *slabs =
        atomic_load_explicit(&index->leaves[address / VR_GIB].slabs, memory_order_acquire);
    if (!slabs)
        return NULL;
    return atomic_load_explicit(&slabs[address % VR_GIB / VR_SLAB_UNIT], memory_order_acquire);
}

/* NULL if no block has ever started near `address`. */
static inline vr_id *vr_index_start(const vr_index *index, uintptr_t address)
{
    vr_id *starts = address / VR_GIB < VR_LEAVES ? index->leaves[address / VR_GIB].starts : NULL;
    return starts ? &starts[address % VR_GIB / VR_LEAST_BLOCK] : NULL;
}

/* Make the entries for a block or a slab; false if the host is out of memory. */
bool vr_index_prepare_start(vr_index *index, uintptr_t address);
bool vr_index_prepare_slab(vr_index *index, uintptr_t address, size_t size);

void vr_index_set_slab(vr_index *index, uintptr_t address, size_t size, vr_slab *slab);

/* The nearest block that starts at or below `address`, or 0. It may end before it. */
vr_id vr_index_block_below(const vr_index *index, const vr_node *items, uintptr_t address);

#endif
