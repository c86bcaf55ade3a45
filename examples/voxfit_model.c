/* A model of your own for voxfit: T1 from saturation recovery. docs/voxfit-models.md builds it. */
#include <voxfit/model.h>

#define VOXFIT_NAME recovery
#define VOXFIT_ABOUT "T1 from saturation recovery; --values gives the delays in seconds"
#define VOXFIT_NEEDS VOXFIT_VALUES

/* Name, unit, bounds, usual range, flags. */
static const voxfit_parameter parameters[] = {
    {"T1map", "s", 0.05F, 6, 0.7F, 1.7F, VOXFIT_SMOOTH},
    {"M0map", "a.u.", 0.1F, 10, 1, 1.5F, VOXFIT_AMPLITUDE},
};

VOXFIT_FUNCTION float forward(const float *p, const voxfit_point *at, voxfit_voxel *voxel)
{
    (void)voxel;
    return p[1] * (1 - voxfit_exp(-at->value / p[0]));
}

#include <voxfit/define.h>
