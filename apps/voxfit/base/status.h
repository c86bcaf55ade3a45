/* Failures. Every part of voxfit returns a vramp_status, and leaves the reason for
 * vramp_error_message on the calling thread. The reason names the file or option, and the cause. */
#ifndef VOXFIT_BASE_STATUS_H
#define VOXFIT_BASE_STATUS_H

#include <stdio.h>
#include <vramp/vramp.h>

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

#define TRY(call)                                                                                  \
    do {                                                                                           \
        vramp_status tried = (call);                                                               \
        if (tried != VRAMP_OK)                                                                     \
            return tried;                                                                          \
    } while (0)

void explain(const char *format, ...) __attribute__((format(printf, 1, 2)));

static inline const char *plural(size_t count)
{
    return count == 1 ? "" : "s";
}

/* Macros, so that static analysis sees that they are failures. */
#define BAD_INPUT(...) (explain(__VA_ARGS__), VRAMP_ERROR_ARGUMENT) /* exit status 2 */
#define FAILED(...) (explain(__VA_ARGS__), VRAMP_ERROR_CALLBACK)    /* exit status 1 */
#define NO_MEMORY(what) (explain("no host memory for %s", what), VRAMP_ERROR_HOST_MEMORY)

#endif
