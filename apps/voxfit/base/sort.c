#include "base/sort.h"

#include <stdlib.h>

static int by_value(const void *a, const void *b)
{
    float x = *(const float *)a, y = *(const float *)b;
    return (x > y) - (x < y);
}

void sort_floats(float *values, size_t count)
{
    qsort(values, count, sizeof *values, by_value);
}
