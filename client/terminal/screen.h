// Redraws a block of terminal lines in place, and draws pictures with coloured half blocks.
#pragma once

#include <stdio.h>

#include "client/base/string_list.h"
#include "proto/wire/message.h"

typedef struct {
    FILE *out;
    bool is_terminal;
    StringList shown; // the lines on the terminal now
} Screen;

Screen screen_open(FILE *out);
int screen_columns(const Screen *screen);
int screen_rows(const Screen *screen);

// Whether the screen is a terminal and NO_COLOR is unset.
bool screen_has_pictures(const Screen *screen);

// Replaces the block with `lines`, and leaves that list empty. Lines that do not fit are cut off.
void screen_draw(Screen *screen, StringList *lines);

// Erases the block, and leaves the cursor at its start for other output.
void screen_clear(Screen *screen);

void lines_add(StringList *lines, const char *format, ...) PRINTF_LIKE(2);

// `rgb` is U8 [height, width, 3], or NULL. The picture is scaled to leave room for `other_lines` lines.
void lines_add_picture(StringList *lines, const Screen *screen, const Blob *rgb, int other_lines);
// As lines_add_picture, at a given size. Each row shows two pixels, one above the other.
void lines_add_pixels(StringList *lines, const Blob *rgb, int columns, int rows);

// Prints the lines as ordinary output, and leaves the list empty.
void lines_print(StringList *lines, FILE *out);
