#include "base/thread.h"

#include "base/arithmetic.h"
#include "base/memory.h"

#include <linux/membarrier.h>
#include <signal.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

VR_LOCAL vr_locals vr_local;

static pthread_once_t once = PTHREAD_ONCE_INIT;
static pthread_key_t key;
static bool have_key;
static unsigned forks;

static void on_thread_exit(void *value)
{
    vr_thread *thread = value;
    memset(&vr_local, 0, sizeof vr_local);
    atomic_store_explicit(&thread->gone, true, memory_order_release);
    vr_thread_release(thread);
}

static void on_fork_in_child(void)
{
    forks++;
    memset(vr_local.shortcuts, 0, sizeof vr_local.shortcuts);
}

static void start(void)
{
    have_key = pthread_key_create(&key, on_thread_exit) == 0;
}

__attribute__((constructor(101))) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, on_fork_in_child);
}

vr_thread *vr_thread_self(void)
{
    if (vr_local.thread)
        return vr_local.thread;
    pthread_once(&once, start);
    vr_thread *thread = have_key ? vr_alloc(sizeof *thread) : NULL;
    if (!thread || pthread_setspecific(key, thread) != 0) {
        vr_free(thread);
        return NULL;
    }
    atomic_init(&thread->references, 1);
    thread->serial = vr_serial();
    vr_local.thread = thread;
    return thread;
}

void vr_thread_retain(vr_thread *thread)
{
    atomic_fetch_add(&thread->references, 1);
}

void vr_thread_release(vr_thread *thread)
{
    if (atomic_fetch_sub(&thread->references, 1) == 1)
        vr_free(thread);
}

vramp_status vr_thread_start(pthread_t *thread, void *(*function)(void *), void *context)
{
    /* Faults cannot be sent elsewhere. */
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL};
    sigset_t blocked, before;
    sigfillset(&blocked);
    for (size_t i = 0; i < VR_COUNT(faults); i++)
        sigdelset(&blocked, faults[i]);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    int code = pthread_create(thread, NULL, function, context);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return code ? vr_fail_driver(VRAMP_ERROR_HOST_MEMORY, code, "cannot start a thread: %s",
                                 strerror(code))
                : VRAMP_OK;
}

uint64_t vr_serial(void)
{
    static _Atomic uint64_t last;
    return atomic_fetch_add(&last, 1) + 1;
}

unsigned vr_process(void)
{
    return forks;
}

bool vr_barrier_available(void)
{
    /* Cheap after the first time, and a forked child may need it anew. */
    return syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0) == 0;
}

void vr_barrier_all_threads(void)
{
    /* Once registered, it fails only while the kernel is short of memory. */
    while (syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0) != 0)
        sched_yield();
}
