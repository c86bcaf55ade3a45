/* Each takes its own name in argv[0], and returns the exit status. */
#ifndef VOXFIT_COMMAND_COMMANDS_H
#define VOXFIT_COMMAND_COMMANDS_H

#include <voxfit/solve/work.h>

int command_fit(const voxfit_model *model, int argc, char **argv);
int command_plan(int argc, char **argv);
int command_phantom(int argc, char **argv);

#endif
