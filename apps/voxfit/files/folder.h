/* A folder that files appear in only when all of them are whole. */
#ifndef VOXFIT_FILES_FOLDER_H
#define VOXFIT_FILES_FOLDER_H

#include "base/status.h"

#include <jansson.h>

typedef struct folder folder;
typedef struct folder_file folder_file;

/* Creates it, with its parents, and checks that it can be written to. */
vramp_status folder_open(const char *path, folder **out);

/* Removes every file that was not committed, and the empty folders that it made. NULL is allowed.
 */
void folder_close(folder *self);

const char *folder_path(const folder *self);

/* Refuses if a file of this name would replace the one at `input`, or if a folder has the name. */
vramp_status folder_spare(const folder *self, const char *name, const char *input);

/* Begins an empty file, which is the folder's until the commit or the close. `name` may lead
 * through subfolders. For one thread at a time. */
vramp_status folder_add(folder *self, const char *name, folder_file **out);

/* Adds a whole file, with real numbers to so many digits. */
vramp_status folder_add_json(folder *self, const char *name, const json_t *value, int digits);

/* Threads may append to different files at once. */
vramp_status folder_append(folder_file *file, const void *data, size_t bytes);

/* Gives the files their names, in the order in which they were added. */
vramp_status folder_commit(folder *self);

#endif
