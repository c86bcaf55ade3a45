#include "files/grid_match.h"

#include "output.h"

#include <math.h>
#include <string.h>

#define MOST_SHIFT 0.01 /* of a voxel */
#define MOST_STRETCH 1e-4
#define MOST_TURN 1e-4 /* radians */
/* A qform leaves out one term of its quaternion. Near a half turn, which is where most scans are,
 * that term comes back with the square root of a float's rounding error. */
#define MOST_QFORM_TURN 2e-3

typedef struct frame {
    double size[3], direction[3][3], origin[3];
} frame;

static double distance(const double *a, const double *b)
{
    return hypot(hypot(a[0] - b[0], a[1] - b[1]), a[2] - b[2]);
}

static frame frame_of(const geometry *grid)
{
    double affine[3][4];
    geometry_affine(grid, affine);
    frame f;
    for (int axis = 0; axis < 3; axis++) {
        f.size[axis] = hypot(hypot(affine[0][axis], affine[1][axis]), affine[2][axis]);
        f.origin[axis] = affine[axis][3];
        for (int row = 0; row < 3; row++)
            f.direction[axis][row] = f.size[axis] > 0 ? affine[row][axis] / f.size[axis] : 0;
    }
    return f;
}

/* The failure's message is only the difference. */
static vramp_status compare(const geometry *first, const geometry *other)
{
    const size_t *m = first->shape, *n = other->shape;
    if (memcmp(m, n, sizeof first->shape) != 0)
        return BAD_INPUT("its shape is %zux%zux%zu, not %zux%zux%zu", n[0], n[1], n[2], m[0], m[1],
                         m[2]);
    frame a = frame_of(first), b = frame_of(other);
    for (int axis = 0; axis < 3; axis++)
        if (m[axis] > 1 && fabs(a.size[axis] - b.size[axis]) > MOST_STRETCH * a.size[axis])
            return BAD_INPUT("its voxels are %gx%gx%g mm, not %gx%gx%g mm", b.size[0], b.size[1],
                             b.size[2], a.size[0], a.size[1], a.size[2]);
    if (!geometry_is_oriented(first) || !geometry_is_oriented(other))
        return VRAMP_OK;
    double most_turn = first->sform_code > 0 && other->sform_code > 0 ? MOST_TURN : MOST_QFORM_TURN;
    for (int axis = 0; axis < 3; axis++) {
        double turn = 2 * asin(fmin(1, distance(a.direction[axis], b.direction[axis]) / 2));
        if (m[axis] == 1 || turn <= most_turn)
            continue;
        if (turn > M_PI - MOST_QFORM_TURN)
            return BAD_INPUT("its %c axis is flipped", "xyz"[axis]);
        return BAD_INPUT("its %c axis is turned by %.3g degrees", "xyz"[axis], turn * 180 / M_PI);
    }
    double shift = distance(a.origin, b.origin);
    if (shift > MOST_SHIFT * fmin(a.size[0], a.size[1]))
        return BAD_INPUT("it is shifted by %.3g mm", shift);
    return VRAMP_OK;
}

vramp_status grid_match(const image *first, const image *other)
{
    geometry a = first->grid, b = other->grid;
    /* Many tools drop the unit, or one of the two forms, and copy the rest. */
    if (!a.space_unit || !b.space_unit)
        a.space_unit = b.space_unit = a.space_unit | b.space_unit;
    vramp_status status = compare(&a, &b);
    if (status != VRAMP_OK && a.qform_code > 0 && b.qform_code > 0 &&
        (a.sform_code > 0) != (b.sform_code > 0)) {
        a.sform_code = b.sform_code = 0;
        status = compare(&a, &b);
    }
    if (status != VRAMP_OK)
        return BAD_INPUT("%s is not on the grid of %s: %s; resample it to that grid", other->path,
                         first->path, vramp_error_message());
    if (geometry_is_oriented(&a) != geometry_is_oriented(&b))
        cli_note("%s states no orientation; taking it to be that of %s",
                 geometry_is_oriented(&a) ? other->path : first->path,
                 geometry_is_oriented(&a) ? first->path : other->path);
    return VRAMP_OK;
}
