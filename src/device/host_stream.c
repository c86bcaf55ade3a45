/* Streams and events of the `host` backend. A stream is a queue with a worker thread, started by
 * its first task; an event is a place in a queue. Queues are reused but never freed before the
 * device is, and their counts only rise, so an event can outlive its stream. */
#include "base/clock.h"
#include "base/thread.h"
#include "device/host.h"

/* Handles below this are CUDA's special ones. */
#define FIRST_HANDLE 3

/* Reached when the queue has done this many tasks. */
typedef struct place {
    vr_host_queue *queue;
    uint64_t count;
} place;

/* Operations that need only the place take the event's address for it. */
typedef struct host_event {
    place place;
    bool timer;
    double seconds;
} host_event;

typedef struct entry {
    struct entry *next;
    place after;
    vr_host_task task;
} entry;

struct vr_host_queue {
    vr_host *host;
    uint64_t id;
    bool open, legacy;
    vr_thread *thread; /* whose per-thread stream this is */
    bool started;
    pthread_t worker;
    pthread_cond_t work, progress;
    entry *first, *last;
    uint64_t queued, done;
};

static bool reached(place p)
{
    return !p.queue || p.queue->done >= p.count;
}

static place end_of(vr_host_queue *queue)
{
    return (place){queue, queue->queued};
}

static void await(vr_host *host, place p)
{
    while (!reached(p))
        pthread_cond_wait(&p.queue->progress, &host->stream_lock);
}

static void *work(void *context)
{
    vr_host_queue *queue = context;
    vr_host *host = queue->host;
    vr_local.runs_a_stream = true;
    pthread_mutex_lock(&host->stream_lock);
    while (queue->first || !host->closing) {
        entry *e = queue->first;
        if (!e) {
            pthread_cond_wait(&queue->work, &host->stream_lock);
            continue;
        }
        queue->first = e->next;
        await(host, e->after);
        pthread_mutex_unlock(&host->stream_lock);
        if (e->task.run)
            e->task.run(&e->task);
        vr_free(e);
        pthread_mutex_lock(&host->stream_lock);
        queue->done++;
        pthread_cond_broadcast(&queue->progress);
    }
    pthread_mutex_unlock(&host->stream_lock);
    return NULL;
}

static vramp_status push(vr_host_queue *queue, place after, const vr_host_task *task)
{
    if (!queue->started)
        VR_TRY(vr_thread_start(&queue->worker, work, queue));
    queue->started = true;
    entry *e = vr_alloc(sizeof *e);
    if (!e)
        return vr_fail_memory();
    *e = (entry){NULL, after, *task};
    *(queue->first ? &queue->last->next : &queue->first) = e;
    queue->last = e;
    queue->queued++;
    pthread_cond_signal(&queue->work);
    return VRAMP_OK;
}

static bool unused(const vr_host_queue *queue)
{
    bool closed = !queue->open || (queue->thread && atomic_load(&queue->thread->gone));
    return closed && queue->done == queue->queued;
}

/* NULL if the host is out of memory. */
static vr_host_queue *open_queue(vr_host *host)
{
    vr_host_queue *queue = NULL;
    for (size_t i = 0; i < host->queues.count && !queue; i++)
        if (unused(host->queues.items[i]))
            queue = host->queues.items[i];
    if (!queue) {
        queue = vr_vector_room(&host->queues, 1) ? vr_alloc(sizeof *queue) : NULL;
        if (!queue)
            return NULL;
        queue->host = host;
        pthread_cond_init(&queue->work, NULL);
        pthread_cond_init(&queue->progress, NULL);
        host->queues.items[host->queues.count++] = queue;
    }
    if (queue->thread)
        vr_thread_release(queue->thread);
    queue->thread = NULL;
    queue->open = true;
    queue->id = vr_serial();
    return queue;
}

/* The per-thread stream of `thread`, or for NULL the legacy stream. */
static vr_host_queue *special_queue(vr_host *host, vr_thread *thread)
{
    for (size_t i = 0; i < host->queues.count; i++) {
        vr_host_queue *queue = host->queues.items[i];
        if (thread ? queue->thread == thread : queue->legacy)
            return queue;
    }
    vr_host_queue *queue = open_queue(host);
    if (queue) {
        queue->legacy = !thread;
        queue->thread = thread;
        if (thread)
            vr_thread_retain(thread);
    }
    return queue;
}

