/* Two passes over blocks of positions: the first finds the tissues, and so where each block's
 * voxels go, and the second simulates them. */
#include "phantom/phantom.h"

#include "base/team.h"
#include "mix.h"
#include "phantom/anatomy.h"

#include <nifti1.h>
#include <stdlib.h>
#include <string.h>

#define BLOCK ((size_t)4096)

static const double field[] = PHANTOM_FIELD;

typedef struct making {
    const phantom *subject;
    double sigma;
    size_t first, positions;
    size_t *starts; /* each block's number of voxels, and then the number before it */
    phantom_part *part;
} making;

/* Even in the smallest grid, one voxel is at the middle, and so in the brain. */
static size_t middle_of(const phantom *self, int axis)
{
    return self->shape[axis] / 2;
}

geometry phantom_grid(const phantom *self)
{
    geometry grid = {.space_unit = NIFTI_UNITS_MM,
                     .qform_code = NIFTI_XFORM_SCANNER_ANAT,
                     .sform_code = NIFTI_XFORM_SCANNER_ANAT,
                     .qfac = 1};
    for (int i = 0; i < 3; i++) {
        grid.shape[i] = self->shape[i];
        grid.spacing[i] = grid.sform[i][i] =
            self->spacing > 0 ? self->spacing : field[i] / (double)self->shape[i];
        grid.offset[i] = grid.sform[i][3] = -grid.spacing[i] * (double)middle_of(self, i);
    }
    return grid;
}

static void locate(const phantom *self, size_t position, float place[3])
{
    for (int i = 0; i < 3; position /= self->shape[i++])
        place[i] = (float)(((double)(position % self->shape[i]) - (double)middle_of(self, i)) *
                           field[i] / (double)self->shape[i]);
}

/* Room for `simulate`: the signal, and then the model's scratch memory. */
static float *new_workspace(const phantom *self)
{
    return calloc(self->count + self->model->scratch_floats((int)self->count), sizeof(float));
}

static void simulate(const phantom *self, tissue kind, const float place[3], float *p, float *work)
{
    for (int k = 0; k < self->model->parameter_count; k++) {
        const voxfit_parameter *about = &self->model->parameters[k];
        bool amplitude = about->flags & VOXFIT_AMPLITUDE;
        p[k] = about->usual_low +
               (about->usual_high - about->usual_low) * anatomy_level(kind, place, k, amplitude);
        if (amplitude)
            p[k] *= self->signal > 0 ? (float)self->signal : 1000;
    }
    self->model->simulate(p, self->points, (int)self->count, 1, work + self->count, work);
}

/* From a coarse grid of its own, so that every shape has the same noise. */
vramp_status phantom_noise(const phantom *self, double *sigma)
{
    const phantom coarse = {.shape = {23, 27, 22}};
    float *work = new_workspace(self), place[3], p[VOXFIT_MOST_PARAMETERS];
    if (!work)
        return NO_MEMORY("the phantom");
    double sum = 0, voxels = 0;
    for (size_t at = 0; at < coarse.shape[0] * coarse.shape[1] * coarse.shape[2]; at++) {
        locate(&coarse, at, place);
        tissue kind = anatomy_tissue(place);
        if (kind == TISSUE_NONE)
            continue;
        simulate(self, kind, place, p, work);
        float largest = 0;
        for (size_t i = 0; i < self->count; i++)
            largest = fmaxf(largest, fabsf(work[i]));
        sum += largest;
        voxels++;
    }
    free(work);
    if (!(sum > 0 && isfinite(sum)))
        return BAD_INPUT("with this protocol, %s gives no signal that is finite and not zero",
                         self->model->name);
    *sigma = sum / voxels / (self->snr > 0 ? self->snr : 50);
    return VRAMP_OK;
}

/* The magnitude after complex Gaussian noise, which is drawn as a length and an angle. */
static float add_noise(float signal, double sigma, uint64_t bits)
{
    float uniform = ((float)(uint32_t)bits + 0.5F) * 0x1p-32F;
    double length = sigma * sqrtf(-2 * logf(uniform));
    double cosine = cosf((float)(uint32_t)(bits >> 32) * (0x1p-32F * (float)M_PI));
    double real = signal + length * cosine;
    return (float)sqrt(real * real + length * length * (1 - cosine * cosine));
}

