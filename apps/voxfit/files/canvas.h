/* A picture in memory: rectangles, text, and writing it as a PNG. */
#ifndef VOXFIT_FILES_CANVAS_H
#define VOXFIT_FILES_CANVAS_H

#include "files/folder.h"

/* In pixels: from one letter to the next, and the height of a capital. */
#define CANVAS_LETTER_WIDTH 12
#define CANVAS_LETTER_HEIGHT 14

typedef struct colour {
    uint8_t red, green, blue;
} colour;

typedef struct canvas {
    int width, height;
    colour *pixels; /* by rows, from the top left */
} canvas;

/* Both leave out whatever falls beyond the edge. x and y are the top left corner. */
void canvas_fill(canvas *self, int x, int y, int width, int height, colour paint);
void canvas_text(canvas *self, int x, int y, const char *text, colour paint);

vramp_status canvas_write(const canvas *self, folder_file *file);

#endif
