/* A shell puts echo10 before echo2, while --te lists the echoes as they were acquired. */
#ifndef VOXFIT_FILES_FILE_ORDER_H
#define VOXFIT_FILES_FILE_ORDER_H

#include "files/source.h"

/* A run is consecutive files of one volume whose names differ only in their numbers, and over which
 * `list`, repeated, rises. Each run that is in a shell's order is put in that of its numbers, with
 * a note. Any other order was chosen, and stays. */
void file_order_mend(source **files, size_t count, const numbers *list, const char *option);

/* Warns if a typed setting rises from one file to the next just where a shell's order falls, as
 * from fa21 to fa6, and no sidecar bears it out. `settled` has a value for each volume. */
void file_order_doubt(source *const *files, size_t count, setting which, const numbers *settled);

#endif
