#include "job/geometry.h"

#include <stdio.h>
#include <sys/mman.h>

const size_t zeros[VRAMP_AXES];

static struct {
    void *memory;
    size_t mapped_bytes;
} owned[64];
static size_t owned_count;

static uint64_t seed, random_state;

size_t volume(const vramp_job_options *o, const size_t *extent)
{
    size_t product = 1;
    for (size_t a = 0; a < o->dimensions; a++)
        product *= extent[a];
    return product;
}

bool inside(const vramp_job_options *o, size_t position)
{
    return position != NOWHERE && (!o->mask || o->mask[position]);
}

bool has_halo(const vramp_job_options *o)
{
    return memcmp(o->halo, zeros, sizeof zeros) != 0;
}

size_t position_in(const vramp_job_options *o, const size_t *origin, const size_t *extent,
                   size_t index)
{
    size_t position = 0;
    for (size_t a = o->dimensions, stride = 1; a--; stride *= o->shape[a], index /= extent[a])
        position += (origin[a] + index % extent[a]) * stride;
    return position;
}

size_t index_in(const vramp_job_options *o, const size_t *origin, const size_t *extent,
                size_t position, const ptrdiff_t *step)
{
    size_t index = 0;
    for (size_t a = o->dimensions, stride = 1; a--; stride *= extent[a], position /= o->shape[a]) {
        size_t at = position % o->shape[a] + (step ? (size_t)step[a] : 0) - origin[a];
        if (at >= extent[a])
            return NOWHERE;
        index += at * stride;
    }
    return index;
}

bool is_core(const vramp_job_options *o, const vramp_segment *s, size_t position)
{
    return inside(o, position) && position >= s->first_position && position < s->end_position &&
           index_in(o, s->core_origin, s->core_extent, position, NULL) != NOWHERE;
}

size_t cell_of(const vramp_job_options *o, size_t axis)
{
    return vr_max(o->align[axis], 1);
}

size_t halo_of(const vramp_job_options *o, size_t axis)
{
    return vr_divide_up(vr_min(o->halo[axis], o->shape[axis]), cell_of(o, axis)) * cell_of(o, axis);
}

bool is_aligned(const vramp_job_options *o)
{
    return (o->align[0] | o->align[1] | o->align[2] | o->align[3]) > 1;
}

const char *segment_fault(const vramp_job_options *o, const vramp_segment *s)
{
    for (size_t a = 0; a < VRAMP_AXES; a++) {
        size_t length = a < o->dimensions ? o->shape[a] : 1;
        size_t end = s->core_origin[a] + s->core_extent[a];
        if (s->core_extent[a] == 0 || end > length)
            return "the core's box is empty, or leaves the domain";
        if (o->uncut_axes >> a & 1 && s->core_extent[a] != length)
            return "the core does not span an uncut axis";
        if (s->core_origin[a] % cell_of(o, a) || (end % cell_of(o, a) && end != length))
            return "the core is not aligned";
        if (s->origin[a] != vr_subtract(s->core_origin[a], halo_of(o, a)) ||
            s->origin[a] + s->extent[a] != vr_min(vr_add(end, halo_of(o, a)), length))
            return "the box is not the core's with its halo";
        if (o->max_extent[a] && s->extent[a] > o->max_extent[a])
            return "the box is over max_extent";
    }
    bool packed = o->flags & VRAMP_JOB_PACKED, ranges = packed && !has_halo(o);
    size_t places = volume(o, s->extent), core = 0, all = 0;
    for (size_t i = 0; o->mask && i < places; i++) {
        size_t position = position_in(o, s->origin, s->extent, i);
        all += inside(o, position);
        core += is_core(o, s, position);
    }
    if (!o->mask) {
        all = places;
        core = ranges ? s->core_items : volume(o, s->core_extent);
    }
    if (core == 0 || s->core_items != core || s->halo_items != (ranges ? 0 : all - core))
        return "core_items or halo_items is wrong";
    if (s->items != (packed ? core + s->halo_items : places))
        return "items is wrong";
    return o->max_items && s->items > o->max_items ? "the segment is over max_items" : NULL;
}

