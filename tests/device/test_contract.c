/* What both backends must do, and must refuse, through the table of operations. */
#include "support/fixture.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define UNIT VR_CHUNK_UNIT
#define CHUNKS 4
#define DO(op, ...) VR_DRIVER(&spy.inner, op, __VA_ARGS__)
#define REFUSED(op, ...) EXPECT(VRAMP_ERROR_DRIVER, DO(op, __VA_ARGS__))

/* Chunks at home in order, and in a view in reverse. */
static struct {
    bool mixed; /* every second chunk is of host memory */
    uint64_t chunks[CHUNKS];
    uintptr_t home, view;
} m;

static void map_twice(void)
{
    OK(DO(address_reserve, CHUNKS * UNIT, &m.home));
    OK(DO(address_reserve, CHUNKS * UNIT, &m.view));
    REQUIRE(m.home % UNIT == 0 && m.view % UNIT == 0);
    for (size_t i = 0; i < CHUNKS; i++) {
        OK(m.mixed && i % 2 ? DO(host_chunk_create, UNIT, &m.chunks[i])
                            : DO(chunk_create, UNIT, &m.chunks[i]));
        OK(DO(chunk_map, m.home + i * UNIT, UNIT, m.chunks[i]));
        OK(DO(chunk_map, m.view + (CHUNKS - 1 - i) * UNIT, UNIT, m.chunks[i]));
    }
    m.mixed = false;
    OK(DO(access_set, m.home, CHUNKS * UNIT));
    OK(DO(access_set, m.view, CHUNKS * UNIT));
}

static void unmap_both(void)
{
    require_patterns_held();
    OK(DO(chunk_unmap, m.view, CHUNKS * UNIT));
    for (size_t i = 0; i < CHUNKS; i++) {
        OK(DO(chunk_unmap, m.home + i * UNIT, UNIT));
        OK(DO(chunk_release, m.chunks[i]));
    }
    OK(DO(address_release, m.home, CHUNKS * UNIT));
    OK(DO(address_release, m.view, CHUNKS * UNIT));
}

static unsigned char *random_bytes(size_t count, uint64_t seed)
{
    unsigned char *bytes = malloc(count);
    REQUIRE(bytes);
    for (size_t i = 0; i < count; i++)
        bytes[i] = (unsigned char)random_below(&seed, 256);
    return bytes;
}

static void copies_span_chunks_at_home_and_in_a_view(void **state)
{
    (void)state;
    const size_t bytes = 3 * MIB + 1, width = 1000, rows = 2500;
    map_twice();
    for (int in_view = 0; in_view < 2; in_view++) {
        char *first = (char *)(in_view ? m.view : m.home) + MIB / 2 + 3, *second = first + 4 * MIB;
        unsigned char *sent = random_bytes(bytes, 1 + in_view), *back = random_bytes(bytes, 9);
        OK(vramp_stream_copy(f.a, first, sent, bytes));
        OK(vramp_stream_copy(f.a, second, first, bytes));
        OK(vramp_stream_copy(f.a, back, second, bytes));
        OK(vramp_stream_synchronize(f.a));
        assert_memory_equal(back, sent, bytes);

        memset(back, 0, bytes);
        OK(vramp_stream_copy_2d(f.a, first, 1280, sent, width, width, rows));
        OK(vramp_stream_copy_2d(f.a, second, 1111, first, 1280, width, rows));
        OK(vramp_stream_copy_2d(f.a, back, width, second, 1111, width, rows));
        OK(vramp_stream_synchronize(f.a));
        assert_memory_equal(back, sent, width * rows);
        free(sent);
        free(back);
    }
    unmap_both();
}

static void a_view_shows_the_same_bytes(void **state)
{
    (void)state;
    map_twice();
    for (uint32_t i = 0; i < CHUNKS; i++) {
        fill_on((void *)(m.home + i * UNIT), UNIT, 100 + i, f.a);
        compare_on((void *)(m.view + (CHUNKS - 1 - i) * UNIT), UNIT, 100 + i, f.a);
    }
    fill_on((void *)m.view, CHUNKS * UNIT, 7, f.a);
    compare_on((void *)m.home, CHUNKS * UNIT, 7, f.a);
    unmap_both();
}

