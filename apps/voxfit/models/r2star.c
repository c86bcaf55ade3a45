/* One pool of water: M0 exp(-TE R2*). */
#include <voxfit/model.h>

#define VOXFIT_NAME r2star
#define VOXFIT_ABOUT "R2* and M0 from two or more gradient echoes"
#define VOXFIT_PROTOCOL "4:4:32ms", NULL, NULL, NULL
#define VOXFIT_DERIVATIVES
#define VOXFIT_START

enum {
    R2STAR,
    M0
};

static const voxfit_parameter parameters[] = {
    {"R2starmap", "1/s", 0, 500, 10, 40, VOXFIT_SMOOTH},
    {"M0map", "a.u.", 1e-3F, 1e4F, 1, 1.5F, VOXFIT_AMPLITUDE},
};

VOXFIT_FUNCTION float forward(const float *p, const voxfit_point *at, voxfit_voxel *voxel,
                              float *slope)
{
    (void)voxel;
    float decay = voxfit_exp(-at->te * p[R2STAR]), signal = p[M0] * decay;
    slope[R2STAR] = -at->te * signal;
    slope[M0] = decay;
    return signal;
}

/* The logarithm of the signal is a straight line. */
VOXFIT_FUNCTION void start(const voxfit_data *data, float *p)
{
    voxfit_line line = {0, 0, 0, 0, 0};
    for (int i = 0; i < data->count; i++)
        voxfit_line_add_log(&line, data->points[i].te, voxfit_signal(data, i));
    p[R2STAR] = fmaxf(-voxfit_line_slope(&line, -p[R2STAR]), 0);
    p[M0] = expf(line.y + p[R2STAR] * line.x);
}

#include <voxfit/define.h>
