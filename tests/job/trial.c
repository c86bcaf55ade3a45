#include "job/trial.h"

#include <math.h>
#include <stdio.h>

#define GARBAGE 0xA5

trial t;

typedef struct region {
    uint8_t *start, *before, *expected; /* with the guards */
    size_t guard, data_bytes, bytes;
    bool pinned;
} region;

static struct {
    region regions[MAX_ARRAYS];
    vramp_pool *pools[MAX_HOSTS];
    ptrdiff_t steps[MAX_STEPS * VRAMP_AXES];
    size_t step_count, positions, items, rounds, rounds_seen;
    uint64_t *digests;   /* [round][position]: of all that is read there */
    uint64_t *values;    /* [position]: what the results are made from */
    uint64_t *totals;    /* [round]: of the sums, minima and maxima */
    atomic_uchar *cores; /* [round][position] */
    const char *_Atomic complaint;
} my;

static const vramp_job_options *const options = &t.options;

/* ---- What the callback and the reference both compute ---- */

static bool reduces(const vramp_array *a)
{
    return a->role >= VRAMP_SUM;
}

static bool is_written(const vramp_array *a)
{
    return a->role != VRAMP_INPUT && a->role != VRAMP_WHOLE;
}

static bool is_read(const vramp_array *a)
{
    return a->role == VRAMP_INPUT || a->role == VRAMP_STATE;
}

static size_t channels(const vramp_array *a)
{
    return vr_max(a->channels, 1);
}

static size_t totals(const vramp_array *a)
{
    return a->flags & VRAMP_ARRAY_ONE_TOTAL ? 1 : channels(a);
}

static size_t bytes_for(const vramp_array *a, size_t length)
{
    return a->role == VRAMP_WHOLE ? a->bytes : length * channels(a) * a->element_bytes;
}

static size_t offset(const vramp_array *a, size_t length, size_t i, size_t channel)
{
    size_t inner = a->flags & VRAMP_ARRAY_CHANNELS_FIRST ? 1 : channels(a) / vr_max(a->planes, 1);
    return ((channel / inner * length + i) * inner + channel % inner) * a->element_bytes;
}

static uint64_t mix(uint64_t x)
{
    return random_below(&x, UINT64_MAX);
}

/* NULL stands for zeros. */
static uint64_t hash(uint64_t h, const uint8_t *bytes, size_t count)
{
    for (size_t i = 0; i < count; i++)
        h = (h ^ (bytes ? bytes[i] : 0U)) * 0x100000001B3U + 1;
    return h;
}

static uint64_t hash_item(uint64_t h, const vramp_array *a, const uint8_t *data, size_t length,
                          size_t i)
{
    for (size_t c = 0; c < channels(a); c++)
        h = hash(h, data ? data + offset(a, length, i, c) : NULL, a->element_bytes);
    return h;
}

/* A whole number that fits a float, of such varied size that the order of a plain sum matters. */
static double term(uint64_t value, size_t channel)
{
    uint64_t h = mix(value + channel);
    return ((double)(h & 0xFFFFFF) - 0x800000) * (double)((uint64_t)1 << (h >> 32) % 60);
}

static void put_item(const vramp_array *a, uint8_t *data, size_t length, size_t i, uint64_t value)
{
    for (size_t c = 0; c < channels(a); c++) {
        uint8_t *to = data + offset(a, length, i, c);
        uint64_t h = mix(value + c);
        if (reduces(a) && a->element_bytes == sizeof(float))
            *(float *)to = (float)term(value, c);
        else if (reduces(a))
            *(double *)to = term(value, c);
        else
            for (size_t k = 0; k < a->element_bytes; k++)
                to[k] = (uint8_t)((h >> k % 8 * 8) + k);
    }
}

static const ptrdiff_t *step(size_t n)
{
    return &my.steps[n * options->dimensions];
}

/* The position of a neighbour that the callback can see, or NOWHERE. */
static size_t neighbour(size_t position, size_t n)
{
    size_t other = index_in(options, zeros, options->shape, position, step(n));
    return inside(options, other) || !(options->flags & VRAMP_JOB_PACKED) ? other : NOWHERE;
}

