#include "base/interrupt.h"

#include <signal.h>
#include <stdatomic.h>

static atomic_int caught;

static void note(int number)
{
    atomic_store(&caught, number);
}

void interrupt_catch(void)
{
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP};
    struct sigaction action = {.sa_handler = note, .sa_flags = SA_RESTART}, before;
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        /* nohup has asked for that one to be ignored. */
        if (numbers[i] != SIGHUP ||
            (sigaction(SIGHUP, NULL, &before) == 0 && before.sa_handler != SIG_IGN))
            sigaction(numbers[i], &action, NULL);
    /* These would end the process with its temporary files in place. The write fails instead. */
    signal(SIGXFSZ, SIG_IGN);
    signal(SIGPIPE, SIG_IGN);
}

vramp_status interrupt_check(void)
{
    return atomic_load(&caught) ? vramp_error_set(VRAMP_ERROR_CANCELLED, "interrupted") : VRAMP_OK;
}

void interrupt_pass_on(void)
{
    int number = atomic_load(&caught);
    if (!number)
        return;
    signal(number, SIG_DFL);
    raise(number);
}
