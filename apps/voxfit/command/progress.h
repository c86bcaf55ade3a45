/* A progress bar with the time left, on standard error: plain lines, and few, if that is no
 * terminal. There is one at a time, for one thread. */
#ifndef VOXFIT_COMMAND_PROGRESS_H
#define VOXFIT_COMMAND_PROGRESS_H

#include <stdbool.h>

/* `label` must last until the end. */
void progress_begin(const char *label, bool may_end_early);

/* Cheap enough to call every few microseconds. */
void progress_show(double fraction);

/* Ends the bar's line, so that messages can follow. It does nothing if no bar was begun. */
void progress_end(void);

#endif
