/* Each file grows under a hidden name beside its final one. It is open only while it is written to,
 * so there can be more files than a process may have descriptors. */
#include "files/folder.h"

#include "base/interrupt.h"
#include "mix.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

struct folder_file {
    folder_file *next;
    bool replaces; /* something had its name before the commit */
    char *hidden;  /* points past `path` */
    char path[];
};

typedef struct made_folder {
    struct made_folder *earlier;
    char path[];
} made_folder;

struct folder {
    folder_file *first, **end;
    made_folder *made;
    uint64_t tag; /* in hidden names, to keep them from those of other processes */
    char path[];
};

static vramp_status cannot_write(const char *path)
{
    return FAILED("cannot write '%s': %s", path, strerror(errno));
}

/* The user chose the place, but is not to blame for a full disk. */
static vramp_status cannot(const char *action, const char *path)
{
    bool full = errno == ENOSPC || errno == EDQUOT || errno == EIO;
    explain("cannot %s '%s': %s", action, path, strerror(errno));
    return full ? VRAMP_ERROR_CALLBACK : VRAMP_ERROR_ARGUMENT;
}

static vramp_status join(const folder *self, const char *name, char path[PATH_MAX])
{
    const char *slash = self->path[strlen(self->path) - 1] == '/' ? "" : "/";
    if (snprintf(path, PATH_MAX, "%s%s%s", self->path, slash, name) >= PATH_MAX)
        return BAD_INPUT("the path of the folder '%.200s...' is too long", self->path);
    return VRAMP_OK;
}

static vramp_status make_folder(folder *self, const char *path)
{
    struct stat found;
    if (mkdir(path, 0777) != 0) {
        int cause = errno;
        if (stat(path, &found) == 0)
            return S_ISDIR(found.st_mode) ? VRAMP_OK
                                          : BAD_INPUT("'%s' is a file, and not a folder", path);
        errno = cause;
        return cannot("create the folder", path);
    }
    size_t bytes = strlen(path) + 1;
    made_folder *made = malloc(sizeof *made + bytes);
    if (!made)
        return NO_MEMORY("a folder's name");
    memcpy(made->path, path, bytes);
    made->earlier = self->made;
    self->made = made;
    return VRAMP_OK;
}

static vramp_status make_parents(folder *self, char *path)
{
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        vramp_status status = make_folder(self, path);
        *slash = '/';
        TRY(status);
    }
    return VRAMP_OK;
}

static void forget_made(folder *self, bool remove_empty)
{
    for (made_folder *made; (made = self->made) != NULL; free(made)) {
        self->made = made->earlier;
        if (remove_empty)
            rmdir(made->path);
    }
}

static void drop_hidden(folder *self)
{
    for (folder_file *file; (file = self->first) != NULL; free(file)) {
        self->first = file->next;
        unlink(file->hidden);
    }
    self->end = &self->first;
}

