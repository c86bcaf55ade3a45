/* A byte budget, shared by all that take one kind of memory from a device, and the listeners who
 * are asked for memory when it runs short. */
#ifndef VR_BUDGET_H
#define VR_BUDGET_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <vramp/base.h>

typedef void (*vr_pressure_fn)(void *context, size_t bytes);
/* Returns the bytes that the member still has in use. */
typedef size_t (*vr_reclaim_fn)(void *member, size_t bytes, bool may_wait);
/* Returns the bytes of data that the member would evict if it were asked. */
typedef size_t (*vr_spare_fn)(void *member);
typedef struct vr_listener vr_listener;

typedef struct vr_budget {
    atomic_size_t limit; /* 0: none was set */
    atomic_size_t used;
    pthread_mutex_t lock;
    pthread_cond_t listener_left;
    vr_listener *listeners; /* oldest first */
} vr_budget;

void vr_budget_init(vr_budget *budget);
void vr_budget_destroy(vr_budget *budget);

size_t vr_budget_room(vr_budget *budget);
bool vr_budget_charge(vr_budget *budget, size_t bytes);
void vr_budget_refund(vr_budget *budget, size_t bytes);

/* A member's own listener, which gives idle memory back when another member runs short. `spare` may
 * be NULL. */
vramp_status vr_budget_join(vr_budget *budget, void *member, vr_reclaim_fn reclaim,
                            vr_spare_fn spare);

/* A user's listener, which belongs to a member. */
vramp_status vr_budget_listen(vr_budget *budget, void *member, vr_pressure_fn function,
                              void *context);

/* Removes the member's oldest such listener (any, if `function` is NULL), and waits until other
 * threads have left it. False if there is none. */
bool vr_budget_unlisten(vr_budget *budget, const void *member, vr_pressure_fn function,
                        void *context);

/* One round of asking either the other members or users' listeners, oldest first. */
typedef struct vr_pressure {
    const void *member; /* who asks */
    size_t bytes;
    bool of_users;
    bool only_asks;  /* what members could spare, and then that is what in_use adds up */
    bool may_wait;   /* for the device */
    bool own_limit;  /* is the cause, so that other members and their users cannot help */
    uint64_t cursor; /* starts at 0 */
    size_t in_use;   /* by the members asked so far */
} vr_pressure;

/* Calls the next listener, with no lock held. False when none is left. Inside a user's listener no
 * other is called, since that could recurse for ever. */
bool vr_budget_press_next(vr_budget *budget, vr_pressure *round);

/* What the members but `asker` would evict for it. Calls them, so no lock may be held. */
size_t vr_budget_spare(vr_budget *budget, const void *asker);

#endif
