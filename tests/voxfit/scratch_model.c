/* r2star the long way round: through scratch memory, with no derivatives and no starting values. */
#include <voxfit/model.h>

#define VOXFIT_NAME roundabout
#define VOXFIT_ABOUT "R2* and M0"
#define VOXFIT_SCRATCH(count) (count)

#ifndef SECOND_NAME
#define SECOND_NAME "M0map"
#endif

static const voxfit_parameter parameters[] = {
    {"R2starmap", "1/s", 0, 500, 10, 40, VOXFIT_SMOOTH},
    {SECOND_NAME, "a.u.", 1e-3F, 1e4F, 1, 1.5F, VOXFIT_AMPLITUDE},
};

VOXFIT_FUNCTION float forward(const float *p, const voxfit_point *at, voxfit_voxel *voxel)
{
    for (int i = 0; at->index == 0 && i < voxel->count; i++)
        *voxfit_scratch(voxel, i) = voxfit_exp(-voxel->points[i].te * p[0]);
#ifdef NARROW
    /* In floats, dividing these by the usual range and multiplying again oversteps them. */
    if (p[0] < 31.5F || p[0] > 61.25F)
        return NAN;
#endif
    return p[1] * *voxfit_scratch(voxel, at->index);
}

#include <voxfit/define.h>