static size_t block_end(const making *m, size_t block)
{
    return (block + 1) * BLOCK < m->positions ? (block + 1) * BLOCK : m->positions;
}

/* The mask holds the tissue, until the second pass. */
static vramp_status find_tissues(void *context, size_t block)
{
    const making *m = context;
    size_t voxels = 0;
    for (size_t at = block * BLOCK, end = block_end(m, block); at < end; at++) {
        float place[3];
        locate(m->subject, m->first + at, place);
        m->part->mask[at] = (uint8_t)anatomy_tissue(place);
        voxels += m->part->mask[at] != TISSUE_NONE;
    }
    m->starts[block] = voxels;
    return VRAMP_OK;
}

static vramp_status fill_voxels(void *context, size_t block)
{
    const making *m = context;
    const phantom *self = m->subject;
    const phantom_part *part = m->part;
    float *work = new_workspace(self), place[3], p[VOXFIT_MOST_PARAMETERS];
    if (!work)
        return NO_MEMORY("the phantom");
    bool finite = true;
    size_t voxel = m->starts[block];
    for (size_t at = block * BLOCK, end = block_end(m, block); at < end; at++) {
        if (part->mask[at] == TISSUE_NONE)
            continue;
        locate(self, m->first + at, place);
        simulate(self, part->mask[at], place, p, work);
        for (int k = 0; k < self->model->parameter_count; k++)
            part->truth[(size_t)k * part->voxels + voxel] = p[k];
        uint64_t key = mix_bits(mix_bits(self->seed) ^ (m->first + at));
        for (size_t i = 0; i < self->count; i++, key += MIX_STEP) {
            float signal = m->sigma > 0 ? add_noise(work[i], m->sigma, mix_bits(key)) : work[i];
            finite &= isfinite(signal) != 0;
            part->signal[i * part->voxels + voxel] = signal;
        }
        part->mask[at] = 1;
        voxel++;
    }
    free(work);
    return finite ? VRAMP_OK
                  : BAD_INPUT("with this protocol, %s gives a signal that is not finite",
                              self->model->name);
}

static vramp_status make_blocks(making *m, size_t blocks)
{
    phantom_part *part = m->part;
    TRY(team_run(blocks, find_tissues, m));
    for (size_t block = 0; block < blocks; block++) {
        size_t voxels = m->starts[block];
        m->starts[block] = part->voxels;
        part->voxels += voxels;
    }
    size_t room = part->voxels ? part->voxels : 1;
    part->signal = calloc(room, m->subject->count * sizeof(float));
    part->truth = calloc(room, (size_t)m->subject->model->parameter_count * sizeof(float));
    if (!part->signal || !part->truth)
        return NO_MEMORY("the phantom");
    return team_run(blocks, fill_voxels, m);
}

vramp_status phantom_part_make(const phantom *self, double sigma, size_t first, size_t positions,
                               phantom_part *out)
{
    size_t blocks = (positions + BLOCK - 1) / BLOCK;
    *out = (phantom_part){.mask = malloc(positions)};
    making m = {self, sigma, first, positions, calloc(blocks, sizeof *m.starts), out};
    vramp_status status =
        out->mask && m.starts ? make_blocks(&m, blocks) : NO_MEMORY("the phantom");
    free(m.starts);
    return status;
}

void phantom_part_free(phantom_part *part)
{
    free(part->mask);
    free(part->signal);
    free(part->truth);
}

vramp_status phantom_scan(const phantom *self, scan *out, float **truth)
{
    double sigma = 0;
    TRY(phantom_noise(self, &sigma));
    geometry grid = phantom_grid(self);
    voxfit_point *points = calloc(self->count, sizeof *points);
    if (!points)
        return NO_MEMORY("the phantom");
    memcpy(points, self->points, self->count * sizeof *points);
    phantom_part whole;
    vramp_status status = phantom_part_make(self, sigma, 0, geometry_positions(&grid), &whole);
    if (status != VRAMP_OK) {
        phantom_part_free(&whole);
        free(points);
        return status;
    }
    *out = (scan){.grid = grid,
                  .count = self->count,
                  .points = points,
                  .mask = whole.mask,
                  .voxels = whole.voxels,
                  .signal = whole.signal};
    if (truth)
        *truth = whole.truth;
    else
        free(whole.truth);
    return VRAMP_OK;
}
