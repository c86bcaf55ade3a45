/* The full check of a heap's lists and runs. */
#include "pool/heap.h"

static const char *check_hole(const vr_heap *heap, vr_id hole, size_t *parts)
{
    const vr_node *items = heap->nodes->items;
    bool is_run = items[hole].kind == VR_RUN;
    vr_id lowest = vr_lowest_in(items, hole);
    if (!vr_is_free(items, lowest) || vr_is_free(items, items[lowest].below) ||
        items[lowest].address != items[hole].address || items[lowest].run != (is_run ? hole : 0))
        return "a hole does not begin where its free bytes do";
    size_t size = 0, count = 0;
    vr_reach reach = {items[hole].lane, items[hole].lane == VR_LANE_MIXED};
    for (vr_id id = lowest; vr_is_free(items, id); id = items[id].above, count++) {
        if (!items[id].listed || items[id].part != is_run)
            return "a free node is in the wrong list";
        if (!vr_reaches(reach, items[id].lane) ||
            (items[id].lane != VR_LANE_MIXED &&
             items[id].lane != vr_heap_lane_of(heap, items[id].fence)))
            return "free bytes are listed for a stream that may not have them";
        size += items[id].size;
    }
    *parts += is_run ? count : 0;
    return size == items[hole].size && is_run == (count > 1) ? NULL : "a hole has the wrong size";
}

static const char *check_bins(const vr_node *items, const vr_bins *bins, unsigned lane, bool part,
                              size_t *count)
{
    for (unsigned bin = 0; bin < VR_BINS; bin++) {
        if ((vr_bins_next(bins, bin) == bin) != (bins->heads[bin] != 0))
            return "a bin's bit is wrong";
        for (vr_id id = bins->heads[bin], previous = 0; id; previous = id, id = items[id].next) {
            if (items[id].previous != previous || vr_bin_of(items[id].size) != bin ||
                items[id].lane != lane || items[id].part != part)
                return "a node is in the wrong bin";
            ++*count;
        }
    }
    return NULL;
}

const char *vr_heap_check(const vr_heap *heap)
{
    const vr_node *items = heap->nodes->items;
    const char *fault = NULL;
    size_t holes = 0, parts_listed = 0, parts_in_runs = 0, in_holes = 0;
    for (unsigned lane = 0; lane < heap->lanes.count; lane++) {
        const vr_lane *lists = heap->lanes.items[lane];
        if (!lists)
            continue;
        if ((fault = check_bins(items, &lists->holes, lane, false, &holes)) != NULL ||
            (fault = check_bins(items, &lists->parts, lane, true, &parts_listed)) != NULL)
            return fault;
        VR_EACH_LISTED (items, &lists->holes, VR_GRAIN, id) {
            if ((fault = check_hole(heap, id, &parts_in_runs)) != NULL)
                return fault;
            in_holes += items[id].size;
        }
    }
    if (in_holes != heap->free_bytes)
        return "the free bytes do not add up";
    return parts_listed == parts_in_runs ? NULL : "a part belongs to no run";
}
