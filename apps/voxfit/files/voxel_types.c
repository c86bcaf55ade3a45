#include "files/voxel_types.h"

#include <nifti2_io.h>

#define EACH_TYPE(X)                                                                               \
    X(DT_UINT8, uint8_t)                                                                           \
    X(DT_INT8, int8_t)                                                                             \
    X(DT_UINT16, uint16_t)                                                                         \
    X(DT_INT16, int16_t)                                                                           \
    X(DT_UINT32, uint32_t)                                                                         \
    X(DT_INT32, int32_t)                                                                           \
    X(DT_UINT64, uint64_t)                                                                         \
    X(DT_INT64, int64_t)                                                                           \
    X(DT_FLOAT32, float)                                                                           \
    X(DT_FLOAT64, double)

#define CONVERTER(code, type)                                                                      \
    static void from_##type(const void *raw, size_t count, double slope, double intercept,         \
                            float *to)                                                             \
    {                                                                                              \
        for (size_t i = 0; i < count; i++)                                                         \
            to[i] = (float)((double)((const type *)raw)[i] * slope + intercept);                   \
    }
EACH_TYPE(CONVERTER)

#define ROW(code, type) {code, sizeof(type), from_##type},
static const voxel_type types[] = {EACH_TYPE(ROW)};

vramp_status voxel_type_find(const char *path, int code, const voxel_type **out)
{
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (types[i].code == code) {
            *out = &types[i];
            return VRAMP_OK;
        }
    switch (code) {
    case DT_COMPLEX64:
    case DT_COMPLEX128:
    case DT_COMPLEX256:
        return BAD_INPUT("%s holds complex numbers; give their magnitude", path);
    case DT_RGB24:
    case DT_RGBA32:
        return BAD_INPUT("%s holds RGB colours, not a signal", path);
    case DT_FLOAT128:
        return BAD_INPUT("%s holds float128, whose layout depends on the machine that wrote it; "
                         "save it as float64",
                         path);
    default:
        return BAD_INPUT("%s has the unknown data type %d", path, code);
    }
}
