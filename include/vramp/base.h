/* Statuses, error messages, sizes and the version.
 *
 * Rules for the whole API:
 * - A call that can fail returns a status and gives results through pointers. A failed call
 *   leaves no half-made change. The library never prints or exits.
 * - A public struct starts with its size, which the caller sets, and grows only at the end.
 *   In options, zero means the default, and a NULL pointer means all defaults.
 * - Every call is thread-safe, but a handle may not be destroyed while another thread uses it.
 */
#ifndef VRAMP_BASE_H
#define VRAMP_BASE_H

#include <stddef.h>
#include <stdint.h>

#define VRAMP_VERSION_MAJOR 0
#define VRAMP_VERSION_MINOR 1
#define VRAMP_VERSION_PATCH 0

#ifdef __cplusplus
extern "C" {
#endif

/* Later releases may add statuses. */
typedef enum vramp_status {
    VRAMP_OK = 0,
    VRAMP_ERROR_ARGUMENT = 1,      /* a bad argument, option or environment variable */
    VRAMP_ERROR_OVER_LIMIT = 2,    /* the request does not fit in the limit */
    VRAMP_ERROR_DEVICE_MEMORY = 3, /* the device has no more memory, or addresses, to give */
    VRAMP_ERROR_HOST_MEMORY = 4,   /* the host has no more memory to give, pinned or ordinary */
    VRAMP_ERROR_NO_DRIVER = 5,     /* the CUDA driver is missing, a stub, or too old */
    VRAMP_ERROR_NO_DEVICE = 6,     /* the driver has no such device */
    VRAMP_ERROR_DRIVER = 7,        /* the driver refused: see vramp_error_driver_code */
    VRAMP_ERROR_NOT_A_BLOCK = 8,   /* a foreign or interior pointer, or a block freed already */
    VRAMP_ERROR_CAPTURE = 9,       /* not possible during this graph capture */
    VRAMP_ERROR_FORKED = 10,       /* the handle belongs to the parent of this process */
    VRAMP_ERROR_FILE = 11,         /* a file could not be opened or written */
    VRAMP_ERROR_CALLBACK = 12,     /* for a callback of yours to return, when its own work fails */
    VRAMP_ERROR_CANCELLED = 13,    /* a job was cancelled */
    VRAMP_ERROR_TIMEOUT = 14       /* managed memory stayed acquired, or busy, for too long */
} vramp_status;

/* The library's version, such as "0.1.0". The text is static. */
const char *vramp_version(void);

/* A few static words for a status. */
const char *vramp_status_text(vramp_status status);

/* Nonzero for the three statuses that mean "out of memory". */
int vramp_status_is_out_of_memory(vramp_status status);

/* Why the calling thread's last failed call failed. Read it right after the failure: the text
 * belongs to the library, and the thread's next vramp call may change it. Never NULL. */
const char *vramp_error_message(void);

/* The driver's own code behind that failure (a CUresult; on `host`, an errno), or 0. */
int vramp_error_driver_code(void);

/* For a callback: sets the calling thread's message, which is copied, and returns `status`. */
vramp_status vramp_error_set(vramp_status status, const char *message);

/* Reads a size as people type it: "512MiB", "1.5G", "2 gb", "80%", "1048576". Every unit is a
 * power of 1024. A percentage is of `whole`, and is refused if `whole` is 0. */
vramp_status vramp_size_parse(const char *text, size_t whole, size_t *out);

/* A size as text, such as "1.50 GiB" or "300 B". */
typedef struct vramp_size_text {
    char text[24];
} vramp_size_text;

vramp_size_text vramp_size_format(size_t bytes);

#ifdef __cplusplus
}
#endif
#endif