static void *own(void *memory, size_t mapped_bytes)
{
    REQUIRE(memory && memory != MAP_FAILED && owned_count < VR_COUNT(owned));
    owned[owned_count].mapped_bytes = mapped_bytes;
    return owned[owned_count++].memory = memory;
}

void *scratch(size_t bytes)
{
    return own(calloc(1, bytes + 1), 0);
}

void *sparse_scratch(size_t bytes)
{
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    return own(mmap(NULL, bytes, PROT_READ | PROT_WRITE, flags, -1, 0), bytes);
}

void free_scratch(void)
{
    for (size_t i = 0; i < owned_count; i++)
        if (owned[i].mapped_bytes)
            munmap(owned[i].memory, owned[i].mapped_bytes);
        else
            free(owned[i].memory);
    owned_count = 0;
}

void add_mask(vramp_job_options *o, mask_kind kind)
{
    size_t positions = volume(o, o->shape), odds = 1 + below(8);
    uint8_t *mask = kind == MASK_NONE ? NULL : scratch(positions);
    for (size_t p = 0; kind == MASK_RANDOM && p < positions; p++)
        mask[p] = below(10) <= odds ? (uint8_t)(1 + below(255)) : 0;
    for (size_t n = 0; (kind == MASK_BLOBS || kind == MASK_SPARSE) && n < odds; n++) {
        size_t origin[VRAMP_AXES] = {0}, extent[VRAMP_AXES] = {0};
        for (size_t a = 0; a < o->dimensions; a++) {
            origin[a] = below(o->shape[a]);
            extent[a] = kind == MASK_SPARSE ? 1 : 1 + below(o->shape[a] - origin[a]);
        }
        for (size_t i = 0; i < volume(o, extent); i++)
            mask[position_in(o, origin, extent, i)] = 0x80;
    }
    o->mask = mask;
}

void draw_domain(vramp_job_options *o, size_t most_positions)
{
    o->dimensions = 1 + below(VRAMP_AXES);
    size_t longest = (size_t)4 << vr_log2(most_positions) / o->dimensions;
    do {
        for (size_t a = 0; a < o->dimensions; a++)
            o->shape[a] = one_in(8) ? 1 : 1 + below(longest);
    } while (volume(o, o->shape) > most_positions);
    bool halo = !one_in(3), uncut = one_in(5), aligned = one_in(4);
    for (size_t a = 0; a < o->dimensions; a++) {
        o->halo[a] = !halo ? 0 : one_in(12) ? below(2 * o->shape[a]) : below(3);
        o->uncut_axes |= (unsigned)(uncut && one_in(2)) << a;
        o->align[a] = aligned ? below(5) : 0;
    }
    o->flags = one_in(2) ? VRAMP_JOB_PACKED : one_in(2) ? VRAMP_JOB_FEW_SHAPES : 0;
    add_mask(o, one_in(30) ? MASK_EMPTY : one_in(8) ? MASK_SPARSE : (mask_kind)below(3));
}

size_t least_extent(const vramp_job_options *o, size_t axis)
{
    size_t length = o->shape[axis];
    return o->uncut_axes >> axis & 1 ? length
                                     : vr_min(length, 2 * halo_of(o, axis) + cell_of(o, axis));
}

void for_each_seed(size_t count, void (*test)(void))
{
    const char *many = getenv("VRAMP_TEST_SEEDS"), *one = getenv("VRAMP_TEST_SEED");
    uint64_t first = one ? strtoull(one, NULL, 10) : 1;
    uint64_t last = one ? first : many ? strtoull(many, NULL, 10) : count;
    for (seed = first; seed <= last; seed++) {
        random_state = seed;
        test();
    }
    seed = 0;
}

int name_failed_seed(void **state)
{
    (void)state;
    if (seed)
        fprintf(stderr, "to repeat the failure: VRAMP_TEST_SEED=%zu\n", (size_t)seed);
    seed = random_state = 0;
    return 0;
}

uint64_t random_word(void)
{
    return random_below(&random_state, UINT64_MAX);
}

size_t below(size_t bound)
{
    return random_below(&random_state, bound);
}

size_t up_to(size_t largest)
{
    return largest < 2 ? 1 : random_size(&random_state, largest);
}

bool one_in(size_t n)
{
    return below(n) == 0;
}
