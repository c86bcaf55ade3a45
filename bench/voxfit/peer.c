/* The data go both ways in temporary files with no name, which nothing can leave behind. */
#include "peer.h"

#include <errno.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* As in torch_peer.py. */
enum {
    RESULTS_DESCRIPTOR = 3,
    EXIT_NO_TORCH = 77,
    EXIT_NO_CUDA = 78
};

/* torch_peer.py, which the build embeds so that the program can be moved. */
extern char torch_peer_text[];

static bool write_problem(const scan *input, FILE *file)
{
    for (size_t i = 0; i < input->count; i++)
        fwrite(&input->points[i].te, sizeof(float), 1, file);
    fwrite(input->mask, 1, geometry_positions(&input->grid), file);
    fwrite(input->signal, sizeof(float), input->count * input->voxels, file);
    return fseek(file, 0, SEEK_SET) == 0 && !ferror(file);
}

/* Returns 0 or an errno value. */
static int run_python(const trial *self, const fit_settings *settings, FILE *problem, FILE *results,
                      int *wait_status)
{
    const bench *run = self->on.run;
    const size_t *shape = self->input.grid.shape;
    const double numbers[] = {
        (double)shape[0],     (double)shape[1], (double)shape[2], (double)self->input.count,
        settings->iterations, settings->rate,   settings->tv,     REPEATS};
    char texts[COUNT_OF(numbers)][32];
    char *device = run->info.backend == VRAMP_BACKEND_HOST ? "cpu" : (char *)run->info.name;
    char *argv[4 + COUNT_OF(numbers) + 1] = {(char *)run->input, "-c", torch_peer_text, device};
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        snprintf(texts[i], sizeof texts[i], "%.17g", numbers[i]);
        argv[4 + i] = texts[i];
    }

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, fileno(problem), STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, fileno(results), RESULTS_DESCRIPTOR);
    /* Whatever it prints must stay out of the report. */
    posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
    pid_t child;
    const int error = posix_spawnp(&child, argv[0], &actions, NULL, argv, environ);
    posix_spawn_file_actions_destroy(&actions);
    if (error)
        return error;
    return waitpid(child, wait_status, 0) == child ? 0 : errno;
}

static bool run_peer(trial *self, const fit_settings *settings, FILE *problem, FILE *results)
{
    const char *python = self->on.run->input;
    int wait_status = 0;
    const int error = run_python(self, settings, problem, results, &wait_status);
    const int exit_status = WIFEXITED(wait_status) ? WEXITSTATUS(wait_status) : -1;
    const char *lack = error == ENOENT                ? "was not found"
                       : exit_status == EXIT_NO_TORCH ? "cannot import torch and numpy"
                       : exit_status == EXIT_NO_CUDA  ? "has a torch that cannot use CUDA"
                                                      : NULL;
    if (lack) {
        char reason[512];
        snprintf(reason, sizeof reason, "%s %s; see --python", python, lack);
        report_skip(self->on.run->report, self->on.case_name, REPORT_PEER, reason);
    } else if (error || exit_status != 0) {
        rig_fail(&self->on, python, error ? strerror(error) : "the peer failed");
    }
    return !lack && !self->on.failed;
}

bool peer_fit(trial *self, const fit_settings *settings, peer_figures *figures, float *r2star)
{
    const size_t voxels = self->input.voxels;
    FILE *problem = tmpfile();
    FILE *results = problem ? tmpfile() : NULL;
    bool ran = false;
    if (results && write_problem(&self->input, problem))
        ran = run_peer(self, settings, problem, results);
    else
        rig_fail(&self->on, "a temporary file", strerror(errno));

    if (ran &&
        (fseek(results, 0, SEEK_SET) != 0 || fread(figures, sizeof *figures, 1, results) != 1 ||
         fread(r2star, sizeof *r2star, voxels, results) != voxels))
        rig_fail(&self->on, REPORT_PEER, "its results are cut short");
    if (problem)
        fclose(problem);
    if (results)
        fclose(results);
    return ran && !self->on.failed;
}
