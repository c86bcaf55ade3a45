/* Slices follow the grid, with no interpolation: each of its axes stands in for the nearest of the
 * subject's. They are cropped to the voxels that have data. */
#include "files/preview.h"

#include "base/sort.h"
#include "files/canvas.h"
#include "mix.h"

#include <stdlib.h>
#include <string.h>

/* In pixels. */
enum {
    LONGEST_SIDE = 360,
    SHORTEST_SIDE = 2,
    MARGIN = 16,
    PANEL_MARGIN = 26, /* on each side, with room for a letter */
    PANEL_TOP = 2 * MARGIN + CANVAS_LETTER_HEIGHT,
    BAR_WIDTH = 600,
    BAR_HEIGHT = 16,
    TICK_HEIGHT = 5,
    LEAST_WIDTH = BAR_WIDTH + 14 * CANVAS_LETTER_WIDTH
};

#define RANK_STEP 64
#define SAMPLES 20000

static const colour ink = {230, 230, 230}, faint_ink = {150, 150, 150}, no_value = {255, 40, 40};

/* The subject's axes that run across and up in each panel, and the letters at its sides. */
static const struct {
    int across, up;
    const char *left, *right;
} panels[] = {{0, 1, "L", "R"}, {0, 2, "L", "R"}, {1, 2, "P", "A"}};

typedef struct axis {
    size_t stride;
    size_t first, count, middle; /* indexes of the grid */
    double spacing;
    bool reversed;
    int pixels;
} axis;

struct preview {
    const scan *input;
    axis axes[3];   /* towards the right, the front and the top */
    size_t ranks[]; /* the number of voxels before every RANK_STEPth position */
};

typedef struct range {
    double low, high;
} range;

/* ---- Where the slices lie ---- */

/* The middle is the median, since the slice at the mean may be empty. */
static void crop(axis *a, const size_t *counts, size_t length)
{
    size_t total = 0, seen = 0;
    for (size_t i = 0; i < length; i++)
        total += counts[i];
    a->count = 1;
    for (size_t i = 0; seen < total; seen += counts[i++]) {
        if (seen == 0)
            a->first = i;
        if (seen <= total / 2)
            a->middle = i;
        a->count = i + 1 - a->first;
    }
}

static vramp_status survey(preview *self, axis axes[3])
{
    const scan *input = self->input;
    const size_t *shape = input->grid.shape;
    size_t *counts = calloc(shape[0] + shape[1] + shape[2], sizeof *counts);
    if (!counts)
        return NO_MEMORY("a picture");
    size_t *along[] = {counts, counts + shape[0], counts + shape[0] + shape[1]};
    size_t position = 0, voxels = 0;
    for (size_t z = 0; z < shape[2]; z++)
        for (size_t y = 0; y < shape[1]; y++)
            for (size_t x = 0; x < shape[0]; x++, position++) {
                if (position % RANK_STEP == 0)
                    self->ranks[position / RANK_STEP] = voxels;
                voxels += input->mask[position];
                if (input->mask[position] || (input->flagged && input->flagged[position])) {
                    along[0][x]++;
                    along[1][y]++;
                    along[2][z]++;
                }
            }
    for (int i = 0; i < 3; i++) {
        axes[i].stride = i ? axes[i - 1].stride * shape[i - 1] : 1;
        crop(&axes[i], along[i], shape[i]);
    }
    free(counts);
    return VRAMP_OK;
}

static void orient(preview *self, axis axes[3])
{
    static const int orders[][3] = {{0, 1, 2}, {0, 2, 1}, {1, 0, 2},
                                    {1, 2, 0}, {2, 0, 1}, {2, 1, 0}};
    double affine[3][4], longest = 0, best = 0;
    geometry_affine(&self->input->grid, affine);
    for (int i = 0; i < 3; i++) {
        double spacing = hypot(hypot(affine[0][i], affine[1][i]), affine[2][i]);
        axes[i].spacing = isnormal(spacing) && spacing < 1e30 ? spacing : 1;
        longest = fmax(longest, (double)axes[i].count * axes[i].spacing);
    }
    const int *order = orders[0];
    for (size_t n = 0; n < COUNT_OF(orders); n++) {
        double agreement = 0;
        for (int i = 0; i < 3; i++)
            agreement += fabs(affine[i][orders[n][i]]) / axes[orders[n][i]].spacing;
        if (agreement > best) {
            best = agreement;
            order = orders[n];
        }
    }
    for (int i = 0; i < 3; i++) {
        axis *a = &self->axes[i];
        *a = axes[order[i]];
        a->reversed = affine[i][order[i]] < 0;
        a->pixels =
            (int)fmax(round((double)a->count * a->spacing / longest * LONGEST_SIDE), SHORTEST_SIDE);
    }
}

