#include "base/map.h"

#include "base/arithmetic.h"
#include "base/memory.h"

static size_t home_of(const vr_map *map, uint64_t key)
{
    return key * 0x9E3779B97F4A7C15U >> (64 - vr_log2(map->capacity));
}

/* The key's entry, or the unused one where it would go. */
static vr_map_entry *probe(const vr_map *map, uint64_t key)
{
    size_t i = home_of(map, key);
    while (map->entries[i].key && map->entries[i].key != key)
        i = (i + 1) & (map->capacity - 1);
    return &map->entries[i];
}

static bool grow(vr_map *map)
{
    vr_map grown = {.count = map->count, .capacity = vr_max(16, map->capacity * 2)};
    grown.entries = vr_alloc(grown.capacity * sizeof *grown.entries);
    if (!grown.entries)
        return false;
    for (size_t i = 0; i < map->capacity; i++)
        if (map->entries[i].key)
            *probe(&grown, map->entries[i].key) = map->entries[i];
    vr_free(map->entries);
    *map = grown;
    return true;
}

bool vr_map_add(vr_map *map, uint64_t key, void *value)
{
    if (map->count * 2 >= map->capacity && !grow(map))
        return false;
    *probe(map, key) = (vr_map_entry){key, value};
    map->count++;
    return true;
}

void *vr_map_get(const vr_map *map, uint64_t key)
{
    return map->count ? probe(map, key)->value : NULL;
}

void vr_map_remove(vr_map *map, uint64_t key)
{
    size_t mask = map->capacity - 1;
    size_t gap = (size_t)(probe(map, key) - map->entries);
    /* Later entries move back over the gap, unless that would put them before their home. */
    for (size_t i = (gap + 1) & mask; map->entries[i].key; i = (i + 1) & mask)
        if (((i - home_of(map, map->entries[i].key)) & mask) >= ((i - gap) & mask)) {
            map->entries[gap] = map->entries[i];
            gap = i;
        }
    map->entries[gap] = (vr_map_entry){0};
    map->count--;
}

void vr_map_destroy(vr_map *map)
{
    vr_free(map->entries);
    *map = (vr_map){0};
}
