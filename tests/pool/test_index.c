/* The index of blocks against a plain model: a row of nodes, searched one by one. */
#include "pool/index.h"
#include "support/fixture.h"

#define NODES 400

/* Just below a leaf's end, so that blocks cross it. */
#define BASE (((uintptr_t)1 << 40) - 20 * MIB)

typedef struct model {
    vr_index index;
    vr_node items[NODES + 1];
    uint64_t seed;
} model;

/* Mostly at the edges of the tiers, so that both often start in one MiB. */
static size_t draw_size(model *m)
{
    size_t grains = random_below(&m->seed, 3) * VR_GRAIN;
    switch (random_below(&m->seed, 5)) {
    case 0:
        return VR_LEAST_BLOCK + grains;
    case 1:
        return VR_LEAST_COARSE - VR_GRAIN + grains;
    case 2:
        return VR_LEAST_COARSE + vr_round_up(random_size(&m->seed, 3 * GIB), VR_GRAIN);
    default:
        return VR_LEAST_BLOCK + vr_round_up(random_size(&m->seed, 2 * MIB), VR_GRAIN);
    }
}

static void lay_out(model *m)
{
    uintptr_t address = BASE;
    for (vr_id id = 1; id <= NODES; id++) {
        m->items[id] = (vr_node){.address = address, .size = draw_size(m), .kind = VR_FREE};
        address = vr_node_end(&m->items[id]);
    }
}

static void toggle(model *m, vr_id id)
{
    vr_node *node = &m->items[id];
    if (node->kind == VR_BLOCK) {
        vr_index_remove_block(&m->index, node->address, node->size);
        node->kind = VR_FREE;
        return;
    }
    REQUIRE(vr_index_prepare_block(&m->index, node->address, node->size));
    vr_index_add_block(&m->index, node->address, node->size, id);
    node->kind = VR_BLOCK;
}

static void compare_at(const model *m, uintptr_t address)
{
    vr_id around = 0;
    for (vr_id id = 1; id <= NODES; id++)
        if (m->items[id].kind == VR_BLOCK && address - m->items[id].address < m->items[id].size)
            around = id;
    assert_int_equal(vr_index_block_around(&m->index, m->items, address), around);
    assert_int_equal(vr_index_block_at(&m->index, m->items, address),
                     around && m->items[around].address == address ? around : 0);
}

static void look_ups_agree_with_the_model(void **state)
{
    (void)state;
    for (uint64_t seed = 1; seed <= 8; seed++) {
        model m = {.seed = seed};
        REQUIRE(vr_index_init(&m.index));
        lay_out(&m);
        for (unsigned step = 0; step < 3 * NODES; step++) {
            vr_id id = 1 + (vr_id)random_below(&m.seed, NODES);
            const vr_node *node = &m.items[id];
            toggle(&m, id);
            compare_at(&m, node->address - 1);
            compare_at(&m, node->address);
            compare_at(&m, node->address + random_below(&m.seed, node->size));
            compare_at(&m, vr_node_end(node) - 1);
            compare_at(&m, vr_node_end(node));
        }
        compare_at(&m, 0);
        compare_at(&m, (uintptr_t)1 << VR_ADDRESS_BITS);
        compare_at(&m, UINTPTR_MAX);
        vr_index_destroy(&m.index);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(look_ups_agree_with_the_model)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
