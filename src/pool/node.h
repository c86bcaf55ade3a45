/* Nodes: the records of address ranges, in one array a pool, and the size bins that list free ones.
 * A node is 48 bytes, which with its index entry is all that a block outside a slab costs. */
#ifndef VR_NODE_H
#define VR_NODE_H

#include "base/memory.h"
#include "device/fence.h"

/* Every address and size in a heap is a multiple of this. */
#define VR_GRAIN ((size_t)256)
#define VR_ADDRESS_BITS 48

typedef uint32_t vr_id; /* 0: none */

typedef enum vr_kind {
    VR_SPARE,
    VR_VACANT, /* reserved addresses with no chunk behind them */
    VR_FREE,
    VR_RUN,   /* stands for several adjacent free nodes; `below` is the lowest */
    VR_TAKEN, /* a piece of a view's block, a block in quarantine, or a chunk coming or going */
    VR_SLAB,
    VR_BLOCK
} vr_kind;

typedef struct vr_node {
    uintptr_t address;
    size_t size;
    vr_id below, above; /* the adjacent nodes, within one reservation or driver allocation */
    union {
        struct { /* free, run, vacant */
            vr_id previous, next;
            vr_fence fence;
        };
        struct {              /* taken, slab, block */
            uint32_t padding; /* size less the bytes asked */
            vr_id piece;      /* the next one */
            void *owner;      /* the arena, or if in_view the view */
        };
    };
    vr_id run; /* in the lowest node of a run */
    uint16_t lane;
    uint8_t kind;
    bool listed : 1;
    bool part : 1;    /* of a run */
    bool in_view : 1; /* such a block is in no heap itself: its pieces are */
    bool noted : 1;   /* a second stream was declared */
} vr_node;

_Static_assert(sizeof(vr_node) == 48, "a block must cost under 64 bytes");

typedef struct vr_nodes {
    vr_node *items;
    size_t count, capacity;
    size_t in_use; /* runs not counted */
    vr_id spare;
} vr_nodes;

/* Makes sure of `more` nodes, and of all the runs that could ever form among those in use: one for
 * each two. So freeing never allocates. Moves the array. */
static inline bool vr_nodes_room(vr_nodes *nodes, size_t more)
{
    size_t needed = (nodes->in_use + more) * 3 / 2 + 2;
    if (VR_LIKELY(needed <= nodes->capacity))
        return true;
    if (needed > UINT32_MAX ||
        !vr_reserve(&nodes->items, &nodes->capacity, needed, sizeof(vr_node)))
        return false;
    /* Node 0 stands in for a missing neighbour, and is never free. */
    if (nodes->count == 0)
        nodes->items[nodes->count++] = (vr_node){0};
    return true;
}

static inline vr_id vr_node_new(vr_nodes *nodes, vr_kind kind, uintptr_t address, size_t size)
{
    vr_id id = nodes->spare;
    if (id)
        nodes->spare = nodes->items[id].next;
    else
        id = (vr_id)nodes->count++;
    nodes->items[id] = (vr_node){.address = address, .size = size, .kind = kind};
    nodes->in_use += kind != VR_RUN;
    return id;
}

static inline void vr_node_delete(vr_nodes *nodes, vr_id id)
{
    vr_node *node = &nodes->items[id];
    nodes->in_use -= node->kind != VR_RUN;
    node->kind = VR_SPARE;
    node->next = nodes->spare;
    nodes->spare = id;
}

static inline uintptr_t vr_node_end(const vr_node *node)
{
    return node->address + node->size;
}

static inline bool vr_is_free(const vr_node *items, vr_id id)
{
    return items[id].kind == VR_FREE;
}

/* The lowest node of the hole that a free node is in. */
static inline vr_id vr_lowest_of(const vr_node *items, vr_id id)
{
    while (vr_is_free(items, items[id].below))
        id = items[id].below;
    return id;
}

/* The lowest node of a listed hole or part. */
static inline vr_id vr_lowest_in(const vr_node *items, vr_id id)
{
    return items[id].kind == VR_RUN ? items[id].below : id;
}

static inline void vr_list_push(vr_node *items, vr_id *head, vr_id id)
{
    items[id].previous = 0;
    items[id].next = *head;
    if (*head)
        items[*head].previous = id;
    *head = id;
}

static inline void vr_list_remove(vr_node *items, vr_id *head, vr_id id)
{
    vr_id previous = items[id].previous, next = items[id].next;
    *(previous ? &items[previous].next : head) = next;
    if (next)
        items[next].previous = previous;
}

/* Two-level segregated lists: 32 bins for each doubling of size, and bitmaps of those in use. */
#define VR_BINS ((VR_ADDRESS_BITS - 8) * 32U)

typedef struct vr_bins {
    uint64_t words_in_use;
    uint64_t in_use[VR_BINS / 64];
    vr_id heads[VR_BINS];
} vr_bins;

static inline unsigned vr_bin_of(size_t size)
{
    unsigned log = vr_log2(size);
    return (log - 8) * 32 + (unsigned)(size >> (log - 5) & 31);
}

/* The first bin from `bin` on that lists anything, or VR_BINS. */
static inline unsigned vr_bins_next(const vr_bins *bins, unsigned bin)
{
    unsigned word = bin / 64;
    uint64_t bits = bin < VR_BINS ? bins->in_use[word] >> bin % 64 : 0;
    if (bits)
        return bin + (unsigned)__builtin_ctzll(bits);
    uint64_t words = bins->words_in_use >> word >> 1;
    if (!words)
        return VR_BINS;
    word += 1 + (unsigned)__builtin_ctzll(words);
    return word * 64 + (unsigned)__builtin_ctzll(bins->in_use[word]);
}

/* A loop over the nodes of about `least` bytes and more. */
#define VR_EACH_LISTED(items, bins, least, id)                                                     \
    for (unsigned bin_ = vr_bins_next((bins), vr_bin_of(least)); bin_ < VR_BINS;                   \
         bin_ = vr_bins_next((bins), bin_ + 1))                                                    \
        for (vr_id id = (bins)->heads[bin_]; id; id = (items)[id].next) /* NOLINT(bugprone-*) */

static inline void vr_bins_add(vr_bins *bins, vr_node *items, vr_id id)
{
    unsigned bin = vr_bin_of(items[id].size);
    vr_list_push(items, &bins->heads[bin], id);
    bins->in_use[bin / 64] |= (uint64_t)1 << bin % 64;
    bins->words_in_use |= (uint64_t)1 << bin / 64;
}

static inline void vr_bins_remove(vr_bins *bins, vr_node *items, vr_id id)
{
    unsigned bin = vr_bin_of(items[id].size);
    vr_list_remove(items, &bins->heads[bin], id);
    if (!bins->heads[bin] && !(bins->in_use[bin / 64] &= ~((uint64_t)1 << bin % 64)))
        bins->words_in_use &= ~((uint64_t)1 << bin / 64);
}

#endif