static vramp_status resolve(vr_host *host, void *stream, vr_host_queue **queue)
{
    uintptr_t index = (uintptr_t)stream - FIRST_HANDLE;
    if (stream == VRAMP_HANDLE_PER_THREAD) {
        vr_thread *thread = vr_thread_self();
        *queue = thread ? special_queue(host, thread) : NULL;
    } else if (!stream || stream == VRAMP_HANDLE_LEGACY) {
        *queue = special_queue(host, NULL);
    } else if (index < host->handles.count && host->handles.items[index]) {
        *queue = host->handles.items[index];
    } else {
        return vr_host_refuse("%p is not a stream", stream);
    }
    return *queue ? VRAMP_OK : vr_fail_memory();
}

/* Takes the lock if it succeeds. */
static vramp_status lock_queue(vr_host *host, void *stream, vr_host_queue **queue)
{
    pthread_mutex_lock(&host->stream_lock);
    vramp_status status = resolve(host, stream, queue);
    if (status != VRAMP_OK)
        pthread_mutex_unlock(&host->stream_lock);
    return status;
}

static vramp_status unlock(void *self, vramp_status status)
{
    pthread_mutex_unlock(&((vr_host *)self)->stream_lock);
    return status;
}

vramp_status vr_host_enqueue(vr_host *host, void *stream, const vr_host_task *task)
{
    vr_host_queue *queue;
    VR_TRY(lock_queue(host, stream, &queue));
    return unlock(host, push(queue, (place){0}, task));
}

vramp_status vr_host_synchronize(void *self)
{
    vr_host *host = self;
    pthread_mutex_lock(&host->stream_lock);
    for (size_t i = 0; i < host->queues.count; i++)
        await(host, end_of(host->queues.items[i]));
    return unlock(host, VRAMP_OK);
}

/* The lowest free handle, so that a destroyed stream's comes back at once, as on a GPU. */
static vramp_status stream_create(void *self, void **stream)
{
    vr_host *host = self;
    pthread_mutex_lock(&host->stream_lock);
    vr_host_queue *queue = vr_vector_room(&host->handles, 1) ? open_queue(host) : NULL;
    if (!queue)
        return unlock(host, vr_fail_memory());
    size_t index = 0;
    while (index < host->handles.count && host->handles.items[index])
        index++;
    host->handles.count = vr_max(host->handles.count, index + 1);
    host->handles.items[index] = queue;
    *stream = (void *)(index + FIRST_HANDLE);
    return unlock(host, VRAMP_OK);
}

static vramp_status stream_destroy(void *self, void *stream)
{
    vr_host *host = self;
    vr_host_queue *queue;
    if ((uintptr_t)stream < FIRST_HANDLE)
        return vr_host_refuse("a default stream cannot be destroyed");
    VR_TRY(lock_queue(host, stream, &queue));
    queue->open = false;
    host->handles.items[(uintptr_t)stream - FIRST_HANDLE] = NULL;
    return unlock(host, VRAMP_OK);
}

/* There are no graphs on this backend. */
static vramp_status stream_capture(void *self, void *stream, uint64_t *capture)
{
    vr_host_queue *queue;
    VR_TRY(lock_queue(self, stream, &queue));
    *capture = 0;
    return unlock(self, VRAMP_OK);
}

static vramp_status stream_id(void *self, void *stream, uint64_t *id)
{
    vr_host_queue *queue;
    VR_TRY(lock_queue(self, stream, &queue));
    *id = queue->id;
    return unlock(self, VRAMP_OK);
}

static vramp_status stream_query(void *self, void *stream, bool *idle)
{
    vr_host_queue *queue;
    VR_TRY(lock_queue(self, stream, &queue));
    *idle = reached(end_of(queue));
    return unlock(self, VRAMP_OK);
}

vramp_status vr_host_stream_synchronize(void *self, void *stream)
{
    vr_host_queue *queue;
    VR_TRY(lock_queue(self, stream, &queue));
    await(self, end_of(queue));
    return unlock(self, VRAMP_OK);
}