static uint64_t hash_role(bool (*wanted)(const vramp_array *), uint8_t *const *data)
{
    uint64_t h = 0;
    for (size_t a = 0; a < options->array_count; a++)
        if (wanted(&t.arrays[a]))
            h = hash(h, data[a], my.regions[a].data_bytes);
    return h;
}

static bool is_whole(const vramp_array *a)
{
    return a->role == VRAMP_WHOLE;
}

/* ---- The reference ---- */

static size_t host_length(const vramp_array *a)
{
    return a->flags & VRAMP_ARRAY_PACKED ? my.items : my.positions;
}

static void predict_array(const vramp_array *a, uint8_t *data, const uint64_t *values)
{
    REQUIRE(data);
    for (size_t p = 0, rank = 0; !reduces(a) && p < my.positions; p++)
        if (inside(options, p))
            put_item(a, data, host_length(a), a->flags & VRAMP_ARRAY_PACKED ? rank++ : p,
                     values[p]);
    for (size_t c = 0; reduces(a) && c < totals(a); c++) {
        size_t group = channels(a) / totals(a);
        __int128 sum = 0;
        double least = INFINITY, most = -INFINITY;
        for (size_t i = 0; i < my.positions * group; i++) {
            if (!inside(options, i / group))
                continue;
            double x = term(values[i / group], c + i % group);
            sum += (__int128)x;
            least = x < least ? x : least;
            most = x > most ? x : most;
        }
        ((double *)data)[c] = a->role == VRAMP_SUM   ? (double)sum
                              : a->role == VRAMP_MIN ? least
                                                     : most;
    }
}

static void predict_round(size_t round, uint8_t *const *data)
{
    uint64_t *values = my.values;
    uint64_t *digests = &my.digests[round * my.positions], wholes = hash_role(is_whole, data);
    for (size_t p = 0, rank = 0; p < my.positions; rank += inside(options, p++)) {
        digests[p] = 0;
        for (size_t k = 0; k < options->array_count; k++) {
            const vramp_array *a = &t.arrays[k];
            bool packed = a->flags & VRAMP_ARRAY_PACKED;
            if (is_read(a))
                digests[p] =
                    hash_item(digests[p], a, packed && !inside(options, p) ? NULL : data[k],
                              host_length(a), packed ? rank : p);
        }
    }
    for (size_t p = 0; p < my.positions; p++) {
        values[p] = digests[p] + wholes + round;
        for (size_t n = 0; n < my.step_count; n++) {
            size_t other = neighbour(p, n);
            values[p] += other == NOWHERE ? 0 : mix(digests[other] + n);
        }
    }
    for (size_t k = 0; k < options->array_count; k++)
        if (is_written(&t.arrays[k]))
            predict_array(&t.arrays[k], data[k], values);
    my.totals[round] = hash_role(reduces, data);
}

static void predict(size_t rounds)
{
    uint8_t *data[MAX_ARRAYS] = {0};
    for (size_t k = 0; k < options->array_count; k++) {
        const region *r = &my.regions[k];
        data[k] = (uint8_t *)memcpy(r->expected, r->before, r->bytes) + r->guard;
        if (t.relay && rounds && is_written(&t.arrays[k]) && !reduces(&t.arrays[k]))
            memcpy(data[k], my.regions[0].before + my.regions[0].guard, r->data_bytes);
    }
    for (size_t round = 0; !t.relay && round < rounds; round++)
        predict_round(round, data);
}

/* ---- The callback ---- */

bool note(bool condition, const char *what)
{
    const char *none = NULL;
    if (!condition)
        atomic_compare_exchange_strong(&my.complaint, &none, what);
    return condition;
}

/* A segment's data on the host, in one allocation. */
typedef struct visit {
    const vramp_segment *s;
    vramp_status status;
    uint8_t *free_space, *kinds, *data[MAX_ARRAYS], *next[MAX_ARRAYS];
    uint64_t *positions, *digests;
    int32_t *neighbours;
} visit;