vramp_status preview_create(const scan *input, preview **out)
{
    size_t ranks = geometry_positions(&input->grid) / RANK_STEP + 1;
    preview *self = *out = calloc(1, sizeof *self + ranks * sizeof *self->ranks);
    if (!self)
        return NO_MEMORY("a picture");
    self->input = input;
    axis axes[3] = {0};
    TRY(survey(self, axes));
    orient(self, axes);
    return VRAMP_OK;
}

void preview_destroy(preview *self)
{
    free(self);
}

/* ---- Colours ---- */

/* From the 1st to the 99th percentile; wider if that is next to nothing. */
static range range_of(const float *values, size_t voxels)
{
    float sample[SAMPLES];
    size_t count = 0;
    for (size_t i = 0; i < voxels && i < SAMPLES; i++) {
        float value = values[voxels <= SAMPLES ? i : mix_bits(i) % voxels];
        if (isfinite(value))
            sample[count++] = value;
    }
    if (count == 0)
        return (range){0, 1};
    sort_floats(sample, count);
    const size_t tails[] = {count / 100, 0};
    for (size_t i = 0; i < COUNT_OF(tails); i++) {
        range r = {sample[tails[i]], sample[count - 1 - tails[i]]};
        if (r.high - r.low > 1e-4 * fabs(r.high))
            return r;
    }
    double value = sample[0];
    return value == 0 ? (range){0, 1} : (range){value - fabs(value) / 10, value + fabs(value) / 10};
}

static uint8_t blend(uint8_t from, uint8_t to, double share)
{
    return (uint8_t)lround(from + (to - from) * share);
}

/* Viridis, which grows evenly lighter. */
static colour colour_at(double share)
{
    static const colour stops[] = {{68, 1, 84},    {71, 45, 123},  {59, 82, 139},
                                   {44, 114, 142}, {33, 145, 140}, {40, 174, 128},
                                   {94, 201, 98},  {173, 220, 48}, {253, 231, 37}};
    if (isnan(share))
        return no_value;
    const size_t spans = COUNT_OF(stops) - 1;
    double place = fmin(fmax(share, 0), 1 - 1e-9) * (double)spans, rest = place - floor(place);
    const colour *from = &stops[(size_t)place], *to = from + 1;
    return (colour){blend(from->red, to->red, rest), blend(from->green, to->green, rest),
                    blend(from->blue, to->blue, rest)};
}

/* ---- Drawing ---- */

static size_t offset_at(const axis *a, int pixel)
{
    size_t step = (2 * (size_t)pixel + 1) * a->count / (2 * (size_t)a->pixels);
    return (a->first + (a->reversed ? a->count - 1 - step : step)) * a->stride;
}

/* How many pixels from this one on show the same voxel. */
static int pixels_alike(const axis *a, int pixel)
{
    int end = pixel + 1;
    while (end < a->pixels && offset_at(a, end) == offset_at(a, pixel))
        end++;
    return end - pixel;
}

static colour colour_of(const preview *self, const float *values, range r, size_t position)
{
    const scan *input = self->input;
    if (!input->mask[position])
        return input->flagged && input->flagged[position] ? no_value : (colour){0, 0, 0};
    size_t voxel = self->ranks[position / RANK_STEP];
    for (size_t before = position - position % RANK_STEP; before < position; before++)
        voxel += input->mask[before];
    return colour_at((values[voxel] - r.low) / (r.high - r.low));
}

