/* Each driver call and each host allocation of a scenario fails in turn. No call may then have
 * changed the data, the scenario must be able to go on, and nothing may leak. */
#include "managed/rig.h"

#define UNIT (2 * MIB)
#define UNITS 4

/* The first two pages of each unit are used, which is enough for every kind of move. */
static char *data;
static uint32_t truth[UNITS];

static vramp_status give_back(vramp_lease lease)
{
    vramp_status status = vramp_managed_release(rig.managed, lease);
    if (status != VRAMP_OK) {
        spy_heal();
        release(lease);
    }
    return status;
}

/* Takes two units' pages in one lease, checks them, and unless it reads gives them `value`. */
static vramp_status use(size_t first, vramp_access access, vramp_stream *stream, uint32_t value)
{
    vramp_range ranges[] = {range_of(data + first * UNIT, 2 * PAGE, access),
                            range_of(data + (first + 1) * UNIT, 2 * PAGE, access)};
    vramp_lease lease = 0;
    VR_TRY(stream ? vramp_managed_acquire(rig.managed, ranges, 2, stream, &lease)
                  : vramp_managed_acquire_host(rig.managed, ranges, 2, &lease));
    spy_spare(true);
    for (size_t i = 0; i < 2; i++) {
        void *pointer = ranges[i].pointer;
        if (access != OVERWRITE && stream)
            compare_there(pointer, 2 * PAGE, truth[first + i], stream);
        REQUIRE(access == OVERWRITE || stream || host_has(pointer, 2 * PAGE, truth[first + i]));
        if (access == READ)
            continue;
        truth[first + i] = value;
        if (stream)
            fill_on(pointer, 2 * PAGE, value, stream);
        else
            host_writes(pointer, 2 * PAGE, value);
    }
    spy_spare(false);
    return give_back(lease);
}

static vramp_status scenario(void)
{
    void *extra = NULL;
    VR_TRY(use(0, WRITE, NULL, 1));
    VR_TRY(use(1, WRITE, f.a, 2));
    VR_TRY(use(0, OVERWRITE, f.b, 3));
    VR_TRY(use(2, WRITE, f.a, 4));
    VR_TRY(use(1, WRITE, rig.streams[1], 5));
    VR_TRY(use(1, WRITE, f.a, 6));
    VR_TRY(use(0, READ, NULL, 0));
    VR_TRY(use(2, OVERWRITE, NULL, 7));
    VR_TRY(vramp_managed_prefetch(rig.managed, data + 3 * UNIT - PAGE, 4 * PAGE, f.device));
    VR_TRY(vramp_managed_discard(rig.managed, data + 3 * UNIT, UNIT));
    truth[3] = 0;
    VR_TRY(vramp_managed_alloc(rig.managed, PAGE, NULL, &extra));
    VR_TRY(vramp_managed_prefetch(rig.managed, extra, PAGE, f.device));
    return vramp_managed_free(rig.managed, extra);
}

static void require_the_truth(void)
{
    for (size_t unit = 0; unit < UNITS; unit++) {
        REQUIRE(host_has(data + unit * UNIT, 2 * PAGE, truth[unit]));
        device_reads(data + unit * UNIT, 2 * PAGE, truth[unit], rig.streams[unit % 2]);
    }
}

/* False once a run has met no fault. */
static bool run_failing(spy_fault fault, uint64_t flags)
{
    add_device(NULL);
    open_managed(2 * UNIT, (vramp_managed_options){.flags = flags});
    data = new_buffer(UNITS * UNIT);
    for (size_t unit = 0; unit < UNITS; unit++)
        truth[unit] = 0;
    spy_inject(fault);
    vramp_status status = scenario();
    bool met_fault = spy_heal();
    REQUIRE(status == VRAMP_OK || (met_fault && vramp_error_message()[0]));
    REQUIRE(status <= VRAMP_ERROR_TIMEOUT);
    require_the_truth();
    close_managed();
    return met_fault;
}