static void fill_and_compare_are_exact_to_the_byte(void **state)
{
    (void)state;
    static const size_t sizes[] = {1, 3, 4, 7, 4097, 5 * MIB + 2};
    static const unsigned char wrong = 0xEE, pattern[4] = {1, 2, 3, 4};
    map_twice();
    char *data = (char *)m.view + MIB;
    for (size_t i = 0; i < VR_COUNT(sizes); i++) {
        size_t last = sizes[i] - 1;
        unsigned char end[2];
        fill_on(data, sizes[i] + 8, 0, f.a);
        fill_on(data, sizes[i], 0x04030201, f.a);
        compare_on(data, sizes[i], 0x04030201, f.a);
        OK(vramp_stream_copy(f.a, end, data + last, 2));
        require_patterns_held();
        REQUIRE(end[0] == pattern[last % 4] && end[1] == 0);
        const size_t places[] = {0, last / 2, last};
        for (size_t k = 0; k < VR_COUNT(places); k++) {
            fill_on(data, sizes[i], 0x04030201, f.a);
            OK(vramp_stream_copy(f.a, data + places[k], &wrong, 1));
            compare_on(data, sizes[i], 0x04030201, f.a);
            OK(vramp_stream_synchronize(f.a));
            REQUIRE(*f.differs == 1);
            *f.differs = 0;
        }
    }
    unmap_both();
}

static void copies_span_chunks_of_both_kinds(void **state)
{
    m.mixed = true;
    copies_span_chunks_at_home_and_in_a_view(state);
}

static void a_view_of_both_kinds_shows_the_same_bytes(void **state)
{
    m.mixed = true;
    a_view_shows_the_same_bytes(state);
}

static void fill_and_compare_span_chunks_of_both_kinds(void **state)
{
    m.mixed = true;
    fill_and_compare_are_exact_to_the_byte(state);
}

static void partial_mappings_are_refused(void **state)
{
    (void)state;
    uintptr_t address;
    uint64_t chunk, unused;
    REFUSED(chunk_create, UNIT + 4096, &unused);
    OK(DO(address_reserve, 4 * UNIT, &address));
    OK(DO(chunk_create, 2 * UNIT, &chunk));
    REFUSED(chunk_map, address, UNIT, chunk);
    REFUSED(chunk_map, address + 4096, 2 * UNIT, chunk);
    OK(DO(chunk_map, address, 2 * UNIT, chunk));
    REFUSED(chunk_map, address + UNIT, 2 * UNIT, chunk);
    REFUSED(chunk_unmap, address, UNIT);
    REFUSED(address_release, address, 4 * UNIT);
    REQUIRE(vramp_error_driver_code() != 0);
    OK(DO(access_set, address, 2 * UNIT));
    REFUSED(fill, f.a->handle, (void *)address, 0, 3 * UNIT);
    OK(DO(chunk_unmap, address, 2 * UNIT));
    OK(DO(chunk_release, chunk));
    OK(DO(address_release, address, 4 * UNIT));
}

static size_t free_bytes(void)
{
    size_t bytes, total;
    OK(DO(memory_info, &bytes, &total));
    return bytes;
}

static void a_released_chunk_counts_until_its_last_unmap(void **state)
{
    (void)state;
    const size_t size = 256 * MIB, noise = 32 * MIB;
    uintptr_t address;
    uint64_t chunk;
    size_t before = free_bytes();
    OK(DO(address_reserve, size, &address));
    OK(DO(chunk_create, size, &chunk));
    OK(DO(chunk_map, address, size, chunk));
    OK(DO(access_set, address, size));
    OK(DO(chunk_release, chunk));
    fill_on((void *)address, 4096, 5, f.a);
    compare_on((void *)address, 4096, 5, f.a);
    require_patterns_held();
    REQUIRE(free_bytes() < before - size + noise);
    OK(DO(chunk_unmap, address, size));
    REQUIRE(free_bytes() > before - noise);
    OK(DO(address_release, address, size));
}

static void a_chunk_of_host_memory_does_not_count(void **state)
{
    (void)state;
    const size_t size = 128 * MIB, noise = 32 * MIB;
    uintptr_t address;
    uint64_t chunk;
    size_t before = free_bytes();
    REFUSED(host_chunk_create, 0, &chunk);
    OK(DO(address_reserve, size, &address));
    OK(DO(host_chunk_create, size, &chunk));
    OK(DO(chunk_map, address, size, chunk));
    OK(DO(access_set, address, size));
    fill_on((void *)address, 4096, 5, f.a);
    compare_on((void *)address, 4096, 5, f.a);
    require_patterns_held();
    REQUIRE(free_bytes() > before - noise);
    OK(DO(chunk_unmap, address, size));
    OK(DO(chunk_release, chunk));
    OK(DO(address_release, address, size));
    REQUIRE(free_bytes() < before + noise);
}

static void more_than_the_device_has_is_its_own_status(void **state)
{
    (void)state;
    size_t too_much = vr_round_up(2 * f.device->driver.info.total_bytes, UNIT);
    uint64_t chunk;
    uintptr_t address;
    EXPECT(VRAMP_ERROR_DEVICE_MEMORY, DO(chunk_create, too_much, &chunk));
    EXPECT(VRAMP_ERROR_DEVICE_MEMORY, DO(plain_alloc, too_much, &address));
    OK(DO(plain_alloc, UNIT, &address));
    fill_on((void *)address, UNIT, 3, f.a);
    compare_on((void *)address, UNIT, 3, f.a);
    OK(DO(plain_free, address));
}

