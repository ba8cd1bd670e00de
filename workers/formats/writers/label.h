// Draws plain text on a picture, in any script for which the machine has a font.
#pragma once

#include "workers/formats/image/picture.h"

// Text is wrapped to `width` pixels, and cut with an ellipsis after `max_lines`.
typedef struct {
    int width, font_pixels, max_lines;
    bool is_centred;
    uint8_t background; // a level of grey
} LabelStyle;

// Fails if the system has no font, in which case Pango gives absurd sizes.
bool label_check_font(Error *error);

// In pixels. NULL or empty text has no height, and draws nothing.
int label_height(const char *text, LabelStyle style);

// The label, whose top left corner is at `x` and `y`, must fit inside the picture.
bool label_draw(Picture *picture, int x, int y, const char *text, LabelStyle style, Error *error);
