/* Every driver call and every host allocation of a job fails in turn, on whichever thread makes it:
 * first once and then for good. The job gives the right answer or a status, then runs properly once
 * the fault is gone, and gives everything back. */
#include "job/trial.h"

static vramp_status refuse_the_fourth(const vramp_segment *s)
{
    return t.calls == 4 && s->core_items > 1 ? VRAMP_ERROR_OVER_LIMIT : VRAMP_OK;
}

/* Resident rounds, with a retry and direct copies. */
static void begin_dense(void)
{
    BEGIN(.shape = {6, 5}, .halo = {1, 1}, .rounds = 2, .segments = 2, .threads = 2);
    ADD(VRAMP_STATE, .element_bytes = 4);
    ADD(VRAMP_OUTPUT, .element_bytes = 4);
    ADD(VRAMP_SUM, .element_bytes = 4);
    pin_array(1, true);
    t.before = refuse_the_fourth;
}

static void begin_packed_on_two_devices(void)
{
    static const uint8_t mask[12] = {1, 1, 0, 1, 1, 1, 0, 0, 1, 1, 1, 1};
    BEGIN(.shape = {3, 4}, .mask = mask, .halo = {1, 1}, .flags = VRAMP_JOB_PACKED, .segments = 3,
          .threads = 1);
    ADD(VRAMP_STATE, .element_bytes = 4, .flags = VRAMP_ARRAY_PACKED);
    ADD(VRAMP_WHOLE, .bytes = 10);
    add_host_device(16 * MIB);
}

static void begin_probed(void)
{
    BEGIN(.shape = {40000}, .threads = 1);
    t.relay = true;
    ADD(VRAMP_INPUT, .element_bytes = 1);
    ADD(VRAMP_OUTPUT, .element_bytes = 1);
}

static bool works(vramp_status status, spy_fault fault)
{
    bool fitting = fault.in_driver ? status == fault.status : status == VRAMP_ERROR_HOST_MEMORY;
    if (status != VRAMP_OK && !(fitting && vramp_error_message()[0]))
        fail_msg("at step %ld, status %d: %s", fault.nth, status, vramp_error_message());
    return status == VRAMP_OK;
}

static bool run_scene(void (*begin)(void), spy_fault fault)
{
    const char *text;
    begin();
    t.device_fails = true;
    spy_inject_anywhere(fault);
    bool ran = works(create_job(), fault) && works(run_trial(), fault);
    if (t.job)
        works(vramp_job_format(t.job, VRAMP_FORMAT_JSON, &text), fault);
    /* A driver that refuses every call cannot be given anything back. */
    if (ran && !(fault.for_good && fault.in_driver)) {
        works(vramp_job_destroy(t.job), fault);
        t.job = NULL;
    }
    bool met = spy_heal();
    REQUIRE(ran || met);
    if (!ran) {
        t.before = NULL;
        OK(run_trial());
    }
    end_trial();
    OK(vramp_pool_trim(f.pool, 0));
    REQUIRE(spy.streams == 0 && spy.chunks == 0 && spy.allocations == 0);
    return met;
}

/* Faults that add little to a single failure are sampled, unless a long run is asked for. */
static long stride(spy_fault fault)
{
    if (getenv("VRAMP_TEST_SEEDS"))
        return 1;
    return (fault.for_good || fault.status == VRAMP_ERROR_DEVICE_MEMORY ? 7 : 1) + 2 * SANITIZED;
}

static void sweep(bool in_driver, vramp_status status)
{
    void (*const scenes[])(void) = {begin_dense, begin_packed_on_two_devices, begin_probed};
    for (size_t i = 0; i < 2 * VR_COUNT(scenes); i++) {
        spy_fault fault = {1, in_driver, i % 2, status};
        while (run_scene(scenes[i / 2], fault))
            fault.nth += stride(fault);
        print_message("scene %zu, %s: about %ld steps\n", i / 2,
                      fault.for_good ? "for good" : "once", fault.nth - 1);
        REQUIRE(fault.nth > 10);
    }
}

static void each_driver_call_fails(void **state)
{
    (void)state;
    sweep(true, VRAMP_ERROR_DRIVER);
}

static void each_driver_call_runs_out_of_memory(void **state)
{
    (void)state;
    sweep(true, VRAMP_ERROR_DEVICE_MEMORY);
}

static void each_host_allocation_fails(void **state)
{
    (void)state;
    sweep(false, VRAMP_OK);
}

static int clear_up(void **state)
{
    spy_heal();
    return trial_close(state);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(each_driver_call_fails, trial_open, clear_up),
        cmocka_unit_test_setup_teardown(each_driver_call_runs_out_of_memory, trial_open, clear_up),
        cmocka_unit_test_setup_teardown(each_host_allocation_fails, trial_open, clear_up),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
