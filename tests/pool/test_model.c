/* The whole pool against a plain model, under seeded random operations.
 *
 * The driver here is a bookkeeper. It knows which chunk lies behind each address, keeps a vector
 * clock for each stream, and lets work finish only when it must or by chance. The model demands
 * that:
 * - no two live blocks share a physical byte;
 * - whoever gets a byte is ordered after all its earlier users;
 * - nothing is unmapped before its users have finished;
 * - a request is refused only if it exceeds the limit less the chunks that live blocks touch;
 * - with spill, the same goes for limit and spill together, and nothing spills that the device
 *   could have held.
 */
#include "pool/state.h"
#include "support/fixture.h"

#include <stdlib.h>
#include <string.h>

#define STREAMS 3
#define LIMIT (96 * MIB)
#define SPILL (32 * MIB) /* of LIMIT, in a pool that spills */
#define MOST_BLOCKS 200
#define ON_HOST ((uint64_t)1 << 62) /* in a chunk's number */

typedef struct clock_vector {
    uint64_t of[STREAMS];
} clock_vector;

typedef struct extent {
    uintptr_t address;
    size_t size;
    uint64_t chunk; /* physical bytes are chunk + offset: chunks are numbered far apart */
} extent;

typedef struct use {
    extent bytes;
    int stream;
    uint64_t time;
} use;

typedef struct block {
    char *address;
    size_t bytes;
    int stream, declared; /* -1: none */
} block;

static struct {
    uint64_t seed, chunks;
    vramp_stream *streams[STREAMS];
    clock_vector clocks[STREAMS], finished;
    VR_VECTOR(extent) mappings;
    VR_VECTOR(use) uses;
    VR_VECTOR(clock_vector) events;
    block blocks[MOST_BLOCKS];
    size_t count;
    uintptr_t next_address;
    size_t refusals, in_views, on_both;
    vramp_peak *uncached; /* keeps threads' caches off */
} m;

static void advance(clock_vector *clock, const clock_vector *other)
{
    for (int i = 0; i < STREAMS; i++)
        clock->of[i] = vr_max(clock->of[i], other->of[i]);
}

/* Lets work finish by chance, and says whether it has. */
static bool finishes(const clock_vector *work)
{
    if (random_below(&m.seed, 4) == 0)
        advance(&m.finished, work);
    for (int i = 0; i < STREAMS; i++)
        if (work->of[i] > m.finished.of[i])
            return false;
    return true;
}

static clock_vector *clock_of(void *handle)
{
    int i = 0;
    while (vramp_stream_handle(m.streams[i]) != handle)
        REQUIRE(++i < STREAMS);
    return &m.clocks[i];
}

/* ---- The driver ---- */

static vramp_status reserve(void *self, size_t bytes, uintptr_t *address)
{
    (void)self;
    /* Back to back, as a GPU's reservations often are. */
    *address = m.next_address;
    m.next_address += bytes;
    return VRAMP_OK;
}

static vramp_status accept_range(void *self, uintptr_t address, size_t bytes)
{
    (void)self, (void)address, (void)bytes;
    return VRAMP_OK;
}

static vramp_status create(void *self, size_t bytes, uint64_t *chunk)
{
    (void)self, (void)bytes;
    *chunk = ++m.chunks << 32;
    return VRAMP_OK;
}

static vramp_status create_on_host(void *self, size_t bytes, uint64_t *chunk)
{
    vramp_status status = create(self, bytes, chunk);
    *chunk |= ON_HOST;
    return status;
}

static vramp_status release(void *self, uint64_t chunk)
{
    (void)self;
    for (size_t i = 0; i < m.mappings.count; i++)
        REQUIRE(m.mappings.items[i].chunk != chunk);
    return VRAMP_OK;
}

static vramp_status map(void *self, uintptr_t address, size_t bytes, uint64_t chunk)
{
    (void)self;
    REQUIRE(vr_vector_room(&m.mappings, 1));
    m.mappings.items[m.mappings.count++] = (extent){address, bytes, chunk};
    return VRAMP_OK;
}

static vramp_status unmap(void *self, uintptr_t address, size_t bytes)
{
    (void)self;
    for (const use *u = m.uses.items; u < m.uses.items + m.uses.count; u++)
        REQUIRE(!overlaps((void *)address, bytes, (void *)u->bytes.address, u->bytes.size) ||
                u->time <= m.finished.of[u->stream]);
    size_t i = 0;
    while (m.mappings.items[i].address != address)
        REQUIRE(++i < m.mappings.count);
    m.mappings.items[i] = m.mappings.items[--m.mappings.count];
    return VRAMP_OK;
}

