/* What managed memory's tests share: one vramp_managed on the fixture's device and any number of
 * others, and short ways to use its buffers from either side. Patterns are 32-bit words. */
#ifndef TEST_MANAGED_RIG_H
#define TEST_MANAGED_RIG_H

#include "support/fixture.h"

#define PAGE (4 * KIB)
#define READ VRAMP_ACCESS_READ
#define WRITE VRAMP_ACCESS_WRITE
#define OVERWRITE VRAMP_ACCESS_OVERWRITE
#define MOST_DEVICES 3

typedef struct managed_rig {
    vramp_managed *managed;
    size_t count;
    vramp_device *devices[MOST_DEVICES]; /* the first is the fixture's */
    vramp_stream *streams[MOST_DEVICES]; /* the first is f.a */
    uint32_t *differs[MOST_DEVICES];
} managed_rig;

extern managed_rig rig;

/* Adds a device before open_managed. NULL: another handle of the kind under test. */
void add_device(const char *name);

/* `limit` is for every device; 0 is none. */
void open_managed(size_t limit, vramp_managed_options options);

/* Checks the comparisons, and that the driver got everything back. */
void close_managed(void);

int rig_close(void **state);
#define MANAGED_TEST(name) cmocka_unit_test_setup_teardown(name, fixture_open, rig_close)

char *new_buffer(size_t bytes);
vramp_range range_of(const void *address, size_t bytes, vramp_access access);

/* A NULL stream is the host. `pointer` may be NULL. */
vramp_status try_acquire(vramp_range range, vramp_stream *stream, vramp_lease *lease,
                         void **pointer);
vramp_lease acquire(const void *address, size_t bytes, vramp_access access, vramp_stream *stream);
void release(vramp_lease lease);

/* Queues a comparison at a device's pointer. */
void compare_there(const void *pointer, size_t bytes, uint32_t pattern, vramp_stream *stream);

/* Each is an acquire, a kernel and a release. */
void device_writes(void *address, size_t bytes, uint32_t pattern, vramp_stream *stream);
void device_reads(const void *address, size_t bytes, uint32_t pattern, vramp_stream *stream);

/* Plain accesses, in rising order. */
void host_writes(void *address, size_t bytes, uint32_t pattern);
bool host_has(const void *address, size_t bytes, uint32_t pattern);

vramp_managed_stats counters(void);
vramp_location where(const void *address, size_t bytes);

/* The bytes that the fixture's device has copied since the last call. */
size_t copied(void);

/* Work on another thread, which the test can watch. */
typedef struct errand errand;
errand *errand_start(void (*function)(void *), void *context);

/* Gives it time to finish, and says whether it has not. */
bool errand_is_waiting(errand *e);
void errand_finish(errand *e);

#endif
