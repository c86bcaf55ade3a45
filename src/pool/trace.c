/* Writing a trace (docs/traces.md). Each row is one write, made under the pool's lock: so rows are
 * in the order of events, a crash loses none, and a forked child has no buffer to flush again. */
#include "base/setting.h"
#include "pool/cache.h"
#include "pool/trace_file.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define RMM_COLUMNS "Thread,Time,Action,Pointer,Size,Stream"
#define OUR_COLUMNS ",Held,Tag,Limit,Stranded,DeviceFree"

struct vr_trace {
    int file;
    int error; /* the first; nothing is written after it */
    bool rmm_columns;
    uint64_t began;
    off_t length; /* of the whole rows */
    char path[PATH_MAX];
};

static uint64_t microseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

static void put(vr_trace *trace, const char *text)
{
    size_t length = strlen(text), done = 0;
    while (done < length && !trace->error) {
        ssize_t written = write(trace->file, text + done, length - done);
        if (written > 0)
            done += (size_t)written;
        else if (written == 0 || errno != EINTR)
            trace->error = written == 0 ? ENOSPC : errno;
    }
    if (done == length)
        trace->length += (off_t)length;
    /* Half a row would make the whole file unreadable. */
    else if (done && ftruncate(trace->file, trace->length) != 0)
        trace->error = errno;
}

/* A spreadsheet must take it for text, and it must stay on one line. */
static void quote(char *out, const char *label)
{
    if (*label) {
        *out++ = '"';
        if (strchr("=+-@'", label[strspn(label, " ")]))
            *out++ = '\'';
        for (; *label; label++) {
            if (*label == '"')
                *out++ = '"';
            *out++ = *label;
        }
        *out++ = '"';
    }
    *out = '\0';
}

static void write_row(vramp_pool *pool, const char *action, const char *pointer, size_t bytes,
                      uint64_t stream, const char *failure)
{
    vr_trace *trace = pool->trace;
    char tag[2 * VR_TAG_SIZE + 4], ours[sizeof tag + 96] = "", row[sizeof ours + 160];
    if (!trace->rmm_columns) {
        const vr_thread *thread = vr_local.thread;
        quote(tag, thread && thread->tag[0] ? thread->tag : pool->tag);
        snprintf(ours, sizeof ours, ",%zu,%s,%.64s", vr_held_in_all(pool), tag, failure);
    }
    uint64_t time = microseconds() - trace->began, seconds = time / 1000000;
    snprintf(row, sizeof row, "%ld,%02u:%02u:%02u.%06u,%s,%s,%zu,0x%" PRIx64 "%s\n",
             syscall(SYS_gettid), (unsigned)(seconds / 3600), (unsigned)(seconds / 60 % 60),
             (unsigned)(seconds % 60), (unsigned)(time % 1000000), action, pointer, bytes, stream,
             ours);
    put(trace, row);
}

VR_OUT_OF_LINE void vr_trace_block(vramp_pool *pool, bool allocated, uintptr_t address,
                                   size_t bytes, uint64_t stream)
{
    char pointer[20];
    snprintf(pointer, sizeof pointer, "0x%" PRIxPTR, address);
    write_row(pool, allocated ? "allocate" : "free", pointer, bytes, stream, ",,");
}

void vr_trace_failure(vramp_pool *pool, size_t bytes, uint64_t stream,
                      const vramp_pool_stats *stats, size_t device_free)
{
    char failure[64];
    snprintf(failure, sizeof failure, "%zu,%zu,%zu", stats->limit_bytes, stats->stranded_bytes,
             device_free);
    write_row(pool, "allocate failure", "(nil)", bytes, stream, failure);
}

static vramp_status file_error(const char *what, const char *path, int code)
{
    return vr_fail_driver(VRAMP_ERROR_FILE, code, "cannot %s %.300s: %s", what, path,
                          strerror(code));
}

/* The caches are closed. The file is opened last, so that a refusal costs no earlier trace. */
static vramp_status begin(vramp_pool *pool, vr_trace *trace, vr_trace_name name,
                          vr_block_list *live)
{
    if (pool->trace)
        return vr_fail(VRAMP_ERROR_ARGUMENT,
                       "the pool is being traced already, by an earlier call or for VRAMP_TRACE");
    VR_TRY(vr_list_blocks(pool, live));
    trace->file = vr_trace_file_open(name, trace->path);
    if (trace->file < 0)
        return file_error("create", errno == ENAMETOOLONG ? name.pattern : trace->path, errno);
    trace->began = microseconds();
    pool->trace = trace;
    put(trace, trace->rmm_columns ? RMM_COLUMNS "\n" : RMM_COLUMNS OUR_COLUMNS "\n");
    for (size_t i = 0; i < live->count; i++)
        vr_trace_block(pool, true, (uintptr_t)live->items[i].address, live->items[i].bytes,
                       VR_TRACE_NO_STREAM);
    if (!trace->error)
        return VRAMP_OK;
    pool->trace = NULL;
    vr_trace_file_close(trace->file);
    return file_error("write", trace->path, trace->error);
}