static vramp_status event_create(void *self, void **event)
{
    (void)self;
    REQUIRE(vr_vector_room(&m.events, 1));
    m.events.items[m.events.count++] = (clock_vector){0};
    *event = (void *)m.events.count;
    return VRAMP_OK;
}

static clock_vector *event_clock(void *event)
{
    return &m.events.items[(size_t)event - 1];
}

static vramp_status event_destroy(void *self, void *event)
{
    (void)self, (void)event;
    return VRAMP_OK;
}

static vramp_status event_record(void *self, void *event, void *stream)
{
    (void)self;
    *event_clock(event) = *clock_of(stream);
    return VRAMP_OK;
}

static vramp_status event_query(void *self, void *event, bool *passed)
{
    (void)self;
    *passed = finishes(event_clock(event));
    return VRAMP_OK;
}

static vramp_status event_synchronize(void *self, void *event)
{
    (void)self;
    advance(&m.finished, event_clock(event));
    return VRAMP_OK;
}

static vramp_status stream_query(void *self, void *stream, bool *idle)
{
    (void)self;
    *idle = finishes(clock_of(stream));
    return VRAMP_OK;
}

static vramp_status stream_wait(void *self, void *stream, void *event)
{
    (void)self;
    advance(clock_of(stream), event_clock(event));
    return VRAMP_OK;
}

static vramp_status synchronize(void *self)
{
    (void)self;
    for (int i = 0; i < STREAMS; i++)
        advance(&m.finished, &m.clocks[i]);
    return VRAMP_OK;
}

static void install_driver(vramp_device *device)
{
    static vr_driver_ops ops;
    ops = *device->driver.ops;
    ops.address_reserve = reserve;
    ops.address_release = ops.access_set = accept_range;
    ops.chunk_create = create;
    ops.host_chunk_create = create_on_host;
    ops.chunk_release = release;
    ops.chunk_map = map;
    ops.chunk_unmap = unmap;
    ops.event_create = event_create;
    ops.event_destroy = event_destroy;
    ops.event_record = event_record;
    ops.event_query = event_query;
    ops.event_synchronize = event_synchronize;
    ops.stream_query = stream_query;
    ops.stream_wait = stream_wait;
    ops.synchronize = synchronize;
    device->driver.ops = &ops;
}

/* ---- The model ---- */

/* The part of a block that one mapping holds, or false. */
static bool part_in(const block *b, const extent *mapping, extent *part)
{
    uintptr_t low = vr_max((uintptr_t)b->address, mapping->address);
    uintptr_t high = vr_min((uintptr_t)b->address + b->bytes, mapping->address + mapping->size);
    *part = (extent){low, high - low, mapping->chunk + (low - mapping->address)};
    return low < high;
}

static bool same_bytes(const extent *a, const extent *b)
{
    return overlaps((void *)a->chunk, a->size, (void *)b->chunk, b->size);
}

/* A live block is a use that never finishes, until its free gives it a time. */
static void add_uses(const block *b, int stream, uint64_t time)
{
    size_t mapped = 0;
    extent part;
    for (size_t i = 0; i < m.mappings.count; i++)
        if (part_in(b, &m.mappings.items[i], &part)) {
            REQUIRE(vr_vector_room(&m.uses, 1));
            m.uses.items[m.uses.count++] = (use){part, stream, time};
            mapped += part.size;
        }
    assert_int_equal(mapped, b->bytes);
}

static void drop_uses(const block *freed)
{
    size_t kept = 0;
    for (const use *u = m.uses.items; u < m.uses.items + m.uses.count; u++)
        if (u->time == UINT64_MAX
                ? !overlaps(freed->address, freed->bytes, (void *)u->bytes.address, 1)
                : u->time > m.finished.of[u->stream])
            m.uses.items[kept++] = *u;
    m.uses.count = kept;
}

static size_t touched_bytes(bool on_host_too)
{
    size_t touched = 0;
    for (const extent *e = m.mappings.items; e < m.mappings.items + m.mappings.count; e++) {
        bool counted = false, in_use = false;
        for (const extent *earlier = m.mappings.items; earlier < e; earlier++)
            counted |= earlier->chunk == e->chunk;
        for (const use *u = m.uses.items; !counted && u < m.uses.items + m.uses.count; u++)
            in_use |= u->time == UINT64_MAX && same_bytes(&u->bytes, e);
        touched += in_use && (on_host_too || !(e->chunk & ON_HOST)) ? e->size : 0;
    }
    return touched;
}

