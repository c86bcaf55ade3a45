/* Slabs: blocks of up to 32 KiB, as the slots of one node, in 24 size classes (four a doubling).
 *
 * Free slots share the slab's fence. The oldest slab and its lowest slot are always used first, so
 * that a repeated step gets the same addresses whatever order it frees in, and young slabs empty.
 * A slab's record is recycled, never freed, so a bad free can read it without the lock.
 */
#ifndef VR_SLAB_H
#define VR_SLAB_H

#include "pool/index.h"

#define VR_LARGEST_SLOT (32 * VR_KIB)
#define VR_CLASSES 24
#define VR_MOST_SLOTS 64

/* A slot's state is the bytes asked, or one of these. */
#define VR_SLOT_NOT_LIVE 0
#define VR_SLOT_NOTED UINT16_MAX /* the bytes are in its note */

struct vr_slab {
    uintptr_t address;
    uint64_t age; /* a multiple of VR_MOST_SLOTS, so that age + slot orders all slots */
    uint64_t free;
    vr_fence fence;
    vr_slab *child, *sibling, *back; /* a pairing heap by age, of the slabs with free slots */
    vr_id node;
    uint16_t lane;
    uint8_t size_class;
    bool cacheable;
    _Atomic uint16_t states[VR_MOST_SLOTS];
};

typedef struct vr_class {
    uint32_t size;
    uint32_t reciprocal; /* 2^32 / size, rounded up */
    uint32_t slots;
    uint32_t cached; /* the most that a thread keeps for one stream */
} vr_class;

extern const vr_class vr_classes[VR_CLASSES];

/* `bytes` is from 1 to VR_LARGEST_SLOT. */
static inline unsigned vr_class_of(size_t bytes)
{
    size_t grains = (bytes - 1) / VR_GRAIN;
    unsigned shift = vr_log2(grains | 4) - 2;
    return shift * 4 + (unsigned)(grains >> shift);
}

static inline size_t vr_slab_size(unsigned size_class)
{
    return (size_t)vr_classes[size_class].size * vr_classes[size_class].slots;
}

/* The slot that holds an address in the slab. */
static inline unsigned vr_slab_slot(const vr_slab *slab, uintptr_t address)
{
    uint64_t slot = (address - slab->address) * vr_classes[slab->size_class].reciprocal >> 32;
    return (unsigned)slot % VR_MOST_SLOTS;
}

static inline uintptr_t vr_slot_address(const vr_slab *slab, unsigned slot)
{
    return slab->address + (size_t)slot * vr_classes[slab->size_class].size;
}

static inline unsigned vr_slot_state(const vr_slab *slab, unsigned slot)
{
    return atomic_load_explicit(&slab->states[slot], memory_order_relaxed);
}

static inline void vr_slot_set(vr_slab *slab, unsigned slot, size_t state)
{
    atomic_store_explicit(&slab->states[slot], (uint16_t)state, memory_order_relaxed);
}

/* For one lane of an arena, the oldest slab of each class that has free slots. */
typedef struct vr_open_slabs {
    vr_slab *oldest[VR_CLASSES];
} vr_open_slabs;

#endif
