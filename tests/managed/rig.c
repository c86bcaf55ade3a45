#include "managed/rig.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

managed_rig rig;

static long copied_before;

void add_device(const char *name)
{
    size_t i = rig.count = vr_max(rig.count, 1);
    vramp_device_options options = {.struct_size = sizeof options,
                                    .name = name ? name : f.device->driver.info.name};
    uintptr_t flag = 0;
    OK(vramp_device_open(&options, &rig.devices[i]));
    OK(vramp_stream_create(rig.devices[i], &rig.streams[i]));
    OK(VR_DRIVER(&rig.devices[i]->driver, pinned_alloc, PAGE, &flag));
    rig.differs[i] = (uint32_t *)flag;
    rig.differs[i][0] = rig.differs[i][4] = 0;
    rig.count++;
    /* Loading a kernel waits for the device, which must not happen beside a hold. */
    compare_there(rig.differs[i] + 4, 4, 0, rig.streams[i]);
    OK(vramp_stream_synchronize(rig.streams[i]));
}

void open_managed(size_t limit, vramp_managed_options options)
{
    rig.count = vr_max(rig.count, 1);
    rig.devices[0] = f.device;
    rig.streams[0] = f.a;
    rig.differs[0] = f.differs;
    for (size_t i = 0; i < rig.count; i++)
        OK(vramp_device_set_limit(rig.devices[i], limit));
    options.struct_size = sizeof options;
    /* A wrong wait should fail a test, and not hang it. */
    options.lease_seconds = options.lease_seconds > 0 ? options.lease_seconds : 30;
    options.work_seconds = options.work_seconds > 0 ? options.work_seconds : 30;
    OK(vramp_managed_create(rig.devices, rig.count, &options, &rig.managed));
    copied();
}

void close_managed(void)
{
    OK(vramp_managed_destroy(rig.managed));
    for (size_t i = 1; i < rig.count; i++) {
        REQUIRE(*rig.differs[i] == 0 && rig.devices[i]->memory.used == 0);
        OK(VR_DRIVER(&rig.devices[i]->driver, pinned_free, (uintptr_t)rig.differs[i]));
        vramp_stream_close(rig.streams[i]);
        vramp_device_close(rig.devices[i]);
    }
    rig = (managed_rig){0};
    require_patterns_held();
    REQUIRE(spy.pins == 0 && spy.streams == 0);
    close_pool();
}

int rig_close(void **state)
{
    close_managed();
    return fixture_close(state);
}

char *new_buffer(size_t bytes)
{
    void *buffer = NULL;
    OK(vramp_managed_alloc(rig.managed, bytes, "subject", &buffer));
    REQUIRE(buffer && (uintptr_t)buffer % (2 * MIB) == 0);
    return buffer;
}

vramp_range range_of(const void *address, size_t bytes, vramp_access access)
{
    return (vramp_range)VRAMP_RANGE(address, bytes, access);
}

vramp_status try_acquire(vramp_range range, vramp_stream *stream, vramp_lease *lease,
                         void **pointer)
{
    vramp_status status = stream ? vramp_managed_acquire(rig.managed, &range, 1, stream, lease)
                                 : vramp_managed_acquire_host(rig.managed, &range, 1, lease);
    if (pointer)
        *pointer = range.pointer;
    return status;
}

vramp_lease acquire(const void *address, size_t bytes, vramp_access access, vramp_stream *stream)
{
    vramp_lease lease = 0;
    OK(try_acquire(range_of(address, bytes, access), stream, &lease, NULL));
    REQUIRE(lease);
    return lease;
}

void release(vramp_lease lease)
{
    OK(vramp_managed_release(rig.managed, lease));
}

void compare_there(const void *pointer, size_t bytes, uint32_t pattern, vramp_stream *stream)
{
    uint32_t *differs = f.differs;
    for (size_t i = 1; i < rig.count; i++)
        differs = rig.devices[i] == stream->device ? rig.differs[i] : differs;
    OK(vramp_stream_compare(stream, pointer, pattern, bytes, differs));
}

void device_writes(void *address, size_t bytes, uint32_t pattern, vramp_stream *stream)
{
    vramp_lease lease = 0;
    void *pointer = NULL;
    OK(try_acquire(range_of(address, bytes, OVERWRITE), stream, &lease, &pointer));
    fill_on(pointer, bytes, pattern, stream);
    release(lease);
}

void device_reads(const void *address, size_t bytes, uint32_t pattern, vramp_stream *stream)
{
    vramp_lease lease = 0;
    void *pointer = NULL;
    OK(try_acquire(range_of(address, bytes, READ), stream, &lease, &pointer));
    compare_there(pointer, bytes, pattern, stream);
    release(lease);
}

/* A page at a time through libc, which sanitizers check many times faster than a loop. */
static void make_tile(uint32_t *tile, uint32_t pattern)
{
    for (size_t i = 0; i < PAGE / 4; i++)
        tile[i] = pattern;
}

static size_t to_page_end(const char *at, const char *end)
{
    return vr_min((size_t)(end - at), PAGE - (uintptr_t)at % PAGE);
}

void host_writes(void *address, size_t bytes, uint32_t pattern)
{
    uint32_t tile[PAGE / 4];
    make_tile(tile, pattern);
    for (char *at = address, *end = at + bytes; at < end; at += to_page_end(at, end))
        memcpy(at, tile, to_page_end(at, end));
}

bool host_has(const void *address, size_t bytes, uint32_t pattern)
{
    uint32_t tile[PAGE / 4], page[PAGE / 4];
    make_tile(tile, pattern);
    for (const char *at = address, *end = at + bytes; at < end; at += to_page_end(at, end))
        if (memcmp(memcpy(page, at, to_page_end(at, end)), tile, to_page_end(at, end)) != 0)
            return false;
    return true;
}

vramp_managed_stats counters(void)
{
    vramp_managed_stats now = {.struct_size = sizeof now};
    OK(vramp_managed_query(rig.managed, &now));
    return now;
}

vramp_location where(const void *address, size_t bytes)
{
    vramp_location location = {.struct_size = sizeof location};
    OK(vramp_managed_locate(rig.managed, address, bytes, &location));
    return location;
}

size_t copied(void)
{
    long before = copied_before;
    copied_before = spy.bytes_copied;
    return (size_t)(copied_before - before);
}

struct errand {
    pthread_t thread;
    void (*function)(void *);
    void *context;
    atomic_bool started, done;
};

static void *run_errand(void *context)
{
    errand *e = context;
    e->started = true;
    e->function(e->context);
    e->done = true;
    return NULL;
}

errand *errand_start(void (*function)(void *), void *context)
{
    errand *e = calloc(1, sizeof *e);
    REQUIRE(e);
    e->function = function;
    e->context = context;
    REQUIRE(pthread_create(&e->thread, NULL, run_errand, e) == 0);
    while (!e->started)
        usleep(100);
    return e;
}

bool errand_is_waiting(errand *e)
{
    usleep(40000);
    return !e->done;
}

void errand_finish(errand *e)
{
    REQUIRE(pthread_join(e->thread, NULL) == 0);
    free(e);
}