static void move(visit *v, void *to, const void *from, size_t bytes)
{
    if (!t.copies && (!fixture_on_gpu() || v->s->device_index))
        memcpy(to, from, bytes);
    else if (v->status == VRAMP_OK)
        v->status = vramp_stream_copy(v->s->stream, to, from, bytes);
}

static void *fetch(visit *v, const void *from, size_t bytes)
{
    if (!from)
        return NULL;
    uint8_t *copy = v->free_space;
    v->free_space += vr_round_up(bytes, 8);
    move(v, copy, from, bytes);
    return copy;
}

static void *target(const vramp_segment *s, size_t k)
{
    return t.arrays[k].role == VRAMP_STATE ? s->next[k] : s->arrays[k];
}

static bool has_promised_parts(const vramp_segment *s)
{
    bool packed = options->flags & VRAMP_JOB_PACKED, halo = has_halo(options), sums = false;
    for (size_t k = 0; k < options->array_count; k++) {
        sums |= reduces(&t.arrays[k]);
        NOTE(s->arrays[k] && (uintptr_t)s->arrays[k] % 256 == 0);
        NOTE((s->next && s->next[k]) == (t.arrays[k].role == VRAMP_STATE));
    }
    NOTE(s->kinds || packed || !(options->mask || (halo && sums)));
    NOTE(s->positions || !packed || options->flags & VRAMP_JOB_NO_POSITIONS);
    NOTE(!packed || !halo || (s->neighbours && s->neighbour_count == my.step_count));
    NOTE(s->job_items == my.items && s->round < my.rounds);
    NOTE(s->pool == (s->device_index ? my.pools[s->device_index - 1] : f.pool));
    const char *fault = t.relay ? NULL : segment_fault(options, s);
    return note(!fault, fault) && !my.complaint;
}

static size_t local_neighbour(const visit *v, size_t position, size_t i, size_t n)
{
    if (!(options->flags & VRAMP_JOB_PACKED))
        return index_in(options, v->s->origin, v->s->extent, position, step(n));
    int32_t j = v->neighbours ? v->neighbours[n * v->s->items + i] : -1;
    return j != -1 && NOTE((size_t)j < v->s->items) ? (size_t)j : NOWHERE;
}

static void check_place(const visit *v, size_t position, size_t i, bool core)
{
    const vramp_segment *s = v->s;
    if (!NOTE(position < my.positions))
        return;
    NOTE(v->digests[i] == my.digests[s->round * my.positions + position]);
    NOTE(core == is_core(options, s, position));
    NOTE(!v->kinds || v->kinds[i] == inside(options, position) + core);
    for (size_t n = 0; v->neighbours && n < my.step_count; n++) {
        size_t j = local_neighbour(v, position, i, n), other = neighbour(position, n);
        bool held = index_in(options, s->origin, s->extent, position, step(n)) != NOWHERE;
        NOTE((j == NOWHERE ? NOWHERE : v->positions[j]) == (held ? other : NOWHERE));
    }
}

/* Checks how the buffer starts, and leaves garbage in it. */
static uint8_t *begin_writing(const visit *v, size_t k)
{
    const vramp_array *a = &t.arrays[k];
    size_t bytes = bytes_for(a, v->s->items);
    uint8_t *data = v->data[k];
    if (!(a->flags & VRAMP_ARRAY_OVERWRITTEN))
        NOTE(v->next[k] ? memcmp(v->next[k], data, bytes) == 0
                        : data[0] == 0 && memcmp(data, data + 1, bytes - 1) == 0);
    return memset(data, GARBAGE, bytes);
}

