/* How much RAM this process can still take. */
#ifndef VR_RAM_H
#define VR_RAM_H

#include <stddef.h>

/* The least of what the machine has available and what each enclosing cgroup has left.
 * `root` is put before /proc and /sys: "" but in tests. */
size_t vr_ram_available(const char *root);

#endif
