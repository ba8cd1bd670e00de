#include "client/terminal/thumbnail.h"

#include <string.h>

#include "client/base/subprocess.h"

enum { MAX_COLUMNS = 96, MAX_ROWS = 32, OTHER_LINES = 3 };

bool thumbnail_show(const Screen *screen, struct iovec file, bool is_hidden, Error *error) {
    OWNED_TEXT char *room = must_format("%dx%d", max_int(1, min_int(MAX_COLUMNS, screen_columns(screen) - 1)),
                                        2 * max_int(1, min_int(MAX_ROWS, screen_rows(screen) - OTHER_LINES)));
    size_t size;
    OWNED_TEXT char *answer = worker_run("thumbnail", room, file, &size, error);
    if (!answer) return false;
    size_t header_size = strcspn(answer, "\n");
    OWNED_JSON cJSON *header = json_parse_object(answer, header_size, "latent-worker's answer", error);
    if (!header || error_from_json(header, error)) return false;
    int width = json_int(header, "width", 0), height = json_int(header, "height", 0);
    if (size != header_size + 1 + 3 * (size_t)width * (size_t)height)
        return fault(error, "latent-worker's answer holds no thumbnail");
    if (is_hidden) return true;
    Blob rgb = {.type = DTYPE_U8, .shape = {3, {height, width, 3}}, .data = answer + header_size + 1};
    StringList lines = {0};
    lines_add_pixels(&lines, &rgb, width, ceil_div(height, 2));
    lines_print(&lines, screen->out);
    return true;
}
