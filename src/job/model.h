/* Models of what a callback allocates, and estimates: models that go on learning. */
#ifndef VR_MODEL_H
#define VR_MODEL_H

#include <vramp/job.h>

typedef struct vr_sample {
    size_t items, bytes;
} vr_sample;

/* Zeroed predicts nothing. */
typedef struct vr_estimate {
    vramp_model model;
    vramp_model given;     /* a floor, since the user may know of heavier segments than have come */
    vr_sample samples[64]; /* what was taken above that; one for each doubling of size */
} vr_estimate;

/* Copies and checks the caller's model. `name` is for the message. */
vramp_status vr_model_read(vramp_model *ours, const vramp_model *theirs, const char *name);

size_t vr_model_predict(const vramp_model *model, size_t items);

/* `items` is not 0. */
void vr_estimate_add(vr_estimate *estimate, size_t items, size_t bytes);

#endif