static vramp_stream *stream_at(int index)
{
    return index < 0 ? NULL : m.streams[index];
}

/* Before the block's own uses are added. Cached slots, and idle chunks up to a sixteenth of the
 * limit, may be passed over. */
static void check_spilled(const block *b, bool promised)
{
    size_t spilled = 0, limit = LIMIT - SPILL;
    extent part;
    for (size_t i = 0; i < m.mappings.count; i++)
        if (part_in(b, &m.mappings.items[i], &part) && part.chunk & ON_HOST)
            spilled += part.size;
    assert_int_equal(block_info(b->address).spilled_bytes, spilled);
    if (spilled && promised && m.uncached)
        REQUIRE(b->bytes + limit / 16 > limit - touched_bytes(false));
    m.on_both += spilled && spilled < b->bytes;
}

static void allocate_on(int stream, size_t bytes, bool promised)
{
    block b = {.bytes = bytes, .stream = stream, .declared = -1};
    size_t alignment = (size_t)256 << (random_below(&m.seed, 8) ? 0 : random_below(&m.seed, 14));
    vramp_status status = vramp_pool_alloc_aligned(f.pool, b.bytes, alignment, stream_at(b.stream),
                                                   (void **)&b.address);
    if (status == VRAMP_ERROR_OVER_LIMIT) {
        REQUIRE(!promised || b.bytes > LIMIT - touched_bytes(true));
        m.refusals++;
        return;
    }
    OK(status);
    REQUIRE((uintptr_t)b.address % alignment == 0);
    m.in_views += block_info(b.address).in_view != 0;
    check_spilled(&b, promised);
    clock_vector known = m.finished;
    if (b.stream >= 0)
        advance(&known, &m.clocks[b.stream]);
    size_t earlier = m.uses.count;
    add_uses(&b, 0, UINT64_MAX);
    for (size_t i = earlier; i < m.uses.count; i++)
        for (const use *u = m.uses.items; u < m.uses.items + earlier; u++)
            REQUIRE(!same_bytes(&u->bytes, &m.uses.items[i].bytes) ||
                    u->time <= known.of[u->stream]);
    m.blocks[m.count++] = b;
}

static void allocate(bool promised)
{
    size_t bytes = random_size(&m.seed, random_below(&m.seed, 2) ? 32 * MIB : 64 * KIB);
    int stream = (int)random_below(&m.seed, STREAMS + 1) - 1;
    if (random_below(&m.seed, 40) == 0)
        bytes = vr_max(LIMIT - touched_bytes(true), 1);
    allocate_on(stream, bytes, promised);
}

static void work_on(const block *b, int stream)
{
    add_uses(b, stream, ++m.clocks[stream].of[stream]);
}

static void declare(block *b)
{
    if (b->declared >= 0)
        return;
    b->declared = (int)random_below(&m.seed, STREAMS);
    if (b->stream >= 0)
        advance(&m.clocks[b->declared], &m.clocks[b->stream]);
    work_on(b, b->declared);
    OK(vramp_pool_use(f.pool, b->address + random_below(&m.seed, b->bytes),
                      m.streams[b->declared]));
}

static void release_block(size_t index)
{
    block b = m.blocks[index];
    m.blocks[index] = m.blocks[--m.count];
    int last = (int)random_below(&m.seed, STREAMS);
    uint64_t how = random_below(&m.seed, 20);
    drop_uses(&b);
    /* The last stream is bare: only its work before the declaration counts. */
    if (b.declared >= 0 && b.declared < STREAMS - 1)
        work_on(&b, b.declared);
    if (b.stream >= 0 && how > 4)
        last = b.stream;
    else if (b.stream >= 0)
        advance(&m.clocks[last], &m.clocks[b.stream]);
    work_on(&b, last);
    if (how == 0)
        advance(&m.finished, &m.clocks[last]);
    OK(how == 1 ? vramp_pool_free_unordered(f.pool, b.address)
                : try_free(b.address, how ? m.streams[last] : NULL));
}

