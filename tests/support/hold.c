#include "support/hold.h"

#include "support/fixture.h"

#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define PATIENCE_SECONDS 20

struct hold {
    atomic_bool released, ran_out, done;
    atomic_long host_waits_allowed;
};

static void block(void *context)
{
    hold *h = context;
    time_t deadline = time(NULL) + PATIENCE_SECONDS;
    while (!h->released && spy.host_waits <= h->host_waits_allowed && !h->ran_out) {
        usleep(100);
        h->ran_out = time(NULL) > deadline;
    }
    /* Whoever began to wait gets time to go wrong. */
    if (!h->released)
        usleep(20000);
    h->done = true;
}

hold *hold_stream(vramp_stream *stream)
{
    hold *h = calloc(1, sizeof *h);
    REQUIRE(h);
    h->host_waits_allowed = INT64_MAX;
    OK(vramp_stream_call(stream, block, h));
    return h;
}

void hold_until_host_waits(hold *h)
{
    h->host_waits_allowed = spy.host_waits;
}

void hold_release(hold *h)
{
    h->released = true;
    while (!h->done)
        usleep(100);
    bool ran_out = h->ran_out;
    free(h);
    REQUIRE(!ran_out);
}