static void compute(visit *v)
{
    const vramp_segment *s = v->s;
    bool packed = options->flags & VRAMP_JOB_PACKED;
    uint64_t wholes = hash_role(is_whole, v->data);
    for (size_t k = 0; k < options->array_count; k++) {
        for (size_t i = 0; is_read(&t.arrays[k]) && i < s->items; i++)
            v->digests[i] = hash_item(v->digests[i], &t.arrays[k], v->data[k], s->items, i);
        if (is_written(&t.arrays[k]))
            v->next[k] = begin_writing(v, k);
    }
    for (size_t i = 0; i < s->items; i++) {
        size_t position = !packed        ? position_in(options, s->origin, s->extent, i)
                          : v->positions ? v->positions[i]
                                         : NOWHERE;
        bool core = packed ? i < s->core_items : is_core(options, s, position);
        if (position != NOWHERE)
            check_place(v, position, i, core);
        uint64_t value = v->digests[i] + wholes + s->round;
        for (size_t n = 0; core && n < my.step_count; n++) {
            size_t j = local_neighbour(v, position, i, n);
            value += j == NOWHERE ? 0 : mix(v->digests[j] + n);
        }
        for (size_t k = 0; core && k < options->array_count; k++)
            if (v->next[k])
                put_item(&t.arrays[k], v->next[k], s->items, i, value);
    }
}

static vramp_status stencil(const vramp_segment *s)
{
    size_t room = s->items * (17 + 4 * s->neighbour_count) + 16;
    for (size_t k = 0; k < options->array_count; k++)
        room += 2 * (bytes_for(&t.arrays[k], s->items) + 8);
    uint64_t *memory = calloc(1, room);
    if (!NOTE(memory))
        return VRAMP_ERROR_CALLBACK;
    visit v = {s, .digests = memory, .free_space = (uint8_t *)(memory + s->items)};
    v.kinds = fetch(&v, s->kinds, s->items);
    v.positions = fetch(&v, s->positions, 8 * s->items);
    v.neighbours = fetch(&v, s->neighbours, 4 * s->neighbour_count * s->items);
    for (size_t k = 0; k < options->array_count; k++) {
        v.data[k] = fetch(&v, s->arrays[k], bytes_for(&t.arrays[k], s->items));
        v.next[k] = fetch(&v, s->next ? s->next[k] : NULL, bytes_for(&t.arrays[k], s->items));
    }
    if (v.status == VRAMP_OK)
        compute(&v);
    for (size_t k = 0; k < options->array_count; k++)
        if (v.next[k])
            move(&v, target(s, k), v.next[k], bytes_for(&t.arrays[k], s->items));
    free(memory);
    return v.status;
}

static vramp_status relay(const vramp_segment *s)
{
    for (size_t k = 1; k < options->array_count; k++)
        if (is_written(&t.arrays[k]))
            VR_TRY(vramp_stream_copy(s->stream, target(s, k), s->arrays[0],
                                     bytes_for(&t.arrays[k], s->items)));
    return VRAMP_OK;
}

static void count(const vramp_segment *s)
{
    t.done_items += s->core_items;
    t.device_items[s->device_index] += s->core_items;
    for (size_t i = 0; !t.relay && i < volume(options, s->extent); i++) {
        size_t position = position_in(options, s->origin, s->extent, i);
        if (is_core(options, s, position))
            NOTE(my.cores[s->round * my.positions + position]++ == 0);
    }
}

static vramp_status process(void *context, const vramp_segment *s)
{
    if (!NOTE(context == &t) || !has_promised_parts(s))
        return VRAMP_ERROR_CALLBACK;
    ++*(s->probe ? &t.probes : &t.calls);
    void *block = NULL;
    double items = (double)s->items;
    double bytes = t.cost.fixed_bytes + (t.cost.item_bytes + t.cost.square_bytes * items) * items;
    vramp_status status = t.before ? t.before(s) : VRAMP_OK;
    if (status == VRAMP_OK)
        status = vramp_pool_alloc_async(s->pool, (size_t)bytes, s->stream, &block);
    for (size_t k = 0; status != VRAMP_OK && k < options->array_count; k++)
        if (is_written(&t.arrays[k]))
            vramp_stream_fill(s->stream, target(s, k), GARBAGE, bytes_for(&t.arrays[k], s->items));
    if (status == VRAMP_OK)
        status = t.relay ? relay(s) : stencil(s);
    if (block)
        NOTE(vramp_pool_free_async(s->pool, block, s->stream) == VRAMP_OK);
    if (status == VRAMP_OK && !s->probe)
        count(s);
    return status;
}