static void one_copy_cannot_span_two_pinned_ranges(void **state)
{
    (void)state;
    char *memory = mmap(NULL, 2 * MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(memory != MAP_FAILED);
    memset(memory, 1, 2 * MIB);
    map_twice();
    OK(DO(pin, memory, MIB));
    OK(DO(pin, memory + MIB, MIB));
    REFUSED(pin, memory, MIB);
    REFUSED(copy, f.a->handle, (void *)m.home, memory, 2 * MIB);
    OK(vramp_stream_copy(f.a, (void *)m.home, memory + MIB, MIB));
    compare_on((void *)m.home, MIB, 0x01010101, f.a);
    unmap_both();
    OK(DO(unpin, memory));
    OK(DO(unpin, memory + MIB));
    munmap(memory, 2 * MIB);
}

static void events_order_streams(void **state)
{
    (void)state;
    void *event;
    bool passed, idle;
    map_twice();
    OK(DO(event_create, &event));
    OK(DO(event_query, event, &passed));
    REQUIRE(passed);

    hold *h = hold_stream(f.a);
    fill_on((void *)m.home, UNIT, 11, f.a);
    OK(DO(event_record, event, f.a->handle));
    OK(DO(stream_wait, f.b->handle, event));
    compare_on((void *)m.home, UNIT, 11, f.b);
    OK(DO(event_query, event, &passed));
    OK(DO(stream_query, f.b->handle, &idle));
    REQUIRE(!passed && !idle);
    /* The wait is for the event as it was. */
    OK(DO(event_record, event, VRAMP_HANDLE_PER_THREAD));
    OK(DO(event_synchronize, event));
    OK(DO(stream_query, f.b->handle, &idle));
    REQUIRE(!idle);
    hold_release(h);
    OK(vramp_stream_synchronize(f.b));
    OK(DO(stream_query, f.b->handle, &idle));
    REQUIRE(idle);
    OK(DO(event_destroy, event));
    unmap_both();
}

static void mapping_does_not_wait_for_a_busy_stream(void **state)
{
    (void)state;
    uintptr_t address;
    uint64_t chunk;
    hold *h = hold_stream(f.a);
    OK(DO(address_reserve, UNIT, &address));
    OK(DO(chunk_create, UNIT, &chunk));
    OK(DO(chunk_map, address, UNIT, chunk));
    OK(DO(access_set, address, UNIT));
    OK(DO(chunk_unmap, address, UNIT));
    OK(DO(chunk_release, chunk));
    OK(DO(address_release, address, UNIT));
    hold_release(h);
}

static void *per_thread_id(void *id)
{
    DO(stream_id, VRAMP_HANDLE_PER_THREAD, id);
    return NULL;
}

static void stream_ids_are_never_reused(void **state)
{
    (void)state;
    uint64_t ids[4] = {0}, capture = 1;
    for (int i = 0; i < 2; i++) {
        void *stream;
        OK(DO(stream_create, &stream));
        OK(DO(stream_id, stream, &ids[i]));
        OK(DO(stream_capture, stream, &capture));
        OK(DO(stream_destroy, stream));
        run_in_thread(per_thread_id, &ids[2 + i]);
    }
    REQUIRE(capture == 0);
    for (int i = 0; i < 4; i++)
        for (int k = 0; k < i; k++)
            REQUIRE(ids[i] != ids[k]);
}

static void a_closed_stream_finishes_its_work(void **state)
{
    (void)state;
    vramp_stream *stream;
    map_twice();
    OK(vramp_stream_create(f.device, &stream));
    hold *h = hold_stream(stream);
    fill_on((void *)m.home, UNIT, 21, stream);
    OK(vramp_stream_wait(f.b, stream));
    vramp_stream_close(stream);
    compare_on((void *)m.home, UNIT, 21, f.b);
    hold_release(h);
    unmap_both();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(copies_span_chunks_at_home_and_in_a_view),
        TEST(a_view_shows_the_same_bytes),
        TEST(fill_and_compare_are_exact_to_the_byte),
        TEST(copies_span_chunks_of_both_kinds),
        TEST(a_view_of_both_kinds_shows_the_same_bytes),
        TEST(fill_and_compare_span_chunks_of_both_kinds),
        TEST(partial_mappings_are_refused),
        TEST(a_released_chunk_counts_until_its_last_unmap),
        TEST(a_chunk_of_host_memory_does_not_count),
        TEST(more_than_the_device_has_is_its_own_status),
        TEST(one_copy_cannot_span_two_pinned_ranges),
        TEST(events_order_streams),
        TEST(mapping_does_not_wait_for_a_busy_stream),
        TEST(stream_ids_are_never_reused),
        TEST(a_closed_stream_finishes_its_work),
    };
    fixture_require_device();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
