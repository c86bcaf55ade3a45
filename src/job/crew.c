#include "job/crew.h"

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/thread.h"

void vr_worker_init(vr_worker *worker)
{
    pthread_mutex_init(&worker->lock, NULL);
    pthread_cond_init(&worker->changed, NULL);
}

static void *serve(void *context)
{
    vr_worker *worker = context;
    pthread_mutex_lock(&worker->lock);
    while (worker->done < worker->posted || !worker->closing) {
        if (worker->done == worker->posted) {
            pthread_cond_wait(&worker->changed, &worker->lock);
            continue;
        }
        size_t next = worker->done % VR_COUNT(worker->queue);
        pthread_mutex_unlock(&worker->lock);
        worker->queue[next].function(worker->queue[next].context);
        pthread_mutex_lock(&worker->lock);
        worker->done++;
        pthread_cond_broadcast(&worker->changed);
    }
    pthread_mutex_unlock(&worker->lock);
    return NULL;
}

void vr_worker_stop(vr_worker *worker)
{
    if (!worker->started)
        return;
    pthread_mutex_lock(&worker->lock);
    worker->closing = true;
    pthread_cond_broadcast(&worker->changed);
    pthread_mutex_unlock(&worker->lock);
    pthread_join(worker->thread, NULL);
    worker->started = worker->closing = false;
}

void vr_worker_destroy(vr_worker *worker)
{
    pthread_cond_destroy(&worker->changed);
    pthread_mutex_destroy(&worker->lock);
}

vramp_status vr_worker_post(vr_worker *worker, void (*function)(void *), void *context,
                            uint64_t *ticket)
{
    if (!worker->started)
        VR_TRY(vr_thread_start(&worker->thread, serve, worker));
    worker->started = true;
    pthread_mutex_lock(&worker->lock);
    size_t next = worker->posted++ % VR_COUNT(worker->queue);
    worker->queue[next].function = function;
    worker->queue[next].context = context;
    if (ticket)
        *ticket = worker->posted;
    pthread_cond_broadcast(&worker->changed);
    pthread_mutex_unlock(&worker->lock);
    return VRAMP_OK;
}

void vr_worker_wait(vr_worker *worker, uint64_t ticket)
{
    pthread_mutex_lock(&worker->lock);
    while (worker->done < ticket)
        pthread_cond_wait(&worker->changed, &worker->lock);
    pthread_mutex_unlock(&worker->lock);
}

struct vr_batch {
    vr_batch *next;
    bool (*step)(void *);
    void *context;
    size_t helpers, wanted; /* 0 once the steps have run out */
};

void vr_crew_init(vr_crew *crew)
{
    pthread_mutex_init(&crew->lock, NULL);
    pthread_cond_init(&crew->work, NULL);
    pthread_cond_init(&crew->left, NULL);
}

static vr_batch *neediest(const vr_crew *crew)
{
    vr_batch *best = NULL;
    for (vr_batch *batch = crew->batches; batch; batch = batch->next)
        if (batch->helpers < batch->wanted && (!best || batch->helpers < best->helpers))
            best = batch;
    return best;
}

static void *help(void *context)
{
    vr_crew *crew = context;
    pthread_mutex_lock(&crew->lock);
    while (!crew->closing) {
        vr_batch *batch = neediest(crew);
        if (!batch) {
            pthread_cond_wait(&crew->work, &crew->lock);
            continue;
        }
        batch->helpers++;
        pthread_mutex_unlock(&crew->lock);
        bool more = batch->step(batch->context);
        pthread_mutex_lock(&crew->lock);
        if (!more)
            batch->wanted = 0;
        if (!--batch->helpers && !batch->wanted)
            pthread_cond_broadcast(&crew->left);
    }
    pthread_mutex_unlock(&crew->lock);
    return NULL;
}

void vr_crew_stop(vr_crew *crew)
{
    pthread_mutex_lock(&crew->lock);
    crew->closing = true;
    pthread_cond_broadcast(&crew->work);
    pthread_mutex_unlock(&crew->lock);
    while (crew->threads.count)
        pthread_join(crew->threads.items[--crew->threads.count], NULL);
    crew->closing = false;
}

void vr_crew_destroy(vr_crew *crew)
{
    vr_free(crew->threads.items);
    pthread_cond_destroy(&crew->left);
    pthread_cond_destroy(&crew->work);
    pthread_mutex_destroy(&crew->lock);
}

static void enlist(vr_crew *crew, vr_batch *batch)
{
    size_t wanted = 0;
    pthread_mutex_lock(&crew->lock);
    batch->next = crew->batches;
    crew->batches = batch;
    for (const vr_batch *each = batch; each; each = each->next)
        wanted += each->wanted;
    while (crew->threads.count < vr_min(wanted, crew->most) && vr_vector_room(&crew->threads, 1) &&
           vr_thread_start(&crew->threads.items[crew->threads.count], help, crew) == VRAMP_OK)
        crew->threads.count++;
    for (size_t i = 0; i < batch->wanted; i++)
        pthread_cond_signal(&crew->work);
    pthread_mutex_unlock(&crew->lock);
}

static void dismiss(vr_crew *crew, vr_batch *batch)
{
    pthread_mutex_lock(&crew->lock);
    batch->wanted = 0;
    while (batch->helpers)
        pthread_cond_wait(&crew->left, &crew->lock);
    vr_batch **link = &crew->batches;
    while (*link != batch)
        link = &(*link)->next;
    *link = batch->next;
    pthread_mutex_unlock(&crew->lock);
}

void vr_crew_run(vr_crew *crew, size_t helpers, bool (*step)(void *), void *context)
{
    vr_batch batch = {.step = step, .context = context, .wanted = helpers};
    if (helpers)
        enlist(crew, &batch);
    while (step(context)) {
    }
    if (helpers)
        dismiss(crew, &batch);
}
