#include "files/geometry.h"

#include <nifti2_io.h>

void geometry_affine(const geometry *grid, double affine[3][4])
{
    const double *q = grid->quaternion, *at = grid->offset, *size = grid->spacing;
    nifti_dmat44 qform = nifti_quatern_to_dmat44(q[0], q[1], q[2], at[0], at[1], at[2], size[0],
                                                 size[1], size[2], grid->qfac);
    double scale = 1;
    if (grid->space_unit == NIFTI_UNITS_METER)
        scale = 1e3;
    else if (grid->space_unit == NIFTI_UNITS_MICRON)
        scale = 1e-3;
    for (int row = 0; row < 3; row++)
        for (int column = 0; column < 4; column++) {
            double value = row == column ? size[row] : 0;
            if (grid->sform_code > 0)
                value = grid->sform[row][column];
            else if (grid->qform_code > 0)
                value = qform.m[row][column];
            affine[row][column] = scale * value;
        }
}
