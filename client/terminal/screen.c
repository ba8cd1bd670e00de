#include "client/terminal/screen.h"

#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "proto/settings/environment.h"

enum { PICTURE_COLUMNS = 32, MAX_CELL_BYTES = 48 };

Screen screen_open(FILE *out) {
    const char *terminal = getenv("TERM");
    return (Screen){out, isatty(fileno(out)) && !(terminal && strcmp(terminal, "dumb") == 0), {0}};
}

static struct winsize size_of(const Screen *screen) {
    struct winsize size;
    bool is_known = ioctl(fileno(screen->out), TIOCGWINSZ, &size) == 0 && size.ws_col > 0 && size.ws_row > 0;
    return is_known ? size : (struct winsize){.ws_row = 24, .ws_col = 80};
}

int screen_columns(const Screen *screen) {
    return size_of(screen).ws_col;
}

int screen_rows(const Screen *screen) {
    return size_of(screen).ws_row;
}

bool screen_has_pictures(const Screen *screen) {
    return screen->is_terminal && !environment_setting("NO_COLOR");
}

static void go_to_top(const Screen *screen) {
    if (screen->shown.count > 1) fprintf(screen->out, "\033[%dA", screen->shown.count - 1);
}

static bool is_shown(const Screen *screen, const StringList *lines, int index) {
    return index < screen->shown.count && strcmp(screen->shown.items[index], lines->items[index]) == 0;
}

// Only changed lines are written. A long line is written with auto-wrap off, so the terminal truncates it.
void screen_draw(Screen *screen, StringList *lines) {
    struct winsize size = size_of(screen);
    while (lines->count > size.ws_row) string_list_remove(lines, lines->count - 1);
    if (lines->count < screen->shown.count) screen_clear(screen);
    int unchanged = 0;
    while (unchanged < lines->count && is_shown(screen, lines, unchanged)) unchanged++;
    if (unchanged < lines->count) {
        go_to_top(screen);
        for (int i = 0; i < lines->count; i++) {
            const char *text = lines->items[i];
            if (i > 0) fputc('\n', screen->out);
            if (!is_shown(screen, lines, i))
                fprintf(screen->out, strlen(text) < size.ws_col ? "\r%s\033[K" : "\r\033[K\033[?7l%s\033[?7h", text);
        }
        fflush(screen->out);
    }
    string_list_clear(&screen->shown);
    screen->shown = string_list_move(lines);
}

void screen_clear(Screen *screen) {
    go_to_top(screen);
    if (screen->shown.count > 0) fputs("\r\033[J", screen->out);
    fflush(screen->out);
    string_list_clear(&screen->shown);
}

void lines_add(StringList *lines, const char *format, ...) {
    OWNED_TEXT char *line = NULL;
    va_list arguments;
    va_start(arguments, format);
    if (vasprintf(&line, format, arguments) < 0) abort();
    va_end(arguments);
    string_list_add(lines, line);
}

void lines_print(StringList *lines, FILE *out) {
    for (int i = 0; i < lines->count; i++) fprintf(out, "%s\n", lines->items[i]);
    fflush(out);
    string_list_clear(lines);
}

// The nearest of the six levels in xterm's cube of colours: 0, 95, 135, 175, 215 and 255.
static int cube_level(int value) {
    if (value < 48) return 0;
    return value < 115 ? 1 : (value - 35) / 40;
}

static int write_colour(char *to, int layer, const uint8_t *rgb) {
    if (environment_setting("COLORTERM")) return sprintf(to, "\033[%d;2;%d;%d;%dm", layer, rgb[0], rgb[1], rgb[2]);
    return sprintf(to, "\033[%d;5;%dm", layer,
                   16 + 36 * cube_level(rgb[0]) + 6 * cube_level(rgb[1]) + cube_level(rgb[2]));
}

void lines_add_picture(StringList *lines, const Screen *screen, const Blob *rgb, int other_lines) {
    if (!rgb || rgb->type != DTYPE_U8 || rgb->shape.rank != 3 || rgb->shape.sizes[2] != 3 || rgb->size == 0) return;
    struct winsize size = size_of(screen);
    int height = rgb->shape.sizes[0], width = rgb->shape.sizes[1];
    double scale = fmin((double)PICTURE_COLUMNS / min_int(width, height),
                        fmin((size.ws_col - 1.0) / width, 2.0 * (size.ws_row - other_lines - 1) / height));
    lines_add_pixels(lines, rgb, (int)(width * scale), (int)(height * scale / 2));
}

void lines_add_pixels(StringList *lines, const Blob *rgb, int columns, int rows) {
    int height = rgb->shape.sizes[0], width = rgb->shape.sizes[1];
    for (int row = 0; row < rows && columns > 0; row++) {
        OWNED_TEXT char *line = must_alloc((size_t)columns * MAX_CELL_BYTES);
        char *to = line;
        for (int column = 0; column < columns; column++) {
            for (int half = 0; half < 2; half++) {
                size_t pixel =
                    (size_t)(2 * row + half) * height / (2 * (size_t)rows) * width + (size_t)column * width / columns;
                to += write_colour(to, half ? 48 : 38, (const uint8_t *)rgb->data + 3 * pixel);
            }
            to = stpcpy(to, "▀");
        }
        lines_add(lines, "%s\033[0m", line);
    }
}
