#include "mask_file.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "../measure.h"
#include "options.h"
#include "output.h"

/* Returns the volume, or 0 if the text is no shape. */
static size_t parse_shape(const char *text, size_t shape[3])
{
    size_t volume = 1;
    for (int axis = 0; axis < 3; axis++) {
        char *end;
        errno = 0;
        shape[axis] = strtoull(text, &end, 10);
        if (!isdigit((unsigned char)*text) || errno || *end != (axis < 2 ? ',' : '\0') ||
            __builtin_mul_overflow(volume, shape[axis], &volume))
            return 0;
        text = end + 1;
    }
    return volume;
}

static int read_volume(mask_file *self, FILE *file, const char *path, size_t volume)
{
    struct stat facts;
    if (fstat(fileno(file), &facts) != 0 || !S_ISREG(facts.st_mode))
        return cli_fail(CLI_EXIT_USAGE, "--mask: %s is not a regular file", path);
    if ((size_t)facts.st_size != volume)
        return cli_fail(CLI_EXIT_USAGE, "--mask: %s has %zu bytes, but --shape needs %zu", path,
                        (size_t)facts.st_size, volume);
    self->bytes = measure_calloc(volume, 1);
    if (fread(self->bytes, 1, volume, file) != volume)
        return cli_fail(CLI_EXIT_USAGE, "--mask: cannot read all of %s", path);

    for (size_t i = 0; i < volume; i++)
        self->items += self->bytes[i] != 0;
    return self->items ? CLI_PROCEED : cli_fail(CLI_EXIT_USAGE, "--mask: %s is all zeros", path);
}

int mask_file_read(mask_file *self, const char *path, const char *shape)
{
    *self = (mask_file){0};
    if (!path && !shape)
        return CLI_PROCEED;
    if (!path || !shape)
        return cli_fail(CLI_EXIT_USAGE, "--mask and --shape need each other");
    const size_t volume = parse_shape(shape, self->shape);
    if (!volume)
        return cli_fail(CLI_EXIT_USAGE, "--shape: '%s' is not three sizes, such as 189,233,197",
                        shape);

    FILE *file = fopen(path, "re");
    if (!file)
        return cli_fail(CLI_EXIT_USAGE, "--mask: cannot open %s: %s", path, strerror(errno));
    const int status = read_volume(self, file, path, volume);
    fclose(file);
    return status;
}
