#include "files/canvas.h"

#include <png.h>
#include <stdlib.h>

#define DOT 2 /* pixels */

/* Each is its character, then a base-32 digit for each row of five dots, from the top. The first
 * stands in for characters that are missing. */
static const char *const glyphs[] = {
    "?eh12404",  " ",          ".00000cc", ",00000c48",  ":0cc0cc",    "-000v",      "+044v44",
    "=00v0v",    "/11248gg",   "(2488842", ")8422248",   "%op248j3",   "*04lel4",    "^4ah",
    "_0000000v", "0ehjlphe",   "14c4444e", "2eh1248v",   "3eh161he",   "426aiv22",   "5vgu11he",
    "668guhhe",  "7v124888",   "8ehhehhe", "9ehhf12c",   "Aehhvhhh",   "Buhhuhhu",   "Cehggghe",
    "Duhhhhhu",  "Evgguggv",   "Fvgguggg", "Gehgnhhf",   "Hhhhvhhh",   "Ie44444e",   "J72222ic",
    "Khikokih",  "Lggggggv",   "Mhrllhhh", "Nhhpljhh",   "Oehhhhhe",   "Puhhuggg",   "Qehhhlid",
    "Ruhhukih",  "Sfgge11u",   "Tv444444", "Uhhhhhhe",   "Vhhhhha4",   "Whhhllrh",   "Xhha4ahh",
    "Yhha4444",  "Zv1248gv",   "a00e1fhf", "bgguhhhu",   "c00fgggf",   "d11fhhhf",   "e00ehvge",
    "f698s888",  "g00fhhhf1e", "hgguhhhh", "i40c444e",   "j2062222ic", "kggikoki",   "lc44444e",
    "m00qllll",  "n00uhhhh",   "o00ehhhe", "p00uhhhugg", "q00fhhhf11", "r00mpggg",   "s00fge1u",
    "t88s8896",  "u00hhhhf",   "v00hhha4", "w00hhlla",   "x00ha4ah",   "y00hhhhf1e", "z00v248v",
};

void canvas_fill(canvas *self, int x, int y, int width, int height, colour paint)
{
    for (int row = y > 0 ? y : 0; row < y + height && row < self->height; row++)
        for (int column = x > 0 ? x : 0; column < x + width && column < self->width; column++)
            self->pixels[row * self->width + column] = paint;
}

static const char *rows_of(char character)
{
    for (size_t i = 0; i < COUNT_OF(glyphs); i++)
        if (*glyphs[i] == character)
            return glyphs[i] + 1;
    return glyphs[0] + 1;
}

void canvas_text(canvas *self, int x, int y, const char *text, colour paint)
{
    for (; *text; text++, x += CANVAS_LETTER_WIDTH) {
        const char *rows = rows_of(*text);
        for (int row = 0; rows[row]; row++) {
            int dots = rows[row] <= '9' ? rows[row] - '0' : rows[row] - 'a' + 10;
            for (int column = 0; column < 5; column++)
                if (dots & (16 >> column))
                    canvas_fill(self, x + column * DOT, y + row * DOT, DOT, DOT, paint);
        }
    }
}

vramp_status canvas_write(const canvas *self, folder_file *file)
{
    _Static_assert(sizeof(colour) == 3, "libpng reads the pixels as they are");
    png_image image = {.version = PNG_IMAGE_VERSION,
                       .width = (png_uint_32)self->width,
                       .height = (png_uint_32)self->height,
                       .format = PNG_FORMAT_RGB};
    png_alloc_size_t bytes = PNG_IMAGE_PNG_SIZE_MAX(image);
    void *png = malloc(bytes);
    if (!png)
        return NO_MEMORY("a picture");
    vramp_status status = png_image_write_to_memory(&image, png, &bytes, 0, self->pixels, 0, NULL)
                              ? folder_append(file, png, bytes)
                              : FAILED("cannot encode a picture: %s", image.message);
    free(png);
    return status;
}
