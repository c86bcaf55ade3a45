/* The pure parts, each against a plain model: page sets, coherence, and the forecast. */
#include "managed/coherence.h"
#include "managed/forecast.h"
#include "support/fixture.h"

#include <stdlib.h>

/* More than one word of units, and not a whole number of anything. */
#define PAGES ((size_t)66 * 512 + 77)

static vr_extent random_extent(uint64_t *seed, size_t pages)
{
    size_t grain = (size_t[]){1, 64, 512}[random_below(seed, 3)];
    size_t first = random_below(seed, pages) / grain * grain;
    return (vr_extent){first, vr_min(pages, first + random_size(seed, pages) / grain * grain)};
}

static void page_sets_follow_an_array(void **state)
{
    (void)state;
    static bool model[PAGES];
    vr_pages set;
    uint64_t seed = 1;
    REQUIRE(vr_pages_init(&set, PAGES));
    for (int step = 0; step < 4000; step++) {
        vr_extent changed = random_extent(&seed, PAGES), asked = random_extent(&seed, PAGES);
        bool value = random_below(&seed, 2), sought = random_below(&seed, 2);
        vr_pages_assign(&set, changed, value);
        for (size_t page = changed.first; page < changed.end; page++)
            model[page] = value;
        size_t first = asked.first, last = asked.end;
        while (first < asked.end && model[first] != sought)
            first++;
        while (last > asked.first && model[last - 1] != sought)
            last--;
        assert_int_equal(vr_pages_find(&set, asked, sought), first);
        assert_int_equal(vr_pages_find_back(&set, asked, sought), last);
    }
    vr_pages_destroy(&set);
}

enum {
    FEW_PAGES = 1200,
    GARBAGE = -1
};

/* A page is one number. Only what the state asks for is moved. */
typedef struct world {
    vr_coherence state;
    int truth[FEW_PAGES], host[FEW_PAGES], device[FEW_PAGES];
} world;

static void make_move(world *w, vr_move move, vr_extent pages)
{
    for (vr_extent rest = pages, run; vr_coherence_next(&w->state, move, &rest, &run);)
        for (size_t p = run.first; p < run.end; p++) {
            int *to = move == VR_UPLOAD || move == VR_CLEAR_DEVICE ? &w->device[p] : &w->host[p];
            /* Every write has a new number, so a copy to a current page was needless. */
            REQUIRE(*to != w->truth[p] || w->truth[p] == 0);
            *to = move == VR_UPLOAD ? w->host[p] : move == VR_DOWNLOAD ? w->device[p] : 0;
        }
    vr_coherence_moved(&w->state, move, pages);
    REQUIRE(vr_coherence_count(&w->state, move, pages) == 0);
}

static void use_side(world *w, bool on_host, vr_extent pages, vramp_access access, int value)
{
    int *copy = on_host ? w->host : w->device;
    if (access != VRAMP_ACCESS_OVERWRITE) {
        make_move(w, on_host ? VR_DOWNLOAD : VR_UPLOAD, pages);
        make_move(w, on_host ? VR_CLEAR_HOST : VR_CLEAR_DEVICE, pages);
        for (size_t p = pages.first; p < pages.end; p++)
            REQUIRE(copy[p] == w->truth[p]);
    }
    if (access == VRAMP_ACCESS_READ)
        return;
    (on_host ? vr_coherence_host_writes : vr_coherence_device_writes)(&w->state, pages);
    for (size_t p = pages.first; p < pages.end; p++)
        copy[p] = w->truth[p] = value;
}

static void coherence_follows_an_array(void **state)
{
    (void)state;
    static world w;
    const vramp_access accesses[] = {VRAMP_ACCESS_READ, VRAMP_ACCESS_WRITE, VRAMP_ACCESS_OVERWRITE};
    uint64_t seed = 2;
    REQUIRE(vr_coherence_init(&w.state, FEW_PAGES));
    for (size_t p = 0; p < FEW_PAGES; p++)
        w.device[p] = GARBAGE;
    for (int step = 1; step < 20000; step++) {
        vr_extent pages = random_extent(&seed, FEW_PAGES);
        uint64_t choice = random_below(&seed, 9);
        if (choice < 6) {
            use_side(&w, choice % 2, pages, accesses[choice / 2], step);
            continue;
        }
        if (choice == 6) {
            make_move(&w, VR_DOWNLOAD, pages);
            vr_coherence_evicted(&w.state, pages);
        } else {
            vr_coherence_discarded(&w.state, pages, choice == 7);
        }
        for (size_t p = pages.first; p < pages.end; p++) {
            w.device[p] = GARBAGE;
            w.truth[p] = choice == 6 ? w.truth[p] : 0;
            w.host[p] = choice == 7 ? 0 : w.host[p];
        }
    }
    vr_coherence_destroy(&w.state);
}

static void a_burst_of_uses_is_one_visit_of_its_cycle(void **state)
{
    (void)state;
    vr_history cyclic = {0}, hot = {0}, prefetched = {0};
    vr_history_use(&cyclic, 1, false);
    for (uint64_t now = 101; now <= 105; now++) {
        vr_history_use(&cyclic, now, false);
        vr_history_use(&hot, now, false);
    }
    vr_history_use(&prefetched, 1, false);
    vr_history_use(&prefetched, 101, true);
    assert_int_equal(vr_history_distance(&cyclic, 106, 0), 201 - 106);
    assert_int_equal(vr_history_distance(&hot, 106, 100), 0);
    assert_int_equal(vr_history_distance(&prefetched, 106, 100), 5);
    /* Long overdue, either is as good as any to evict. */
    assert_int_equal(vr_history_distance(&cyclic, 1105, 0), 1000);
    assert_int_equal(vr_history_distance(&hot, 1105, 100), 900);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(page_sets_follow_an_array),
        cmocka_unit_test(coherence_follows_an_array),
        cmocka_unit_test(a_burst_of_uses_is_one_visit_of_its_cycle),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