static void sweep(spy_fault fault, uint64_t flags)
{
    /* A run costs a GPU, or a sanitizer, many times as much. */
    long step = fault.in_driver && (SANITIZED || fixture_on_gpu()) ? 3 : 1;
    for (fault.nth = 1 + fault.for_good; run_failing(fault, flags); fault.nth += step) {
    }
    REQUIRE(fault.nth > 20);
}

static void a_failed_copy_or_mapping_loses_no_data(void **state)
{
    (void)state;
    sweep((spy_fault){.in_driver = true, .status = VRAMP_ERROR_DRIVER}, 0);
    sweep((spy_fault){.in_driver = true, .status = VRAMP_ERROR_DEVICE_MEMORY},
          VRAMP_MANAGED_NO_PEER);
}

static void nor_do_failures_that_go_on(void **state)
{
    (void)state;
    sweep((spy_fault){.in_driver = true, .for_good = true, .status = VRAMP_ERROR_DEVICE_MEMORY}, 0);
}

static void nor_does_a_lack_of_memory_for_bookkeeping(void **state)
{
    (void)state;
    sweep((spy_fault){0}, 0);
}

static void a_failed_creation_leaves_nothing(void **state)
{
    (void)state;
    for (int in_driver = 0; in_driver < 2; in_driver++)
        for (long nth = 1; !rig.managed; nth++) {
            spy_inject(
                (spy_fault){.nth = nth, .in_driver = in_driver, .status = VRAMP_ERROR_DRIVER});
            vramp_status status = vramp_managed_create(&f.device, 1, NULL, &rig.managed);
            REQUIRE(spy_heal() == (status != VRAMP_OK) && (status == VRAMP_OK) == !!rig.managed);
            REQUIRE(rig.managed || spy.streams == 0);
            if (rig.managed && !in_driver) {
                close_managed();
                break;
            }
        }
}

static int heal(void *status_seen, vramp_status status, const char *message)
{
    (void)message;
    *(_Atomic vramp_status *)status_seen = status;
    return spy_heal();
}

static void a_fault_whose_copy_fails_can_be_tried_again(void **state)
{
    (void)state;
    _Atomic vramp_status seen = VRAMP_OK;
    open_managed(0, (vramp_managed_options){.on_stuck = heal, .context = (void *)&seen});
    data = new_buffer(UNIT);
    long nth = 0;
    do {
        device_writes(data, PAGE, (uint32_t)++nth, f.a);
        seen = VRAMP_OK;
        spy_inject_anywhere(
            (spy_fault){.nth = nth, .in_driver = true, .status = VRAMP_ERROR_DRIVER});
        REQUIRE(host_has(data, PAGE, (uint32_t)nth));
        REQUIRE(spy_heal() == (seen == VRAMP_ERROR_DRIVER));
    } while (seen != VRAMP_OK && nth < 8);
    REQUIRE(nth > 3);
}

static void the_host_keeps_its_own_data_when_the_device_fails_for_good(void **state)
{
    (void)state;
    open_managed(0, (vramp_managed_options){0});
    data = new_buffer(UNIT);
    host_writes(data, UNIT, 1);
    device_reads(data, PAGE, 1, f.a);
    spy_inject_anywhere(
        (spy_fault){.nth = 3, .in_driver = true, .for_good = true, .status = VRAMP_ERROR_DRIVER});
    vramp_lease lease = 0;
    EXPECT(VRAMP_ERROR_DRIVER, try_acquire(range_of(data + MIB, MIB, WRITE), f.a, &lease, NULL));
    REQUIRE(host_has(data, UNIT, 1) && spy_heal());
}

int main(void)
{
    fixture_require_device();
    const struct CMUnitTest tests[] = {
        MANAGED_TEST(a_failed_copy_or_mapping_loses_no_data),
        MANAGED_TEST(nor_do_failures_that_go_on),
        MANAGED_TEST(nor_does_a_lack_of_memory_for_bookkeeping),
        MANAGED_TEST(a_failed_creation_leaves_nothing),
        MANAGED_TEST(a_fault_whose_copy_fails_can_be_tried_again),
        MANAGED_TEST(the_host_keeps_its_own_data_when_the_device_fails_for_good),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
