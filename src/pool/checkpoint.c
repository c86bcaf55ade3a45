/* Checkpoints: a graph arena's live blocks, to be made live again at the same addresses. The arena
 * keeps its chunks, so the bytes are still there; a slot needs its slab in the old place too. */
#include "pool/call.h"

typedef struct saved {
    uintptr_t address;
    size_t bytes;
    vr_range node;  /* its own, or its slab's */
    int size_class; /* -1: not in a slab */
} saved;

struct vramp_checkpoint {
    uint64_t arena; /* its serial */
    VR_VECTOR(saved) blocks;
};

static vramp_status save(vramp_graph_arena *arena, const vr_block_list *live,
                         vramp_checkpoint *checkpoint)
{
    vramp_pool *pool = arena->pool;
    for (size_t i = 0; i < live->count; i++) {
        vr_block block;
        if (!live->items[i].in_graph_arena ||
            !vr_block_at(pool, (uintptr_t)live->items[i].address, &block) ||
            vr_block_arena(pool, &block) != &arena->arena)
            continue;
        if (!vr_vector_room(&checkpoint->blocks, 1))
            return vr_fail_memory();
        const vr_node *node = &pool->nodes.items[block.slab ? block.slab->node : block.node];
        checkpoint->blocks.items[checkpoint->blocks.count++] =
            (saved){block.address,
                    block.bytes,
                    {node->address, node->size},
                    block.slab ? block.slab->size_class : -1};
    }
    return VRAMP_OK;
}

vramp_status vramp_checkpoint_create(vramp_graph_arena *arena, vramp_checkpoint **out)
{
    if (!out)
        return vr_fail_null("out");
    *out = NULL;
    VR_CHECK_HANDLE(arena, arena->pool->device);
    vramp_checkpoint *checkpoint = vr_alloc(sizeof *checkpoint);
    if (!checkpoint)
        return vr_fail_memory();
    checkpoint->arena = arena->serial;
    vr_block_list live = {0};
    vr_lock(arena->pool);
    vramp_status status = vr_list_blocks(arena->pool, &live);
    if (status == VRAMP_OK)
        status = save(arena, &live, checkpoint);
    vr_unlock(arena->pool);
    vr_free(live.items);
    if (status == VRAMP_OK)
        *out = checkpoint;
    else
        vramp_checkpoint_destroy(checkpoint);
    return status;
}

void vramp_checkpoint_destroy(vramp_checkpoint *checkpoint)
{
    if (checkpoint)
        vr_free(checkpoint->blocks.items);
    vr_free(checkpoint);
}

typedef struct search {
    vr_range wanted;
    vr_id from;
} search;

static void match(void *context, vr_id from, uintptr_t address, size_t size)
{
    search *s = context;
    if (address <= s->wanted.address && s->wanted.address + s->wanted.size <= address + size)
        s->from = from;
}

/* The clean hole round these bytes, or 0. */
static vr_id hole_round(const vr_arena *arena, vr_range range)
{
    search s = {range, 0};
    vr_heap_visit(&arena->heap, range.size, (vr_reach){VR_LANE_CLEAN, false}, match, &s);
    return s.from;
}

static vramp_status in_the_way(const saved *block)
{
    return vr_fail(VRAMP_ERROR_ARGUMENT,
                   "the checkpoint's block at %p is in use: free the arena's live blocks first",
                   (void *)block->address);
}

static vramp_status claim_slot(vramp_pool *pool, vr_arena *arena, const saved *block)
{
    vr_slab *slab = vr_index_slab(&pool->index, block->address);
    vr_id from = slab ? 0 : hole_round(arena, block->node);
    if (from && !(slab = vr_slab_create(pool, arena, (unsigned)block->size_class, from,
                                        block->node.address)))
        return vr_fail_memory();
    if (!slab || slab->address != block->node.address || slab->size_class != block->size_class)
        return in_the_way(block);
    unsigned slot = vr_slab_slot(slab, block->address);
    if (slab->fence || !(slab->free >> slot & 1))
        return in_the_way(block);
    vr_slab_take_these(pool, slab, (uint64_t)1 << slot);
    vr_slot_set(slab, slot, block->bytes);
    return VRAMP_OK;
}

static vramp_status claim_node(vramp_pool *pool, vr_arena *arena, const saved *block)
{
    vr_id from = hole_round(arena, block->node);
    if (!from)
        return in_the_way(block);
    if (!vr_nodes_room(&pool->nodes, 2) ||
        !vr_index_prepare_block(&pool->index, block->address, block->node.size))
        return vr_fail_memory();
    vr_block_publish(pool, vr_heap_carve(&arena->heap, from, block->address, block->node.size),
                     arena, &(vr_request){.bytes = block->bytes});
    return VRAMP_OK;
}

static vramp_status restore(const vramp_checkpoint *checkpoint, vramp_graph_arena *arena)
{
    vramp_pool *pool = arena->pool;
    vramp_status status = vr_quarantine_flush(pool);
    size_t claimed = 0;
    while (status == VRAMP_OK && claimed < checkpoint->blocks.count) {
        const saved *block = &checkpoint->blocks.items[claimed];
        status = (block->size_class < 0 ? claim_node : claim_slot)(pool, &arena->arena, block);
        claimed += status == VRAMP_OK;
    }
    for (size_t i = 0; i < claimed; i++) {
        vr_block block;
        vr_block_at(pool, checkpoint->blocks.items[i].address, &block);
        if (status == VRAMP_OK)
            vr_count_allocation(pool, &(vr_call){0}, block);
        else
            vr_block_give(pool, &block, 0, false);
    }
    return status;
}

vramp_status vramp_checkpoint_restore(const vramp_checkpoint *checkpoint, vramp_graph_arena *arena)
{
    VR_CHECK_HANDLE(arena, arena->pool->device);
    if (!checkpoint)
        return vr_fail_null("checkpoint");
    if (checkpoint->arena != arena->serial)
        return vr_fail(VRAMP_ERROR_ARGUMENT, "the checkpoint is of another arena");
    vr_lock(arena->pool);
    vramp_status status = restore(checkpoint, arena);
    vr_unlock(arena->pool);
    return status;
}
