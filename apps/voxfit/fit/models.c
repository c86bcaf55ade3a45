#include "fit/models.h"

#include <ctype.h>
#include <dlfcn.h>
#include <limits.h>
#include <string.h>

extern const voxfit_model voxfit_model_r2star, voxfit_model_r1r2star, voxfit_model_mwi;

const voxfit_model *const built_in_models[] = {&voxfit_model_r2star, &voxfit_model_r1r2star,
                                               &voxfit_model_mwi, NULL};

enum {
    LONGEST_NAME = 32
};

/* It becomes a file's name. */
static bool is_name(const char *text)
{
    size_t length = 0;
    while (text && isalnum((unsigned char)text[length]))
        length++;
    return length && !text[length] && length <= LONGEST_NAME;
}

static const char *fault_of(const voxfit_model *model, int index)
{
    const voxfit_parameter *p = &model->parameters[index];
    if (!is_name(p->name) || strcmp(p->name, ACCEPTANCE_NAME) == 0)
        return "its name must be up to 32 letters and digits, and not '" ACCEPTANCE_NAME "'";
    for (int other = 0; other < index; other++)
        if (strcasecmp(p->name, model->parameters[other].name) == 0)
            return "an earlier one has the same name";
    if (!p->unit)
        return "it has no unit; \"\" will do";
    if (!isfinite(p->upper - p->lower) || p->lower > p->upper)
        return "its bounds must be finite, and the lower first";
    if (!isnormal(p->usual_high - p->usual_low) || p->usual_low > p->usual_high)
        return "its usual range must be finite, with the low end below the high one";
    if (p->flags & ~(VOXFIT_AMPLITUDE | VOXFIT_SMOOTH))
        return "it has an unknown flag";
    if (p->flags & VOXFIT_AMPLITUDE && (p->flags & VOXFIT_SMOOTH || !(p->lower > 0)))
        return "an amplitude has a lower bound above 0, and cannot be VOXFIT_SMOOTH";
    return NULL;
}

static vramp_status load(const char *name, const voxfit_model **out)
{
    /* With no slash, the loader would search its own folders. */
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s%s", strchr(name, '/') ? "" : "./", name);
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return BAD_INPUT("cannot load the model: %s", dlerror());
    const voxfit_model *model = dlsym(library, "voxfit_own_model");
    if (!model)
        return BAD_INPUT("%s is no voxfit model, whose last line includes <voxfit/define.h>", name);
    if (model->abi != VOXFIT_ABI)
        return BAD_INPUT("%s was compiled for another version of voxfit: compile it again", name);
    for (int i = 0; i < model->parameter_count; i++) {
        const char *fault = fault_of(model, i);
        if (fault)
            return BAD_INPUT("%s: parameter %d: %s", name, i + 1, fault);
    }
    *out = model;
    return VRAMP_OK;
}

vramp_status model_find(const char *name, const voxfit_model **out)
{
    for (const voxfit_model *const *model = built_in_models; *model; model++)
        if (strcmp(name, (*model)->name) == 0) {
            *out = *model;
            return VRAMP_OK;
        }
    const char *extension = strrchr(name, '.');
    if (extension && strcmp(extension, ".so") == 0)
        return load(name, out);
    return BAD_INPUT("'%s' is not a built-in model, nor a compiled one, whose name ends in .so; "
                     "see 'voxfit --help'",
                     name);
}
