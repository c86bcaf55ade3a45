/* From an address to its slab or block, in constant time.
 *
 * Sparse tables, each with a leaf for every GiB in use. One has a slab for each 16 KiB, and is read
 * without the pool's lock. The others have the blocks outside slabs, in *tiers* by size. A tier has
 * an entry for each stretch as long as its smallest block, so at most one starts there. Large
 * blocks have their own tier because theirs is then dense enough to stay in the CPU's caches.
 */
#ifndef VR_INDEX_H
#define VR_INDEX_H

#include "pool/node.h"

#define VR_SLAB_UNIT (16 * VR_KIB)
#define VR_LEAST_BLOCK (32 * VR_KIB)
#define VR_LEAST_COARSE VR_MIB /* the upper tier's smallest block */
#define VR_TIERS 2
#define VR_LEAVES (((size_t)1 << VR_ADDRESS_BITS) / VR_GIB)

typedef struct vr_slab vr_slab;

typedef struct vr_leaf {
    vr_slab *_Atomic *_Atomic slabs;
    vr_id *starts[VR_TIERS];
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

static inline unsigned vr_tier_of(size_t size)
{
    return size >= VR_LEAST_COARSE;
}

/* The log of the bytes that an entry stands for. */
static inline unsigned vr_tier_shift(unsigned tier)
{
    return vr_log2(VR_LEAST_BLOCK) + tier * vr_log2(VR_LEAST_COARSE / VR_LEAST_BLOCK);
}

/* NULL if no block of the tier has ever started near `address`. */
static inline vr_id *vr_index_entry(const vr_index *index, uintptr_t address, unsigned tier)
{
    if (VR_UNLIKELY(address / VR_GIB >= VR_LEAVES))
        return NULL;
    vr_id *starts = index->leaves[address / VR_GIB].starts[tier];
    return starts ? &starts[address % VR_GIB >> vr_tier_shift(tier)] : NULL;
}

/* The block that starts at `address`, or 0. */
static inline vr_id vr_index_block_at(const vr_index *index, const vr_node *items,
                                      uintptr_t address)
{
    for (unsigned tier = VR_TIERS; tier--;) {
        const vr_id *entry = vr_index_entry(index, address, tier);
        if (entry && *entry && items[*entry].address == address)
            return *entry;
    }
    return 0;
}

/* The block's entry is prepared. */
static inline void vr_index_add_block(vr_index *index, uintptr_t address, size_t size, vr_id id)
{
    *vr_index_entry(index, address, vr_tier_of(size)) = id;
    if (size > index->largest_block)
        index->largest_block = size;
}

static inline void vr_index_remove_block(vr_index *index, uintptr_t address, size_t size)
{
    *vr_index_entry(index, address, vr_tier_of(size)) = 0;
}

bool vr_index_add_starts(vr_index *index, uintptr_t address, unsigned tier);

/* Make the entries for a block or a slab; false if the host is out of memory. */
static inline bool vr_index_prepare_block(vr_index *index, uintptr_t address, size_t size)
{
    return vr_index_entry(index, address, vr_tier_of(size)) ||
           vr_index_add_starts(index, address, vr_tier_of(size));
}

bool vr_index_prepare_slab(vr_index *index, uintptr_t address, size_t size);

void vr_index_set_slab(vr_index *index, uintptr_t address, size_t size, vr_slab *slab);

/* The block whose node holds `address`, or 0. */
vr_id vr_index_block_around(const vr_index *index, const vr_node *items, uintptr_t address);

#endif