static int end_round(void *context, size_t round)
{
    uint8_t *data[MAX_ARRAYS] = {0};
    for (size_t k = 0; k < options->array_count; k++)
        data[k] = t.arrays[k].data;
    NOTE(context == &t && round == my.rounds_seen++);
    NOTE(t.done_items == my.rounds_seen * my.items);
    NOTE(t.relay || hash_role(reduces, data) == my.totals[round]);
    return t.after_round ? t.after_round(round) : 0;
}

/* ---- Setting up ---- */

void end_trial(void)
{
    vramp_job *job = t.job;
    t.job = NULL;
    OK(vramp_job_destroy(job));
    for (size_t k = 0; k < MAX_ARRAYS; k++)
        if (my.regions[k].pinned)
            pin_array(k, false);
    for (size_t i = 0; i < MAX_HOSTS; i++)
        OK(vramp_pool_destroy(my.pools[i]));
    free_scratch();
    memset(&my, 0, sizeof my);
    memset(&t, 0, sizeof t);
    REQUIRE(!f.pool || stats().live_blocks == 0);
}

int trial_open(void **state)
{
    fixture_open(state);
    open_pool(0, 0);
    return 0;
}

int trial_close(void **state)
{
    name_failed_seed(state);
    end_trial();
    return fixture_close(state);
}

void begin_trial(vramp_job_options o)
{
    end_trial();
    while (o.dimensions < VRAMP_AXES && o.shape[o.dimensions])
        o.dimensions++;
    o.struct_size = sizeof o;
    o.arrays = t.arrays;
    o.function = process;
    o.after_round = end_round;
    o.context = &t;
    t.options = o;
}

void begin_relay(size_t items)
{
    BEGIN(.shape = {items});
    t.relay = true;
    ADD(VRAMP_INPUT, .element_bytes = 4);
    ADD(VRAMP_OUTPUT, .element_bytes = 4);
}

void begin_solver(size_t rounds)
{
    BEGIN(.shape = {12, 10, 8}, .halo = {1, 1, 1}, .rounds = rounds);
    ADD(VRAMP_INPUT, .element_bytes = 4);
    ADD(VRAMP_OUTPUT, .element_bytes = 4);
    ADD(VRAMP_STATE, .element_bytes = 8);
    ADD(VRAMP_SUM, .element_bytes = 8);
}

static void count_items(void)
{
    my.items = my.positions = volume(options, options->shape);
    for (size_t p = 0; options->mask && p < my.positions; p++)
        my.items -= !options->mask[p];
}

void *add_array(vramp_array a)
{
    count_items();
    region *r = &my.regions[options->array_count];
    r->data_bytes = reduces(&a) ? sizeof(double) * totals(&a) : bytes_for(&a, host_length(&a));
    /* No better aligned than its elements need. */
    r->guard = a.data ? 0 : 64 + (reduces(&a) ? sizeof(double) : a.element_bytes);
    r->bytes = a.data ? r->data_bytes : vr_round_up(r->data_bytes + 2 * r->guard, sizeof(uint64_t));
    r->start = a.data ? a.data : sparse_scratch(r->bytes);
    r->before = scratch(r->bytes);
    r->expected = scratch(r->bytes);
    for (size_t i = 0; !a.data && i < r->bytes / sizeof(uint64_t); i++)
        ((uint64_t *)r->start)[i] = random_word();
    a.struct_size = sizeof a;
    a.data = r->start + r->guard;
    t.arrays[t.options.array_count++] = a;
    return a.data;
}

void pin_array(size_t index, bool pinned)
{
    region *r = &my.regions[index];
    OK(pinned ? VR_DRIVER(&spy.inner, pin, r->start, r->bytes)
              : VR_DRIVER(&spy.inner, unpin, r->start));
    r->pinned = pinned;
}