vramp_status folder_add(folder *self, const char *name, folder_file **out)
{
    char path[PATH_MAX];
    TRY(join(self, name, path));
    /* Every time: another process may have removed a folder that was still empty. */
    TRY(make_parents(self, path));
    size_t bytes = strlen(path) + 1, hidden_bytes = bytes + sizeof "..0123456789abcdef.part";
    folder_file *file = calloc(1, sizeof *file + bytes + hidden_bytes);
    if (!file)
        return NO_MEMORY("a file's name");
    memcpy(file->path, path, bytes);
    file->hidden = file->path + bytes;
    const char *base = strrchr(path, '/') + 1;
    snprintf(file->hidden, hidden_bytes, "%.*s.%s.%016" PRIx64 ".part", (int)(base - path), path,
             base, self->tag);
    int fd = open(file->hidden, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (fd < 0) {
        vramp_status status = cannot(*base ? "write" : "write in the folder", path);
        free(file);
        return status;
    }
    *out = *self->end = file;
    self->end = &file->next;
    return close(fd) == 0 ? VRAMP_OK : cannot_write(path);
}

vramp_status folder_open(const char *path, folder **out)
{
    *out = NULL;
    if (!*path)
        return BAD_INPUT("the name of the output folder is empty");
    size_t bytes = strlen(path) + 1;
    folder *self = calloc(1, sizeof *self + bytes);
    if (!self)
        return NO_MEMORY("a folder's name");
    memcpy(self->path, path, bytes);
    self->end = &self->first;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    self->tag = mix_bits(mix_bits((uint64_t)getpid()) + (uint64_t)now.tv_sec * 1000000000 +
                         (uint64_t)now.tv_nsec);

    /* Only making a file shows that one can be made. */
    folder_file *trial = NULL;
    vramp_status status = folder_add(self, "", &trial);
    drop_hidden(self);
    if (status == VRAMP_OK)
        *out = self;
    else
        folder_close(self);
    return status;
}

void folder_close(folder *self)
{
    if (!self)
        return;
    drop_hidden(self);
    forget_made(self, true);
    free(self);
}

const char *folder_path(const folder *self)
{
    return self->path;
}

static vramp_status check_name(const char *path, bool *taken)
{
    struct stat found;
    *taken = lstat(path, &found) == 0;
    if (*taken && S_ISDIR(found.st_mode))
        return BAD_INPUT("cannot write '%s': a folder has that name", path);
    return VRAMP_OK;
}

vramp_status folder_spare(const folder *self, const char *name, const char *input)
{
    char path[PATH_MAX];
    bool taken = false;
    struct stat ours, theirs;
    TRY(join(self, name, path));
    TRY(check_name(path, &taken));
    if (input && stat(path, &ours) == 0 && stat(input, &theirs) == 0 &&
        ours.st_dev == theirs.st_dev && ours.st_ino == theirs.st_ino)
        return BAD_INPUT("writing '%s' would replace the input '%s'; choose another --out", path,
                         input);
    return VRAMP_OK;
}

/* A network file system may report a failed write as late as the close. */
static vramp_status close_checked(int fd, bool written, const char *path)
{
    vramp_status status = written ? VRAMP_OK : cannot_write(path);
    if (fd >= 0 && close(fd) != 0 && written)
        return cannot_write(path);
    return status;
}

static bool write_all(int fd, const char *data, size_t bytes)
{
    for (size_t done = 0; done < bytes;) {
        ssize_t written = write(fd, data + done, bytes - done);
        if (written >= 0)
            done += (size_t)written;
        else if (errno != EINTR)
            return false;
    }
    return true;
}

vramp_status folder_append(folder_file *file, const void *data, size_t bytes)
{
    int fd = open(file->hidden, O_WRONLY | O_APPEND | O_CLOEXEC);
    return close_checked(fd, fd >= 0 && write_all(fd, data, bytes), file->path);
}

vramp_status folder_add_json(folder *self, const char *name, const json_t *value, int digits)
{
    folder_file *file = NULL;
    TRY(folder_add(self, name, &file));
    char *text = json_dumps(value, JSON_INDENT(2) | JSON_REAL_PRECISION(digits));
    if (!text)
        return NO_MEMORY(name);
    vramp_status status = folder_append(file, text, strlen(text));
    free(text);
    return status == VRAMP_OK ? folder_append(file, "\n", 1) : status;
}

static vramp_status sync_file(const folder_file *file)
{
    int fd = open(file->hidden, O_WRONLY | O_CLOEXEC);
    /* EINVAL: the file system has no such thing. */
    return close_checked(fd, fd >= 0 && (fsync(fd) == 0 || errno == EINVAL), file->path);
}

/* Where the file system can exchange names, the old file waits under the hidden one. */
static bool publish(const folder_file *file)
{
    return (file->replaces &&
            renameat2(AT_FDCWD, file->hidden, AT_FDCWD, file->path, RENAME_EXCHANGE) == 0) ||
           rename(file->hidden, file->path) == 0;
}

static void withdraw(const folder_file *file, const folder_file *end)
{
    for (; file != end; file = file->next)
        if (file->replaces)
            rename(file->hidden, file->path);
        else
            unlink(file->path);
}

vramp_status folder_commit(folder *self)
{
    for (folder_file *file = self->first; file; file = file->next) {
        TRY(check_name(file->path, &file->replaces));
        TRY(sync_file(file));
        TRY(interrupt_check());
    }
    for (const folder_file *file = self->first; file; file = file->next)
        if (!publish(file)) {
            vramp_status status = cannot_write(file->path);
            withdraw(self->first, file);
            return status;
        }
    drop_hidden(self);
    forget_made(self, false);
    return VRAMP_OK;
}
