/* The built-in models, and those that users have compiled. */
#ifndef VOXFIT_FIT_MODELS_H
#define VOXFIT_FIT_MODELS_H

#include "base/status.h"

#include <voxfit/solve/work.h>

/* The one map that is no parameter's. */
#define ACCEPTANCE_NAME "acceptance"

/* Ends with NULL. */
extern const voxfit_model *const built_in_models[];

/* By a built-in name, or the path of a shared library, which stays loaded. */
vramp_status model_find(const char *name, const voxfit_model **out);

#endif