void add_host_device(size_t bytes)
{
    vramp_device *device;
    OK(vramp_device_open(&(vramp_device_options){sizeof(vramp_device_options), "host", 0, bytes},
                         &device));
    OK(vramp_pool_create(device, NULL, &my.pools[t.options.more_pool_count++]));
    vramp_device_close(device);
    t.options.more_pools = my.pools;
}

vramp_status create_job(void)
{
    VR_TRY(vramp_job_create(f.pool, options, &t.job));
    count_items();
    size_t axes = options->dimensions;
    my.step_count = options->neighbour_steps ? options->neighbour_count : 2 * axes;
    /* Along an axis with no halo there is no neighbour, so that step leaves the domain. */
    for (size_t n = 0; n < 2 * axes; n++)
        my.steps[n * axes + n / 2] = !options->halo[n / 2] ? (ptrdiff_t)options->shape[n / 2]
                                     : n % 2               ? 1
                                                           : -1;
    if (options->neighbour_steps)
        memcpy(my.steps, options->neighbour_steps, my.step_count * axes * sizeof *my.steps);
    my.rounds = vr_max(options->rounds, 1);
    size_t places = t.relay ? 0 : my.rounds * my.positions;
    my.digests = scratch(places * sizeof *my.digests);
    my.values = scratch(places / my.rounds * sizeof *my.values);
    my.totals = scratch(my.rounds * sizeof *my.totals);
    my.cores = scratch(places);
    return VRAMP_OK;
}

/* ---- Running ---- */

static void check_array(size_t k, vramp_status status)
{
    const vramp_array *a = &t.arrays[k];
    const region *r = &my.regions[k];
    bool failed = status != VRAMP_OK, in_place = my.rounds == 1;
    bool voided = failed && a->role == VRAMP_OUTPUT;
    bool unknown = (reduces(a) && (failed || t.relay)) ||
                   (voided && options->flags & VRAMP_JOB_KEEP_PARTIAL) ||
                   (failed && a->role == VRAMP_STATE && (in_place || t.device_fails));
    const uint8_t *wanted = voided ? r->before : r->expected;
    if (memcmp(r->start, wanted, r->bytes) == 0)
        return;
    for (size_t i = 0; i < r->bytes; i++) {
        bool excused = i - r->guard < r->data_bytes && (unknown || (voided && r->start[i] == 0xFF));
        if (r->start[i] != wanted[i] && !excused)
            fail_msg("byte %td of array %zu, of role %d, is %#x and not %#x, after status %d",
                     (ptrdiff_t)(i - r->guard), k, a->role, r->start[i], wanted[i], status);
    }
}

vramp_status try_step(vramp_status (*call)(vramp_job *))
{
    if (!t.job)
        OK(create_job());
    for (size_t k = 0; k < options->array_count; k++)
        memcpy(my.regions[k].before, my.regions[k].start, my.regions[k].bytes);
    predict(my.rounds);
    memset(my.cores, 0, t.relay ? 0 : my.rounds * my.positions);
    t.probes = t.calls = t.done_items = my.rounds_seen = 0;
    memset(t.device_items, 0, sizeof t.device_items);
    vramp_status status = call(t.job);
    if (my.complaint)
        fixture_fail(my.complaint, "in a callback", __FILE__, __LINE__);
    for (size_t k = 0; call != vramp_job_run && k < options->array_count; k++)
        REQUIRE(memcmp(my.regions[k].before, my.regions[k].start, my.regions[k].bytes) == 0);
    return status;
}

vramp_status run_trial(void)
{
    char message[1024];
    vramp_status status = try_step(vramp_job_run);
    snprintf(message, sizeof message, "%s", vramp_error_message());
    vramp_job_report r = REPORT;
    REQUIRE(r.status == status && r.items == my.items && r.rounds <= my.rounds);
    REQUIRE(status != VRAMP_OK ||
            (r.rounds == my.rounds_seen && t.done_items == r.rounds * r.items));
    REQUIRE(status != VRAMP_OK || t.after_round || r.rounds == my.rounds);
    if (r.rounds != my.rounds)
        predict(r.rounds);
    for (size_t k = 0; k < options->array_count; k++)
        check_array(k, status);
    return vramp_error_set(status, message);
}
