/* Blocks: making one from free bytes, finding it again, and giving it back. */
#include "pool/state.h"

/* A guest in another arena keeps to the far end of a hole, or it would pin a chunk's middle. */
static vr_id find_place(const vr_arena *arena, const vr_request *request, vr_reach reach,
                        uintptr_t *address)
{
    vr_id hole = vr_heap_find(&arena->heap, &request->shape, reach);
    const vr_node *items = arena->heap.nodes->items;
    if (!hole)
        return 0;
    *address = VR_LIKELY(arena == request->arena)
                   ? vr_shape_start(&request->shape, items[hole].address)
                   : vr_shape_top(&request->shape, items[hole].address, vr_node_end(&items[hole]));
    return vr_lowest_in(items, hole);
}

static vramp_status take_slot(vramp_pool *pool, vr_arena *arena, vr_request *request,
                              vr_reach reach)
{
    unsigned size_class = (unsigned)request->size_class;
    vr_slab *slab = vr_slab_find(arena, size_class, reach);
    if (!slab) {
        uintptr_t address = 0;
        vr_id from = find_place(arena, request, reach, &address);
        if (!from)
            return VR_MISS;
        slab = vr_slab_create(pool, arena, size_class, from, address);
        if (!slab)
            return vr_fail_memory();
    }
    request->fence = vr_fence_copy(slab->fence);
    unsigned slot = (unsigned)__builtin_ctzll(vr_slab_take(pool, slab, false));
    vr_slot_set(slab, slot, request->bytes);
    request->block = (vr_block){vr_slot_address(slab, slot), request->bytes, slab, slot, 0};
    return VRAMP_OK;
}

void vr_block_publish(vramp_pool *pool, vr_id id, void *owner, vr_request *request)
{
    vr_node *node = &pool->nodes.items[id];
    node->kind = VR_BLOCK;
    node->padding = (uint32_t)(node->size - request->bytes);
    node->owner = owner;
    vr_index_add_block(&pool->index, node->address, node->size, id);
    request->block = (vr_block){.address = node->address, .bytes = request->bytes, .node = id};
}

vramp_status vr_block_take(vramp_pool *pool, vr_arena *arena, vr_request *request, vr_reach reach)
{
    if (request->size_class >= 0)
        return take_slot(pool, arena, request, reach);
    uintptr_t address = 0;
    vr_id from = find_place(arena, request, reach, &address);
    if (!from)
        return VR_MISS;
    size_t size = request->shape.size;
    if (!vr_nodes_room(&pool->nodes, 2) || !vr_index_prepare_block(&pool->index, address, size) ||
        !vr_heap_gather(&arena->heap, from, address, size, &request->fence)) {
        vr_fence_clear(&request->fence);
        return vr_fail_memory();
    }
    vr_block_publish(pool, vr_heap_carve(&arena->heap, from, address, size), arena, request);
    return VRAMP_OK;
}

vramp_status vr_take(vramp_pool *pool, vr_arena *arena, vr_request *request, vr_reach reach)
{
    vramp_status status = vr_block_take(pool, arena, request, vr_without_wait(request));
    return status == VR_MISS && reach.any ? vr_block_take(pool, arena, request, reach) : status;
}

static bool in_slab(const vramp_pool *pool, vr_slab *slab, uintptr_t address, vr_block *block)
{
    unsigned slot = vr_slab_slot(slab, address), state = vr_slot_state(slab, slot);
    *block = (vr_block){vr_slot_address(slab, slot), state, slab, slot, 0};
    if (state == VR_SLOT_NOTED)
        block->bytes = vr_block_note(pool, block)->bytes;
    return state != VR_SLOT_NOT_LIVE;
}

static bool in_node(const vramp_pool *pool, vr_id id, vr_block *block)
{
    if (!id)
        return false;
    const vr_node *node = &pool->nodes.items[id];
    *block = (vr_block){.address = node->address, .bytes = node->size - node->padding, .node = id};
    return true;
}

bool vr_block_starts(const vramp_pool *pool, uintptr_t address, vr_block *block)
{
    return in_node(pool, vr_index_block_at(&pool->index, pool->nodes.items, address), block);
}

bool vr_block_at(const vramp_pool *pool, uintptr_t address, vr_block *block)
{
    vr_slab *slab = vr_index_slab(&pool->index, address);
    return slab ? in_slab(pool, slab, address, block) && block->address == address
                : vr_block_starts(pool, address, block);
}

bool vr_block_around(const vramp_pool *pool, uintptr_t address, vr_block *block)
{
    vr_slab *slab = vr_index_slab(&pool->index, address);
    bool found =
        slab
            ? in_slab(pool, slab, address, block)
            : in_node(pool, vr_index_block_around(&pool->index, pool->nodes.items, address), block);
    return found && address - block->address < block->bytes;
}

vr_arena *vr_block_arena(vramp_pool *pool, const vr_block *block)
{
    const vr_node *node = &pool->nodes.items[block->slab ? block->slab->node : block->node];
    return node->in_view ? &pool->large : node->owner;
}

vr_note *vr_block_note(const vramp_pool *pool, const vr_block *block)
{
    bool noted = block->slab ? vr_slot_state(block->slab, block->slot) == VR_SLOT_NOTED
                             : pool->nodes.items[block->node].noted;
    return noted ? vr_map_get(&pool->notes, block->address) : NULL;
}

vr_note *vr_block_add_note(vramp_pool *pool, const vr_block *block)
{
    vr_note *note = vr_block_note(pool, block);
    if (note)
        return note;
    note = vr_alloc(sizeof *note);
    if (!note || !vr_map_add(&pool->notes, block->address, note)) {
        vr_free(note);
        return NULL;
    }
    note->bytes = block->bytes;
    /* This also keeps the slot's free off the warm path. */
    if (block->slab)
        vr_slot_set(block->slab, block->slot, VR_SLOT_NOTED);
    else
        pool->nodes.items[block->node].noted = true;
    return note;
}

void vr_note_free(vr_note *note)
{
    vr_fence_clear(&note->streams);
    vr_free(note->graphs.items);
    vr_free(note);
}

void vr_block_drop_note(vramp_pool *pool, const vr_block *block, vr_note *note)
{
    vr_map_remove(&pool->notes, block->address);
    vr_note_free(note);
}

void vr_block_withdraw(vramp_pool *pool, const vr_block *block)
{
    if (block->slab) {
        vr_slot_set(block->slab, block->slot, VR_SLOT_NOT_LIVE);
        return;
    }
    vr_node *node = &pool->nodes.items[block->node];
    node->kind = VR_TAKEN;
    vr_index_remove_block(&pool->index, node->address, node->size);
}

bool vr_block_give(vramp_pool *pool, const vr_block *block, vr_fence fence, bool used)
{
    if (block->slab) {
        if (!vr_slab_give(pool, block->slab, (uint64_t)1 << block->slot, fence))
            return false;
        vr_slot_set(block->slab, block->slot, VR_SLOT_NOT_LIVE);
        return true;
    }
    const vr_node *node = &pool->nodes.items[block->node];
    size_t size = node->size; /* the node may be gone once it is given */
    if (!node->in_view)
        vr_heap_give(&vr_block_arena(pool, block)->heap, block->node, fence);
    else if (!vr_view_give(pool, block->node, fence, used))
        return false;
    vr_index_remove_block(&pool->index, block->address, size);
    return true;
}
