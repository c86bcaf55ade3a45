/* Spill: chunks of host memory, for requests that the device cannot hold.
 *
 * They have an arena of their own, which no warm path searches and no thread caches, so device
 * memory is used again as soon as there is some. A graph's arena keeps spilled chunks among its
 * others, as its addresses are fixed anyway. Neither a limit nor the budget counts them.
 *
 * Functions here need the pool's lock, but for the first.
 */
#ifndef VR_SPILL_H
#define VR_SPILL_H

#include "pool/state.h"

/* Sets a new pool's spill from its options, or else from VRAMP_SPILL. */
vramp_status vr_spill_configure(vramp_pool *pool, const vramp_pool_options *options);

/* Refuses a bound that is not 0, yet could hold nothing. */
vramp_status vr_spill_check_bound(size_t bytes);

/* Drops. Places a request that the device has no room for, on as little host memory as is worth
 * while. VR_MISS if that takes new spilled chunks, and either `may_grow` or the bound forbids them.
 */
vramp_status vr_spill_place(vramp_pool *pool, vr_request *request, bool may_grow);

/* How many of a live block's bytes are in host memory. */
size_t vr_spill_bytes_of(vramp_pool *pool, const vr_block *block);

/* In seconds. */
int64_t vr_spill_clock(void);

static inline bool vr_spill_review_due(const vramp_pool *pool)
{
    return VR_UNLIKELY(pool->spilled) && vr_spill_clock() >= pool->spill.review_at;
}

/* Drops. Releases the spilled chunks that have been idle ever since the last review. */
void vr_spill_review(vramp_pool *pool);

#endif
