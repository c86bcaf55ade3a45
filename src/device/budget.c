#include "device/budget.h"

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/memory.h"
#include "base/thread.h"

struct vr_listener {
    vr_listener *next;
    uint64_t serial;
    void *member;
    vr_reclaim_fn reclaim;
    vr_spare_fn spare;
    vr_pressure_fn function;
    void *context;
    unsigned callers;
    bool removed_itself; /* so its caller frees it */
};

void vr_budget_init(vr_budget *budget)
{
    atomic_init(&budget->limit, 0);
    atomic_init(&budget->used, 0);
    budget->listeners = NULL;
    pthread_mutex_init(&budget->lock, NULL);
    pthread_cond_init(&budget->listener_left, NULL);
}

void vr_budget_destroy(vr_budget *budget)
{
    pthread_cond_destroy(&budget->listener_left);
    pthread_mutex_destroy(&budget->lock);
}

static size_t room_beside(vr_budget *budget, size_t used)
{
    size_t limit = atomic_load(&budget->limit);
    return vr_subtract(limit ? limit : SIZE_MAX, used);
}

size_t vr_budget_room(vr_budget *budget)
{
    return room_beside(budget, atomic_load(&budget->used));
}

bool vr_budget_charge(vr_budget *budget, size_t bytes)
{
    size_t used = atomic_load(&budget->used);
    while (bytes <= room_beside(budget, used))
        if (atomic_compare_exchange_weak(&budget->used, &used, used + bytes))
            return true;
    return false;
}

void vr_budget_refund(vr_budget *budget, size_t bytes)
{
    atomic_fetch_sub(&budget->used, bytes);
}

static vramp_status add(vr_budget *budget, vr_listener wanted)
{
    vr_listener *listener = vr_alloc(sizeof *listener);
    if (!listener)
        return vr_fail_memory();
    *listener = wanted;
    pthread_mutex_lock(&budget->lock);
    listener->serial = vr_serial();
    vr_listener **link = &budget->listeners;
    while (*link)
        link = &(*link)->next;
    *link = listener;
    pthread_mutex_unlock(&budget->lock);
    return VRAMP_OK;
}

vramp_status vr_budget_join(vr_budget *budget, void *member, vr_reclaim_fn reclaim,
                            vr_spare_fn spare)
{
    return add(budget, (vr_listener){.member = member, .reclaim = reclaim, .spare = spare});
}

vramp_status vr_budget_listen(vr_budget *budget, void *member, vr_pressure_fn function,
                              void *context)
{
    return add(budget, (vr_listener){.member = member, .function = function, .context = context});
}

static bool matches(const vr_listener *listener, const void *member, vr_pressure_fn function,
                    const void *context)
{
    return listener->member == member &&
           (!function || (listener->function == function && listener->context == context));
}

bool vr_budget_unlisten(vr_budget *budget, const void *member, vr_pressure_fn function,
                        void *context)
{
    pthread_mutex_lock(&budget->lock);
    vr_listener **link = &budget->listeners;
    while (*link && !matches(*link, member, function, context))
        link = &(*link)->next;
    vr_listener *listener = *link;
    bool found = listener != NULL;
    if (found) {
        *link = listener->next;
        bool inside = vr_local.thread && vr_local.thread->pressure_listener == listener;
        while (listener->callers > inside)
            pthread_cond_wait(&budget->listener_left, &budget->lock);
        if (inside)
            listener->removed_itself = true;
        else
            vr_free(listener);
    }
    pthread_mutex_unlock(&budget->lock);
    return found;
}

static bool is_next(const vr_listener *listener, const vr_pressure *round)
{
    bool askers = listener->member == round->member;
    if (listener->serial <= round->cursor || round->of_users != !listener->reclaim)
        return false;
    return listener->reclaim ? !askers && !round->own_limit : askers || !round->own_limit;
}

bool vr_budget_press_next(vr_budget *budget, vr_pressure *round)
{
    vr_thread *thread = vr_thread_self();
    if (round->of_users && (!thread || thread->pressure_listener))
        return false;
    pthread_mutex_lock(&budget->lock);
    vr_listener *listener = budget->listeners;
    while (listener && !is_next(listener, round))
        listener = listener->next;
    if (listener)
        listener->callers++;
    pthread_mutex_unlock(&budget->lock);
    if (!listener)
        return false;

    round->cursor = listener->serial;
    if (round->of_users) {
        thread->pressure_listener = listener;
        listener->function(listener->context, round->bytes);
        thread->pressure_listener = NULL;
    } else if (round->only_asks) {
        round->in_use += listener->spare ? listener->spare(listener->member) : 0;
    } else {
        round->in_use += listener->reclaim(listener->member, round->bytes, round->may_wait);
    }

    pthread_mutex_lock(&budget->lock);
    listener->callers--;
    if (listener->removed_itself)
        vr_free(listener);
    pthread_cond_broadcast(&budget->listener_left);
    pthread_mutex_unlock(&budget->lock);
    return true;
}

size_t vr_budget_spare(vr_budget *budget, const void *asker)
{
    vr_pressure round = {.member = asker, .only_asks = true};
    while (vr_budget_press_next(budget, &round)) {
    }
    return round.in_use;
}
