/* The traces in a folder, in order of name. */
#ifndef VRAMP_BENCH_POOL_TRACE_SET_H
#define VRAMP_BENCH_POOL_TRACE_SET_H

#include <limits.h>

#include "trace.h"

typedef struct named_trace {
    char name[NAME_MAX + 1]; /* the file's, without .csv or .csv.gz */
    trace_log log;
} named_trace;

typedef struct trace_set {
    named_trace *traces;
    size_t count;
} trace_set;

/* Reads up to `most` traces into an empty set. A NULL folder means ./traces, which alone may be
 * missing or hold none. Returns CLI_PROCEED, or the exit status once it has printed the error.
 * Release the set either way. */
int trace_set_read(trace_set *set, const char *folder, size_t most);

void trace_set_release(trace_set *set);

#endif
