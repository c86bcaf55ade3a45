#include "device/host.h"

#include <string.h>
#include <sys/mman.h>

static vr_driver_ops ops;
static pthread_once_t once = PTHREAD_ONCE_INIT;

static void close_device(void *self)
{
    vr_host *host = self;
    vr_host_stream_close(host);
    vr_host_memory_close(host);
    pthread_mutex_destroy(&host->stream_lock);
    pthread_mutex_destroy(&host->memory_lock);
    vr_free(host);
}

/* There are no contexts on this backend. */
static vramp_status context_push(void *self)
{
    (void)self;
    return VRAMP_OK;
}

static void context_pop(void *self)
{
    (void)self;
}

static void fill_table(void)
{
    ops.close = close_device;
    ops.context_push = context_push;
    ops.context_pop = context_pop;
    vr_host_memory_ops(&ops);
    vr_host_stream_ops(&ops);
    vr_host_copy_ops(&ops);
}

vramp_status vr_host_open(size_t bytes, vr_driver *driver)
{
    pthread_once(&once, fill_table);
    vr_host *host = vr_alloc(sizeof *host);
    if (!host)
        return vr_fail_memory();
    host->file = memfd_create("vramp", MFD_CLOEXEC);
    if (host->file < 0) {
        int code = errno;
        vr_free(host);
        return vr_fail_driver(VRAMP_ERROR_DRIVER, code, "memfd_create: %s", strerror(code));
    }
    host->total_bytes = bytes;
    pthread_mutex_init(&host->memory_lock, NULL);
    pthread_mutex_init(&host->stream_lock, NULL);
    *driver = (vr_driver){
        &ops,
        host,
        {.name = "host", .model = "CPU and RAM", .backend = VRAMP_BACKEND_HOST, .maps_chunks = 1}};
    return VRAMP_OK;
}
