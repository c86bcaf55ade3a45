/* Loops shared among all the CPUs that the process may run on. */
#ifndef VOXFIT_BASE_TEAM_H
#define VOXFIT_BASE_TEAM_H

#include "base/status.h"

typedef vramp_status (*team_task_fn)(void *context, size_t index);

size_t team_size(void);

/* Runs the task for each index below `count`, and waits. No task is begun after a failure or an
 * interrupt. The failure with the least index is the one returned, with its message.
 * For one thread at a time; a call from inside a task runs on that task's thread. */
vramp_status team_run(size_t count, team_task_fn task, void *context);

#endif
