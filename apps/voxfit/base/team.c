/* The threads last as long as the process: a solver may have a loop for them every millisecond. */
#include "base/team.h"

#include "base/interrupt.h"

#include <pthread.h>
#include <sched.h>
#include <stdbool.h>
#include <unistd.h>

static struct {
    pthread_mutex_t lock;
    pthread_cond_t posted, finished;
    size_t helpers, busy;
    team_task_fn task;
    void *context;
    size_t next, count;
    size_t failed_index;
    vramp_status status;
    char message[1024];
} team = {.lock = PTHREAD_MUTEX_INITIALIZER,
          .posted = PTHREAD_COND_INITIALIZER,
          .finished = PTHREAD_COND_INITIALIZER};

static _Thread_local bool in_task;

size_t team_size(void)
{
    cpu_set_t cpus;
    long count =
        sched_getaffinity(0, sizeof cpus, &cpus) ? sysconf(_SC_NPROCESSORS_ONLN) : CPU_COUNT(&cpus);
    return count > 1 ? (size_t)count : 1;
}

static vramp_status attempt(team_task_fn task, void *context, size_t index)
{
    TRY(interrupt_check());
    return task(context, index);
}

/* With the lock. */
static void take_part(void)
{
    in_task = true;
    team.busy++;
    while (team.next < team.count) {
        size_t index = team.next++;
        pthread_mutex_unlock(&team.lock);
        vramp_status status = attempt(team.task, team.context, index);
        pthread_mutex_lock(&team.lock);
        if (status == VRAMP_OK || index > team.failed_index)
            continue;
        team.next = team.count;
        team.failed_index = index;
        team.status = status;
        snprintf(team.message, sizeof team.message, "%s", vramp_error_message());
    }
    if (--team.busy == 0)
        pthread_cond_signal(&team.finished);
    in_task = false;
}

static void *help(void *unused)
{
    pthread_mutex_lock(&team.lock);
    for (;;) {
        take_part();
        pthread_cond_wait(&team.posted, &team.lock);
    }
    return unused;
}

/* With fewer threads than it wants, the work only takes longer. */
static void recruit(size_t count)
{
    size_t size = team_size();
    pthread_t thread;
    while (team.helpers + 1 < size && team.helpers + 1 < count &&
           pthread_create(&thread, NULL, help, NULL) == 0) {
        pthread_detach(thread);
        team.helpers++;
    }
}

vramp_status team_run(size_t count, team_task_fn task, void *context)
{
    if (in_task || count < 2) {
        for (size_t i = 0; i < count; i++)
            TRY(attempt(task, context, i));
        return VRAMP_OK;
    }
    pthread_mutex_lock(&team.lock);
    recruit(count);
    team.task = task;
    team.context = context;
    team.next = 0;
    team.count = team.failed_index = count;
    team.status = VRAMP_OK;
    pthread_cond_broadcast(&team.posted);
    take_part();
    while (team.busy)
        pthread_cond_wait(&team.finished, &team.lock);
    pthread_mutex_unlock(&team.lock);
    return team.status == VRAMP_OK ? VRAMP_OK : vramp_error_set(team.status, team.message);
}
