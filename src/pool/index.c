#include "pool/index.h"

#define SLABS_BYTES (VR_GIB / VR_SLAB_UNIT * sizeof(vr_slab *))

static size_t starts_bytes(unsigned tier)
{
    return (VR_GIB >> vr_tier_shift(tier)) * sizeof(vr_id);
}

bool vr_index_init(vr_index *index)
{
    *index = (vr_index){.leaves = vr_alloc_pages(VR_LEAVES * sizeof(vr_leaf)), .lowest = SIZE_MAX};
    return index->leaves != NULL;
}

void vr_index_destroy(vr_index *index)
{
    for (size_t i = index->lowest; index->leaves && i <= index->highest; i++) {
        vr_free_pages((void *)atomic_load(&index->leaves[i].slabs), SLABS_BYTES);
        for (unsigned tier = 0; tier < VR_TIERS; tier++)
            vr_free_pages(index->leaves[i].starts[tier], starts_bytes(tier));
    }
    vr_free_pages(index->leaves, VR_LEAVES * sizeof(vr_leaf));
}

/* Drivers hand out no address above 48 bits unless asked to. */
static vr_leaf *use_leaf(vr_index *index, uintptr_t address)
{
    size_t i = address / VR_GIB;
    if (i >= VR_LEAVES)
        return NULL;
    index->lowest = vr_min(index->lowest, i);
    index->highest = vr_max(index->highest, i);
    return &index->leaves[i];
}

VR_OUT_OF_LINE bool vr_index_add_starts(vr_index *index, uintptr_t address, unsigned tier)
{
    vr_leaf *leaf = use_leaf(index, address);
    if (leaf)
        leaf->starts[tier] = vr_alloc_pages(starts_bytes(tier));
    return leaf && leaf->starts[tier];
}

static bool prepare_slabs(vr_index *index, uintptr_t address)
{
    vr_leaf *leaf = use_leaf(index, address);
    if (leaf && !atomic_load(&leaf->slabs))
        atomic_store(&leaf->slabs, vr_alloc_pages(SLABS_BYTES));
    return leaf && atomic_load(&leaf->slabs);
}

bool vr_index_prepare_slab(vr_index *index, uintptr_t address, size_t size)
{
    return prepare_slabs(index, address) && prepare_slabs(index, address + size - 1);
}

void vr_index_set_slab(vr_index *index, uintptr_t address, size_t size, vr_slab *slab)
{
    for (uintptr_t at = address; at < address + size; at += VR_SLAB_UNIT) {
        vr_slab *_Atomic *slabs = atomic_load(&index->leaves[at / VR_GIB].slabs);
        atomic_store_explicit(&slabs[at % VR_GIB / VR_SLAB_UNIT], slab, memory_order_release);
    }
}

/* The tier's nearest block that starts at or below `address`, and about `reach` below at most. */
static vr_id block_below(const vr_index *index, const vr_node *items, uintptr_t address,
                         unsigned tier, size_t reach)
{
    size_t step = (size_t)1 << vr_tier_shift(tier);
    uintptr_t floor = vr_round_down(vr_subtract(address, reach), step);
    for (uintptr_t at = vr_round_down(address, step);; at -= step) {
        const vr_id *entry = vr_index_entry(index, at, tier);
        if (entry && *entry && items[*entry].address <= address)
            return *entry;
        if (!entry)
            at = vr_round_down(at, VR_GIB);
        if (at <= floor)
            return 0;
    }
}

vr_id vr_index_block_around(const vr_index *index, const vr_node *items, uintptr_t address)
{
    for (unsigned tier = 0; tier < VR_TIERS; tier++) {
        vr_id id =
            block_below(index, items, address, tier, tier ? index->largest_block : VR_LEAST_COARSE);
        if (id && address < vr_node_end(&items[id]))
            return id;
    }
    return 0;
}
