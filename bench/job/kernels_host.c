/* The kernels on `host`: plain loops on the calling thread. */
#include <string.h>

#include "items.h"

static vramp_status select_device(int ordinal)
{
    (void)ordinal;
    return VRAMP_OK;
}

static vramp_status copy(void *to, const void *from, size_t bytes)
{
    memcpy(to, from, bytes);
    return VRAMP_OK;
}

static vramp_status churn(const churn_task *task, void *stream)
{
    (void)stream;
    for (size_t item = 0; item < task->items; item++)
        churn_item(task, item);
    return VRAMP_OK;
}

static vramp_status stencil(const stencil_task *task, void *stream)
{
    (void)stream;
    if (task->neighbours) {
        for (size_t item = 0; item < task->core_items; item++)
            stencil_packed_item(task, item);
        return VRAMP_OK;
    }
    for (size_t z = 0; z < task->extent[0]; z++)
        for (size_t y = 0; y < task->extent[1]; y++)
            for (size_t x = 0; x < task->extent[2]; x++)
                stencil_dense_item(task, z, y, x);
    return VRAMP_OK;
}

const kernel_set kernels_host = {select_device, copy, churn, stencil};
