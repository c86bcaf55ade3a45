#include "managed/pages.h"

#include "base/memory.h"

#define UNIT_WORDS (VR_UNIT_PAGES / 64)

bool vr_pages_init(vr_pages *set, size_t pages)
{
    size_t units = vr_divide_up(pages, VR_UNIT_PAGES), summary = vr_divide_up(units, 64);
    uint64_t *words = vr_alloc((units * UNIT_WORDS + 2 * summary) * sizeof *words);
    *set = (vr_pages){0};
    if (words)
        *set = (vr_pages){words, words + units * UNIT_WORDS, words + units * UNIT_WORDS + summary};
    return words != NULL;
}

void vr_pages_destroy(vr_pages *set)
{
    vr_free(set->words);
}

static size_t scan(const uint64_t *words, vr_extent span, bool value)
{
    for (size_t at = span.first; at < span.end; at = (at | 63) + 1) {
        uint64_t found = (value ? words[at / 64] : ~words[at / 64]) >> at % 64;
        if (found)
            return vr_min(at + (size_t)__builtin_ctzll(found), span.end);
    }
    return span.end;
}

size_t vr_pages_find(const vr_pages *set, vr_extent span, bool value)
{
    while (span.first < span.end) {
        size_t unit =
            scan(value ? set->any : set->all, vr_extent_groups(span, VR_UNIT_PAGES), value);
        size_t stop = vr_min(span.end, (unit + 1) * VR_UNIT_PAGES);
        span.first =
            scan(set->words, (vr_extent){vr_max(span.first, unit * VR_UNIT_PAGES), stop}, value);
        if (span.first < stop)
            return span.first;
    }
    return span.end;
}

size_t vr_pages_find_back(const vr_pages *set, vr_extent span, bool value)
{
    for (size_t at = span.end; at > span.first; at = vr_round_down(at - 1, 64)) {
        uint64_t word = set->words[(at - 1) / 64];
        uint64_t found = (value ? word : ~word) << (63 - (at - 1) % 64);
        if (found)
            return vr_max(at - (size_t)__builtin_clzll(found), span.first);
    }
    return span.first;
}

bool vr_pages_next(const vr_pages *set, bool value, vr_extent *rest, vr_extent *run)
{
    run->first = rest->first = vr_pages_find(set, *rest, value);
    run->end = rest->first = vr_pages_find(set, *rest, !value);
    return run->first < run->end;
}

static void put(uint64_t *words, vr_extent span, bool value)
{
    for (size_t at = span.first; at < span.end; at = (at | 63) + 1) {
        size_t count = vr_min(span.end - at, 64 - at % 64);
        uint64_t mask = UINT64_MAX >> (64 - count) << at % 64;
        words[at / 64] = value ? words[at / 64] | mask : words[at / 64] & ~mask;
    }
}

void vr_pages_assign(vr_pages *set, vr_extent span, bool value)
{
    while ((span.first = vr_pages_find(set, span, !value)) < span.end) {
        size_t unit = span.first / VR_UNIT_PAGES;
        size_t stop = vr_min(span.end, (unit + 1) * VR_UNIT_PAGES);
        put(set->words, (vr_extent){span.first, stop}, value);
        uint64_t any = 0, all = UINT64_MAX;
        for (size_t i = unit * UNIT_WORDS; i < (unit + 1) * UNIT_WORDS; i++) {
            any |= set->words[i];
            all &= set->words[i];
        }
        put(set->any, (vr_extent){unit, unit + 1}, any != 0);
        put(set->all, (vr_extent){unit, unit + 1}, all == UINT64_MAX);
        span.first = stop;
    }
}