/* The panels are in a row from `x`, centred on the row `y`. */
static void draw_panels(const preview *self, canvas *c, const float *values, range r, int x, int y)
{
    for (size_t i = 0; i < COUNT_OF(panels); i++) {
        const axis *across = &self->axes[panels[i].across], *up = &self->axes[panels[i].up],
                   *through = &self->axes[3 - panels[i].across - panels[i].up];
        int left = x + PANEL_MARGIN, bottom = y + up->pixels / 2;
        for (int row = 0, height; row < up->pixels; row += height) {
            size_t start = through->middle * through->stride + offset_at(up, row);
            height = pixels_alike(up, row);
            for (int column = 0, width; column < across->pixels; column += width) {
                width = pixels_alike(across, column);
                canvas_fill(c, left + column, bottom - row - height + 1, width, height,
                            colour_of(self, values, r, start + offset_at(across, column)));
            }
        }
        if (geometry_is_oriented(&self->input->grid)) {
            int top = y - CANVAS_LETTER_HEIGHT / 2;
            canvas_text(c, left - CANVAS_LETTER_WIDTH - 2, top, panels[i].left, faint_ink);
            canvas_text(c, left + across->pixels + 4, top, panels[i].right, faint_ink);
        }
        x += across->pixels + 2 * PANEL_MARGIN;
    }
}

static int text_width(const char *text)
{
    return (int)strlen(text) * CANVAS_LETTER_WIDTH;
}

static void draw_bar(canvas *c, range r, int y)
{
    int left = (c->width - BAR_WIDTH) / 2, free_from = 0;
    for (int x = 0; x < BAR_WIDTH; x++)
        canvas_fill(c, left + x, y, 1, BAR_HEIGHT, colour_at(x / (BAR_WIDTH - 1.0)));
    /* Ticks at 1, 2 or 5 times a power of ten, and at most seven. */
    double least = (r.high - r.low) / 6, step = pow(10, floor(log10(least)));
    step *= least <= step ? 1 : least <= 2 * step ? 2 : least <= 5 * step ? 5 : 10;
    for (long tick = lround(ceil(r.low / step)); (double)tick * step <= r.high; tick++) {
        double value = (double)tick * step;
        char label[32];
        snprintf(label, sizeof label, "%.7g", value);
        int x = left + (int)lround((value - r.low) / (r.high - r.low) * (BAR_WIDTH - 1));
        canvas_fill(c, x - 1, y + BAR_HEIGHT, 2, TICK_HEIGHT, ink);
        x -= text_width(label) / 2;
        if (x < free_from)
            continue;
        canvas_text(c, x, y + BAR_HEIGHT + 2 * TICK_HEIGHT, label, ink);
        free_from = x + text_width(label) + CANVAS_LETTER_WIDTH;
    }
}

static void draw_title(const preview *self, canvas *c, const map *subject)
{
    static const char key[] = "not fitted";
    char title[128];
    if (subject->unit && *subject->unit)
        snprintf(title, sizeof title, "%s (%s)", subject->name, subject->unit);
    else
        snprintf(title, sizeof title, "%s", subject->name);
    canvas_text(c, MARGIN, MARGIN, title, ink);
    if (self->input->flagged)
        canvas_text(c, c->width - MARGIN - text_width(key), MARGIN, key, no_value);
}

vramp_status preview_write(const preview *self, const map *subject, folder_file *file)
{
    int width = 0, height = CANVAS_LETTER_HEIGHT;
    for (size_t i = 0; i < COUNT_OF(panels); i++) {
        width += self->axes[panels[i].across].pixels + 2 * PANEL_MARGIN;
        if (height < self->axes[panels[i].up].pixels)
            height = self->axes[panels[i].up].pixels;
    }
    int bar_top = PANEL_TOP + height + MARGIN;
    canvas c = {.width = width > LEAST_WIDTH ? width : LEAST_WIDTH,
                .height = bar_top + BAR_HEIGHT + 2 * TICK_HEIGHT + CANVAS_LETTER_HEIGHT + MARGIN};
    c.pixels = calloc((size_t)c.width * (size_t)c.height, sizeof *c.pixels);
    if (!c.pixels)
        return NO_MEMORY("a picture");
    range r = range_of(subject->values, self->input->voxels);
    draw_title(self, &c, subject);
    draw_panels(self, &c, subject->values, r, (c.width - width) / 2, PANEL_TOP + height / 2);
    draw_bar(&c, r, bar_top);
    vramp_status status = canvas_write(&c, file);
    free(c.pixels);
    return status;
}
