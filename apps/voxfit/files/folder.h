/* A folder that files appear in only when all of them are whole. */
#ifndef VOXFIT_FILES_FOLDER_H
#define VOXFIT_FILES_FOLDER_H

#include "base/status.h"

typedef struct folder folder;

/* Creates it, with its parents, and checks that it can be written to. */
vramp_status folder_open(const char *path, folder **out);

/* Removes every file that was not committed. NULL is allowed. */
void folder_close(folder *self);

#endif
