/* The voxfit command: picks a model or a subcommand. */
#include "base/interrupt.h"
#include "command/commands.h"
#include "fit/models.h"
#include "options.h"
#include "output.h"

#include <string.h>

static int print_help(void)
{
    puts("Usage: voxfit MODEL FILE... --out DIR [OPTIONS]\n"
         "       voxfit plan|phantom [OPTIONS]\n\n"
         "voxfit fits a signal model in every voxel of an MRI scan, on a GPU or the CPU. A fit "
         "that\n"
         "is too large for the device is split, and gives the same answer.\n\nModels:");
    for (const voxfit_model *const *model = built_in_models; *model; model++)
        printf("  %-9s %s\n", (*model)->name, (*model)->about);
    puts("  PATH.so   a model of your own\n\nOther commands:\n"
         "  plan      show how a mask would be split\n"
         "  phantom   write a noisy scan of any size, with its true maps\n\n"
         "'voxfit MODEL --help' lists the options; 'voxfit --version' gives the version.\n\n"
         "Example:\n  voxfit r2star echoes.nii.gz --te 4,8,12ms --mask brain.nii.gz --out maps");
    return CLI_EXIT_DONE;
}

static int dispatch(int argc, char **argv)
{
    cli_output_begin("voxfit", cli_mentions_json(argc, argv));
    if (argc < 2)
        return cli_fail(CLI_EXIT_USAGE, "a model is missing; see 'voxfit --help'");
    const char *word = argv[1];
    char *help[] = {argv[0], argv[2], "--help", NULL};
    if (argc == 3 && strcmp(word, "help") == 0) {
        argv = help;
        word = argv[1];
    }
    if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "help") == 0)
        return print_help();
    if (strcmp(word, "--version") == 0)
        return cli_print_version("voxfit");
    if (word[0] == '-')
        return cli_fail(CLI_EXIT_USAGE, "options go after the model; see 'voxfit --help'");
    if (strcmp(word, "plan") == 0)
        return command_plan(argc - 1, argv + 1);
    if (strcmp(word, "phantom") == 0)
        return command_phantom(argc - 1, argv + 1);
    const voxfit_model *model;
    vramp_status status = model_find(word, &model);
    return status == VRAMP_OK ? command_fit(model, argc - 1, argv + 1) : cli_fail_status(status);
}

int main(int argc, char **argv)
{
    interrupt_catch();
    int exit_status = cli_finish(dispatch(argc, argv));
    if (exit_status != CLI_EXIT_DONE)
        interrupt_pass_on();
    return exit_status;
}