static vramp_status stream_wait(void *self, void *stream, void *event)
{
    vr_host_queue *queue;
    VR_TRY(lock_queue(self, stream, &queue));
    place after = *(place *)event;
    return unlock(self, reached(after) ? VRAMP_OK : push(queue, after, &(vr_host_task){0}));
}

static vramp_status event_create(void *self, void **event)
{
    (void)self;
    *event = vr_alloc(sizeof(host_event));
    return *event ? VRAMP_OK : vr_fail_memory();
}

static vramp_status timer_create_event(void *self, void **event)
{
    VR_TRY(event_create(self, event));
    ((host_event *)*event)->timer = true;
    return VRAMP_OK;
}

static vramp_status timer_read(void *self, void *start, void *end, double *seconds)
{
    const host_event *a = start, *b = end;
    pthread_mutex_lock(&((vr_host *)self)->stream_lock);
    if (!a->timer || !b->timer || !a->place.queue || !b->place.queue || !reached(a->place) ||
        !reached(b->place))
        return unlock(self, vr_host_refuse("these are not two timers that have passed"));
    *seconds = b->seconds - a->seconds;
    return unlock(self, VRAMP_OK);
}

static void stamp(const vr_host_task *task)
{
    ((host_event *)task->context)->seconds = vr_seconds();
}

static vramp_status event_destroy(void *self, void *event)
{
    const host_event *e = event;
    pthread_mutex_lock(&((vr_host *)self)->stream_lock);
    /* Its stream may have yet to write the time. */
    if (e->timer)
        await(self, e->place);
    vr_free(event);
    return unlock(self, VRAMP_OK);
}

static vramp_status event_record(void *self, void *event, void *stream)
{
    vr_host_queue *queue;
    VR_TRY(lock_queue(self, stream, &queue));
    host_event *e = event;
    vramp_status status = VRAMP_OK;
    if (e->timer && reached(end_of(queue)))
        e->seconds = vr_seconds();
    else if (e->timer)
        status = push(queue, (place){0}, &(vr_host_task){.run = stamp, .context = e});
    if (status == VRAMP_OK)
        e->place = end_of(queue);
    return unlock(self, status);
}

static vramp_status event_query(void *self, void *event, bool *passed)
{
    pthread_mutex_lock(&((vr_host *)self)->stream_lock);
    *passed = reached(*(place *)event);
    return unlock(self, VRAMP_OK);
}

static vramp_status event_synchronize(void *self, void *event)
{
    pthread_mutex_lock(&((vr_host *)self)->stream_lock);
    await(self, *(place *)event);
    return unlock(self, VRAMP_OK);
}

void vr_host_stream_close(vr_host *host)
{
    pthread_mutex_lock(&host->stream_lock);
    host->closing = true;
    for (size_t i = 0; i < host->queues.count; i++)
        pthread_cond_signal(&host->queues.items[i]->work);
    pthread_mutex_unlock(&host->stream_lock);
    /* One queue may wait on another, so all finish before any is freed. */
    for (size_t i = 0; i < host->queues.count; i++)
        if (host->queues.items[i]->started)
            pthread_join(host->queues.items[i]->worker, NULL);
    for (size_t i = 0; i < host->queues.count; i++) {
        vr_host_queue *queue = host->queues.items[i];
        if (queue->thread)
            vr_thread_release(queue->thread);
        pthread_cond_destroy(&queue->work);
        pthread_cond_destroy(&queue->progress);
        vr_free(queue);
    }
    vr_free(host->queues.items);
    vr_free(host->handles.items);
}

void vr_host_stream_ops(vr_driver_ops *ops)
{
    ops->synchronize = vr_host_synchronize;
    ops->stream_create = stream_create;
    ops->stream_destroy = stream_destroy;
    ops->stream_capture = stream_capture;
    ops->stream_id = stream_id;
    ops->stream_query = stream_query;
    ops->stream_synchronize = vr_host_stream_synchronize;
    ops->stream_wait = stream_wait;
    ops->event_create = event_create;
    ops->timer_create = timer_create_event;
    ops->timer_read = timer_read;
    ops->event_destroy = event_destroy;
    ops->event_record = event_record;
    ops->event_query = event_query;
    ops->event_synchronize = event_synchronize;
}
