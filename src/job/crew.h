/* A job's threads. Each is started when it is first needed, and none outlives the call that
 * probes or runs. */
#ifndef VR_CREW_H
#define VR_CREW_H

#include "base/memory.h"

#include <pthread.h>
#include <vramp/base.h>

/* A worker runs functions one after another, in the order in which they were posted. */
typedef struct vr_worker {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    pthread_t thread;
    bool started, closing;
    struct {
        void (*function)(void *);
        void *context;
    } queue[4];
    uint64_t posted, done;
} vr_worker;

void vr_worker_init(vr_worker *worker);

/* Finishes what was posted and ends the thread. The worker can be used again. */
void vr_worker_stop(vr_worker *worker);
void vr_worker_destroy(vr_worker *worker);

/* One thread posts, and waits before the queue would overflow. `ticket` may be NULL. */
vramp_status vr_worker_post(vr_worker *worker, void (*function)(void *), void *context,
                            uint64_t *ticket);

/* Until the ticket's function has returned; at once for 0. */
void vr_worker_wait(vr_worker *worker, uint64_t ticket);

/* A crew helps whoever has work that comes in steps, and shares itself evenly among them. */
typedef struct vr_batch vr_batch;

typedef struct vr_crew {
    pthread_mutex_t lock;
    pthread_cond_t work, left;
    VR_VECTOR(pthread_t) threads;
    size_t most; /* threads */
    bool closing;
    vr_batch *batches;
} vr_crew;

void vr_crew_init(vr_crew *crew);
void vr_crew_stop(vr_crew *crew);
void vr_crew_destroy(vr_crew *crew);

/* Calls `step` on this thread and on up to `helpers` others until it returns false, and waits for
 * all of them. Threads that cannot be started are done without. */
void vr_crew_run(vr_crew *crew, size_t helpers, bool (*step)(void *), void *context);

#endif