static void step(bool promised)
{
    uint64_t what = random_below(&m.seed, 200);
    if (what == 0)
        OK(vramp_pool_trim(f.pool, random_below(&m.seed, LIMIT)));
    else if (what == 1 && f.pool->spilled)
        f.pool->spill.review_at = 0;
    else if (what < 12 && m.count)
        declare(&m.blocks[random_below(&m.seed, m.count)]);
    else if (m.count == MOST_BLOCKS || (m.count && what < 96))
        release_block(random_below(&m.seed, m.count));
    else
        allocate(promised);
    OK(vramp_pool_check(f.pool));
}

/* Far from the limit, and with most bytes free between turns: this is when streams inherit. */
static void take_turn(int stream)
{
    for (uint64_t count = 1 + random_below(&m.seed, 6); m.count < count;)
        allocate_on(stream, MIB / 2 + random_below(&m.seed, 5 * MIB), true);
    if (random_below(&m.seed, 8) == 0)
        declare(&m.blocks[0]);
    while (m.count)
        release_block(random_below(&m.seed, m.count));
    OK(vramp_pool_check(f.pool));
}

static void run(uint64_t seed, size_t spill)
{
    bool never_wait = seed % 4 == 3, overlap = seed % 3 == 0;
    vramp_stream *owner;
    print_message("seed %u\n", (unsigned)seed);
    memset(&m, 0, sizeof m);
    m.seed = seed;
    m.next_address = ((uintptr_t)1 << 44) - 6 * MIB;
    OK(vramp_device_open(
        &(vramp_device_options){sizeof(vramp_device_options), "host", LIMIT - spill, GIB},
        &f.device));
    install_driver(f.device);
    for (int i = 0; i < STREAMS - 1; i++)
        OK(vramp_stream_create(f.device, &m.streams[i]));
    OK(vramp_stream_create(f.device, &owner));
    OK(vramp_stream_wrap(f.device, vramp_stream_handle(owner), VRAMP_STREAM_BARE,
                         &m.streams[STREAMS - 1]));
    open_pool_with((vramp_pool_options){.slack_bytes = seed % 3 * 16 * MIB,
                                        .flags = (never_wait ? VRAMP_POOL_NEVER_WAIT : 0) |
                                                 (overlap ? VRAMP_POOL_OVERLAP : 0),
                                        .spill_bytes = spill});
    if (spill && seed % 2 == 0)
        OK(vramp_peak_begin(f.pool, &m.uncached));
    for (int i = 0; overlap && !never_wait && i < 200; i++)
        take_turn(i % STREAMS);
    for (int i = 0; i < (spill && SANITIZED ? 800 : 2500); i++)
        step(!never_wait);
    REQUIRE(!never_wait || m.in_views == 0);
    while (m.count)
        release_block(0);
    OK(vramp_pool_destroy(f.pool));
    assert_int_equal(m.mappings.count, 0);
    vramp_stream_close(owner);
    for (int i = STREAMS; i--;)
        vramp_stream_close(m.streams[i]);
    vramp_device_close(f.device);
    vr_free(m.mappings.items);
    vr_free(m.uses.items);
    vr_free(m.events.items);
}

/* VRAMP_TEST_SEEDS asks for a longer run. */
static uint64_t seeds_or(uint64_t usual)
{
    const char *asked = getenv("VRAMP_TEST_SEEDS");
    return asked ? strtoull(asked, NULL, 10) : THREAD_SANITIZED ? usual / 4 : usual;
}

static void the_pool_agrees_with_the_model(void **state)
{
    (void)state;
    uint64_t seeds = seeds_or(8);
    size_t refusals = 0, in_views = 0;
    for (uint64_t seed = 0; seed < seeds; seed++) {
        run(seed, 0);
        refusals += m.refusals;
        in_views += m.in_views;
    }
    REQUIRE(refusals > 10 * seeds && in_views > 10 * seeds);
}

static void a_pool_that_spills_agrees_too(void **state)
{
    (void)state;
    uint64_t seeds = seeds_or(4);
    size_t refusals = 0, on_both = 0;
    for (uint64_t seed = 0; seed < seeds; seed++) {
        run(seed, SPILL);
        refusals += m.refusals;
        on_both += m.on_both;
    }
    REQUIRE(refusals > 10 * seeds && on_both > 2 * seeds);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_pool_agrees_with_the_model),
                                       cmocka_unit_test(a_pool_that_spills_agrees_too)};
    unsetenv("VRAMP_SPILL");
    return cmocka_run_group_tests(tests, NULL, NULL);
}
