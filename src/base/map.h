/* A hash map from nonzero numbers to pointers, with open addressing. Zeroed is empty. */
#ifndef VR_MAP_H
#define VR_MAP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct vr_map_entry {
    uint64_t key; /* 0: unused */
    void *value;
} vr_map_entry;

typedef struct vr_map {
    vr_map_entry *entries;
    size_t count, capacity;
} vr_map;

/* `key` is not in the map. False if the host is out of memory. */
bool vr_map_add(vr_map *map, uint64_t key, void *value);

/* NULL if absent. */
void *vr_map_get(const vr_map *map, uint64_t key);

/* `key` is in the map. */
void vr_map_remove(vr_map *map, uint64_t key);

void vr_map_destroy(vr_map *map);

#endif
