/* Holds a stream back, so that stream order is tested by construction and not by hoping for a race.
 * A hold ends by itself after some seconds, so that a wrong wait fails a test instead of hanging.
 */
#ifndef TEST_HOLD_H
#define TEST_HOLD_H

#include <stdbool.h>
#include <vramp/device.h>

typedef struct hold hold;

hold *hold_stream(vramp_stream *stream);

/* Lets the stream go on. Fails the test if the hold had run out, since then something waited. */
void hold_release(hold *h);

/* Lets it go as soon as somebody waits for the device on the host. End it with hold_release. */
void hold_until_host_waits(hold *h);

#endif
