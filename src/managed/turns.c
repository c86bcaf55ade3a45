/* Which of two leases that both wait goes first.
 *
 * The older does, or a loop of launches could starve the CPU. But while it waits for a release,
 * that release may depend on the younger: so the younger does not give way if its own thread has
 * the lease, and otherwise only in windows of time that double. A long enough window lets
 * overlapping leases drain, and a dependence that we cannot see costs a pause and no deadlock.
 */
#include "base/clock.h"
#include "managed/state.h"

#define FIRST_WINDOW_SECONDS 2e-3

static bool in_a_window(const vr_lease *blocked)
{
    double since = blocked->progress.blocked_since;
    return since > 0 &&
           vr_log2(1 + (size_t)((vr_seconds() - since) / FIRST_WINDOW_SECONDS)) % 2 == 0;
}

static bool holds_up(pthread_t thread, const vr_lease *blocked)
{
    if (blocked->room.starved == VRAMP_OK)
        return vr_lease_holder(blocked, &thread) != NULL;
    const vr_lease *holder;
    TAILQ_FOREACH (holder, &blocked->side->held, link)
        if (pthread_equal(holder->thread, thread))
            return true;
    return false;
}

bool vr_lease_yields(const vr_lease *lease, const vr_lease *other)
{
    bool older = other->serial < lease->serial;
    if (lease->purpose == VR_FOR_PREFETCH || other->purpose == VR_FOR_PREFETCH)
        return lease->purpose == VR_FOR_PREFETCH && (older || other->purpose != VR_FOR_PREFETCH);
    /* The same thread's is further up its stack, calling a pressure callback. */
    if (!older || pthread_equal(other->thread, lease->thread))
        return false;
    /* What the other waits for may be a kernel, which is none of the CPU's business. */
    bool on_cpu = vr_lease_on_cpu(lease);
    if (other->progress.last_step != VR_BLOCKED)
        return !on_cpu || other->progress.last_step != VR_BUSY;
    if (lease->purpose == VR_FOR_FAULT || (on_cpu && !other->progress.behind_cpu) ||
        holds_up(lease->thread, other))
        return false;
    return in_a_window(other) || (other->room.starved == VRAMP_OK && !vr_lease_holder(other, NULL));
}