static vramp_status start(vramp_pool *pool, vr_trace_name name, bool rmm_columns)
{
    vr_trace *trace = vr_alloc(sizeof *trace);
    if (!trace)
        return vr_fail_memory();
    trace->rmm_columns = rmm_columns;
    vr_block_list live = {0};
    vr_lock(pool);
    vr_caches_close(pool);
    vramp_status status = begin(pool, trace, name, &live);
    if (status != VRAMP_OK) {
        vr_caches_open(pool);
        vr_free(trace);
    }
    vr_unlock(pool);
    vr_free(live.items);
    return status;
}

vramp_status vramp_trace_start(vramp_pool *pool, const char *path, unsigned flags)
{
    VR_CHECK_HANDLE(pool, pool->device);
    if (!path)
        return vr_fail_null("path");
    if (flags & ~(VRAMP_TRACE_RMM_COLUMNS | VRAMP_TRACE_PER_PROCESS))
        return vr_fail(VRAMP_ERROR_ARGUMENT, "unknown trace flags %#x", flags);
    return start(pool, (vr_trace_name){path, flags & VRAMP_TRACE_PER_PROCESS, 1},
                 flags & VRAMP_TRACE_RMM_COLUMNS);
}

vramp_status vramp_trace_path(vramp_pool *pool, char *path, size_t size)
{
    VR_CHECK_HANDLE(pool, pool->device);
    if (!path)
        return vr_fail_null("path");
    vr_lock(pool);
    size_t needed = (pool->trace ? strlen(pool->trace->path) : 0) + 1;
    if (needed <= size)
        memcpy(path, pool->trace ? pool->trace->path : "", needed);
    vr_unlock(pool);
    return needed <= size ? VRAMP_OK
                          : vr_fail(VRAMP_ERROR_ARGUMENT, "the path needs %zu bytes", needed);
}

vramp_status vramp_trace_stop(vramp_pool *pool)
{
    VR_CHECK_HANDLE(pool, pool->device);
    vr_lock(pool);
    vr_trace *trace = pool->trace;
    pool->trace = NULL;
    if (trace)
        vr_caches_open(pool);
    vr_unlock(pool);
    if (!trace)
        return VRAMP_OK;
    int error = vr_trace_file_close(trace->file) != 0 && !trace->error ? errno : trace->error;
    vr_free(trace);
    return error ? file_error("write", "the whole trace", error) : VRAMP_OK;
}

void vr_trace_copy_label(char *to, const char *label)
{
    size_t length = label ? strnlen(label, VR_TAG_SIZE - 1) : 0;
    while (length && ((unsigned char)label[length] & 0xC0) == 0x80)
        length--;
    for (size_t i = 0; i < length; i++)
        to[i] = (char)((unsigned char)label[i] < ' ' || label[i] == 0x7F ? ' ' : label[i]);
    to[length] = '\0';
}

vramp_status vramp_trace_tag(vramp_pool *pool, const char *label)
{
    VR_CHECK_HANDLE(pool, pool->device);
    vr_lock(pool);
    vr_trace_copy_label(pool->tag, label);
    vr_unlock(pool);
    return VRAMP_OK;
}

vramp_status vramp_trace_tag_thread(const char *label)
{
    vr_thread *thread = vr_thread_self();
    if (!thread)
        return vr_fail_memory();
    vr_trace_copy_label(thread->tag, label);
    return VRAMP_OK;
}

vramp_status vr_trace_from_environment(vramp_pool *pool)
{
    static atomic_uint pools;
    const char *pattern = vr_setting("VRAMP_TRACE");
    if (!pattern)
        return VRAMP_OK;
    vramp_status status =
        start(pool, (vr_trace_name){pattern, true, atomic_fetch_add(&pools, 1) + 1}, false);
    if (status != VRAMP_OK)
        vr_error_prefix("VRAMP_TRACE");
    return status;
}
