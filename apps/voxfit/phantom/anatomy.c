/* Ellipsoids, mirrored left and right, with waves for the folds of the cortex. */
#include "phantom/anatomy.h"

#include "base/status.h"

#include <math.h>

typedef struct blob {
    float centre[3], radii[3];
} blob;

/* Sized so that the brain is 1.9 litres. */
static const blob hemisphere = {{12, 0, 18}, {59, 91, 56}};
static const blob temporal_lobe = {{38, 2, -18}, {27, 48, 27}};
static const blob cerebellum = {{20, -50, -40}, {35, 32, 25}};
static const blob stem = {{0, -14, -38}, {14, 15, 40}};

/* Where two overlap, the first counts. */
static const struct {
    blob shape;
    tissue kind;
} inner_parts[] = {
    {{{9, 6, 25}, {7, 36, 9}}, TISSUE_FLUID},        {{{19, -36, 16}, {7, 18, 11}}, TISSUE_FLUID},
    {{{0, -6, 8}, {2.5F, 15, 12}}, TISSUE_FLUID},    {{{18, 8, 6}, {5, 10, 9}}, TISSUE_PALLIDUM},
    {{{28, 10, 7}, {7, 20, 14}}, TISSUE_STRIATUM},   {{{13, 28, 12}, {7, 11, 11}}, TISSUE_STRIATUM},
    {{{11, -13, 6}, {11, 16, 11}}, TISSUE_THALAMUS}, {{{6, -14, -15}, {4, 5, 5}}, TISSUE_PALLIDUM},
};

/* The square of the distance from its centre, where its surface is at 1. */
static float reach(const blob *b, const float place[3])
{
    float x = (fabsf(place[0]) - b->centre[0]) / b->radii[0],
          y = (place[1] - b->centre[1]) / b->radii[1], z = (place[2] - b->centre[2]) / b->radii[2];
    return x * x + y * y + z * z;
}

static float least(float a, float b)
{
    return a < b ? a : b;
}

/* A gyroid, which is near 0 on winding sheets: the sulci. */
static float folds(const float place[3])
{
    float x = 0.15F * place[0] + 1, y = 0.13F * place[1] + 0.02F * place[0],
          z = 0.16F * place[2] + 0.03F * place[1];
    return fabsf(sinf(x) * cosf(y) + sinf(y) * cosf(z) + sinf(z) * cosf(x));
}

tissue anatomy_tissue(const float place[3])
{
    if (reach(&stem, place) < 1 && place[2] < -22)
        return TISSUE_WHITE;
    float outward = least(least(reach(&hemisphere, place), reach(&temporal_lobe, place)),
                          least(reach(&cerebellum, place), reach(&stem, place)));
    if (outward >= 1)
        return TISSUE_NONE;
    for (size_t i = 0; i < COUNT_OF(inner_parts); i++)
        if (reach(&inner_parts[i].shape, place) < 1)
            return inner_parts[i].kind;
    if (outward < 0.3F)
        return TISSUE_WHITE;
    float from_sulcus = folds(place);
    if (from_sulcus < 0.5F * (outward - 0.5F))
        return TISSUE_FLUID;
    return outward > 0.88F || from_sulcus < 1.6F * (outward - 0.3F) ? TISSUE_GREY : TISSUE_WHITE;
}

float anatomy_level(tissue kind, const float place[3], int parameter, bool amplitude)
{
    /* An amplitude is like the density of water. Other parameters take turns at the other columns,
     * which are like R2*, myelin, and nothing in particular. */
    static const float levels[TISSUE_COUNT][4] = {
        [TISSUE_FLUID] = {0.9F, 0.1F, 0.1F, 0.8F},
        [TISSUE_GREY] = {0.6F, 0.3F, 0.35F, 0.55F},
        [TISSUE_WHITE] = {0.2F, 0.5F, 0.85F, 0.3F},
        [TISSUE_THALAMUS] = {0.45F, 0.38F, 0.6F, 0.7F},
        [TISSUE_STRIATUM] = {0.55F, 0.7F, 0.45F, 0.15F},
        [TISSUE_PALLIDUM] = {0.35F, 0.9F, 0.7F, 0.45F},
    };
    float turn = (float)parameter;
    float wave = sinf((0.03F - 0.007F * turn) * place[0] + (0.012F + 0.004F * turn) * place[1] +
                      (parameter % 2 ? -0.025F : 0.02F) * place[2] + 2.4F * turn);
    return levels[kind][amplitude ? 0 : 1 + parameter % 3] + 0.07F * wave;
}
