/* The file is one gzip stream, but each slab is compressed on its own and ends on a whole byte. So
 * a writer keeps no compressor between calls, and thousands can be under way. */
#include "files/nifti_write.h"

#include "base/interrupt.h"

#include <endian.h>
#include <limits.h>
#include <math.h>
#include <nifti1.h>
#include <nifti2.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#define ZLIB_CONST
#include <zlib.h>

#define SLAB_POSITIONS ((size_t)1 << 18)

typedef union any_header {
    nifti_1_header one;
    nifti_2_header two;
    char bytes[sizeof(nifti_2_header) + sizeof(nifti1_extender)];
} any_header;

/* Returns the bytes that come before the voxels. */
static size_t fill_header(any_header *h, const geometry *grid, nifti_content content,
                          const char *description)
{
    bool wide = grid->shape[0] > SHRT_MAX || grid->shape[1] > SHRT_MAX || grid->shape[2] > SHRT_MAX;
    size_t size = wide ? sizeof h->two : sizeof h->one;
    memset(h, 0, sizeof *h);
/* The two versions have the same fields, in other types. */
#define SET(field, value)                                                                          \
    (wide ? (void)(h->two.field = (__typeof__(h->two.field))(value))                               \
          : (void)(h->one.field = (__typeof__(h->one.field))(value)))
    SET(sizeof_hdr, size);
    SET(vox_offset, size + sizeof(nifti1_extender));
    SET(datatype, content == NIFTI_WRITE_MASK ? DT_UINT8 : DT_FLOAT32);
    SET(bitpix, content == NIFTI_WRITE_MASK ? 8 : 32);
    SET(scl_slope, 1);
    SET(xyzt_units, XYZT_TO_SPACE(grid->space_unit));
    SET(dim[0], 3);
    SET(pixdim[0], grid->qfac < 0 ? -1 : 1);
    for (int axis = 0; axis < 7; axis++) {
        SET(dim[axis + 1], axis < 3 ? grid->shape[axis] : 1);
        SET(pixdim[axis + 1], axis < 3 ? grid->spacing[axis] : 1);
    }
    SET(qform_code, grid->qform_code);
    SET(quatern_b, grid->quaternion[0]);
    SET(quatern_c, grid->quaternion[1]);
    SET(quatern_d, grid->quaternion[2]);
    SET(qoffset_x, grid->offset[0]);
    SET(qoffset_y, grid->offset[1]);
    SET(qoffset_z, grid->offset[2]);
    SET(sform_code, grid->sform_code);
    for (int column = 0; column < 4; column++) {
        SET(srow_x[column], grid->sform[0][column]);
        SET(srow_y[column], grid->sform[1][column]);
        SET(srow_z[column], grid->sform[2][column]);
    }
#undef SET
    snprintf(wide ? h->two.descrip : h->one.descrip, sizeof h->one.descrip, "%.79s", description);
    if (wide)
        memcpy(h->two.magic, "n+2\0\r\n\032\n", sizeof h->two.magic);
    else
        memcpy(h->one.magic, "n+1", sizeof h->one.magic);
    return size + sizeof(nifti1_extender);
}

static vramp_status compress_slab(nifti_writer *self, const void *data, size_t bytes)
{
    z_stream z = {.next_in = data, .avail_in = (uInt)bytes};
    /* Only the zeros outside the mask repeat, so a search for more than runs is time lost. */
    if (deflateInit2(&z, Z_BEST_SPEED, Z_DEFLATED, -MAX_WBITS, 8, Z_RLE) != Z_OK)
        return NO_MEMORY("compression");
    self->crc = (uint32_t)crc32(self->crc, data, (uInt)bytes);
    self->bytes += (uint32_t)bytes;
    vramp_status status = VRAMP_OK;
    Bytef packed[1 << 16];
    while (status == VRAMP_OK && z.avail_out == 0) {
        z.next_out = packed;
        z.avail_out = sizeof packed;
        deflate(&z, self->positions_left ? Z_SYNC_FLUSH : Z_FINISH);
        status = folder_append(self->file, packed, sizeof packed - z.avail_out);
    }
    deflateEnd(&z);
    if (status != VRAMP_OK || self->positions_left)
        return status;
    const uint32_t trailer[] = {htole32(self->crc), htole32(self->bytes)};
    return folder_append(self->file, trailer, sizeof trailer);
}

vramp_status nifti_write_begin(nifti_writer *self, folder *out, const char *name, const char *unit,
                               const geometry *grid, nifti_content content)
{
    /* With no name or time, so that the same values give the same file. */
    static const uint8_t gzip_header[] = {0x1f, 0x8b, Z_DEFLATED, 0, 0, 0, 0, 0, 4, 3};
    *self = (nifti_writer){.content = content, .positions_left = geometry_positions(grid)};
    char text[PATH_MAX];
    snprintf(text, sizeof text, "%s" NIFTI_WRITE_SUFFIX, name);
    TRY(folder_add(out, text, &self->file));
    TRY(folder_append(self->file, gzip_header, sizeof gzip_header));
    if (unit && *unit)
        snprintf(text, sizeof text, "voxfit %s (%s)", name, unit);
    else
        snprintf(text, sizeof text, "voxfit %s", name);
    any_header header;
    size_t bytes = fill_header(&header, grid, content, text);
    return compress_slab(self, &header, bytes);
}

vramp_status nifti_write_next(nifti_writer *self, size_t positions, const uint8_t *mask,
                              const uint8_t *flagged, const float *values)
{
    float *slab = malloc(SLAB_POSITIONS * sizeof *slab);
    if (!slab)
        return NO_MEMORY("writing a volume");
    vramp_status status = VRAMP_OK;
    for (size_t first = 0; first < positions && status == VRAMP_OK; first += SLAB_POSITIONS) {
        size_t count = positions - first < SLAB_POSITIONS ? positions - first : SLAB_POSITIONS;
        self->positions_left -= count;
        if (self->content == NIFTI_WRITE_MASK) {
            status = compress_slab(self, mask + first, count);
        } else {
            for (size_t i = 0; i < count; i++)
                slab[i] = mask[first + i] ? *values++ : flagged && flagged[first + i] ? NAN : 0;
            status = compress_slab(self, slab, count * sizeof *slab);
        }
        if (status == VRAMP_OK)
            status = interrupt_check();
    }
    free(slab);
    return status;
}
