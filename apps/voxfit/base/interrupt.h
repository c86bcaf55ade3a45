/* Ctrl-C, SIGTERM and SIGHUP become a failure, so that each part cleans up as for any other. */
#ifndef VOXFIT_BASE_INTERRUPT_H
#define VOXFIT_BASE_INTERRUPT_H

#include "base/status.h"

void interrupt_catch(void);

/* VRAMP_ERROR_CANCELLED once a signal has come. Long loops call it every few milliseconds. */
vramp_status interrupt_check(void);

/* If one has come, ends the process by it, which is how a shell knows to leave its loop. */
void interrupt_pass_on(void);

#endif
