/* The steady state of a spoiled gradient echo, with E = exp(-TR R1) and the true flip angle a:
 * M0 sin a (1 - E) / (1 - E cos a) exp(-TE R2*). */
#include <voxfit/model.h>

#define VOXFIT_NAME r1r2star
#define VOXFIT_ABOUT "R1, R2* and M0 from spoiled gradient echoes at several flip angles"
#define VOXFIT_NEEDS (VOXFIT_TE | VOXFIT_TR | VOXFIT_FLIP)
#define VOXFIT_PROTOCOL "2.5:2.5:20ms", "25ms", "6,21", NULL
#define VOXFIT_DERIVATIVES
#define VOXFIT_START

enum {
    R1,
    R2STAR,
    M0
};

static const voxfit_parameter parameters[] = {
    {"R1map", "1/s", 0.01F, 20, 0.4F, 1.4F, VOXFIT_SMOOTH},
    {"R2starmap", "1/s", 0, 500, 10, 40, VOXFIT_SMOOTH},
    {"M0map", "a.u.", 1e-2F, 1e5F, 10, 15, VOXFIT_AMPLITUDE},
};

/* The part that all echoes of a series share, and its derivative by R1. */
enum {
    STEADY,
    STEADY_SLOPE
};

VOXFIT_FUNCTION float forward(const float *p, const voxfit_point *at, voxfit_voxel *voxel,
                              float *slope)
{
    if (at->new_series) {
        /* 1 - E and 1 - cos a are both small, and would lose their digits in a subtraction. */
        float half = 0.5F * at->flip * voxel->b1, sine = sinf(half), cosine = cosf(half);
        float lost = 2 * sine * sine, tipped = 2 * sine * cosine;
        float regained = -expm1f(-at->tr * p[R1]), e = 1 - regained;
        float over = 1 / (regained + e * lost);
        voxel->kept[STEADY] = tipped * regained * over;
        voxel->kept[STEADY_SLOPE] = tipped * lost * at->tr * e * over * over;
    }
    float decay = voxfit_exp(-at->te * p[R2STAR]);
    slope[M0] = voxel->kept[STEADY] * decay;
    slope[R1] = p[M0] * voxel->kept[STEADY_SLOPE] * decay;
    slope[R2STAR] = -at->te * p[M0] * slope[M0];
    return p[M0] * slope[M0];
}

/* R2* is the slope that the series' logarithms share. With the decay taken out, and for a short TR,
 * t / S = (1 + t t / (2 TR R1)) / M0, where t = 2 tan(a / 2): a straight line again. */
VOXFIT_FUNCTION void start(const voxfit_data *data, float *p)
{
    const voxfit_line empty = {0, 0, 0, 0, 0};
    voxfit_line series = empty, shared = empty, angles = empty;
    for (int i = 0; i < data->count; i++) {
        voxfit_line_add_log(&series, data->points[i].te, voxfit_signal(data, i));
        if (i + 1 == data->count || data->points[i + 1].new_series) {
            shared.xx += series.xx;
            shared.xy += series.xy;
            series = empty;
        }
    }
    p[R2STAR] = fmaxf(-voxfit_line_slope(&shared, -p[R2STAR]), 0);
    float product = 0, square = 0;
    for (int i = 0; i < data->count; i++) {
        const voxfit_point *at = &data->points[i];
        float decay = expf(-at->te * p[R2STAR]);
        product += decay * voxfit_signal(data, i);
        square += decay * decay;
        if (i + 1 < data->count && !at[1].new_series)
            continue;
        float t = 2 * tanf(0.5F * at->flip * data->b1), signal = product / square;
        if (signal > 0)
            voxfit_line_add(&angles, t * t / (2 * at->tr), t / signal,
                            powf(signal * signal / t, 2) * square);
        product = square = 0;
    }
    float rise = voxfit_line_slope(&angles, 0), intercept = angles.y - rise * angles.x;
    if (angles.xx > 0)
        p[R1] = rise > 0 ? voxfit_clamp(intercept / rise, 0.05F, 10) : 10;
    p[M0] = (1 + angles.x / p[R1]) / angles.y;
}

#include <voxfit/define.h>
