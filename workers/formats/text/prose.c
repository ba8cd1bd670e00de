#include "workers/formats/text/prose.h"

#include <stdlib.h>

#include "workers/formats/text/characters.h"

char *prose_strip(const char *text) {
    const char *end = text + strlen(text);
    while (text < end && is_space(text)) text = after(text);
    while (end > text && is_space(before(end))) end = before(end);
    return must_format("%.*s", (int)(end - text), text);
}

void prose_add(Prose *prose, const char *text, int size, bool ends_paragraph) {
    if (prose->count == prose->capacity) {
        prose->capacity = 2 * prose->capacity + 8;
        prose->segments = must_resize(prose->segments, (size_t)prose->capacity, sizeof(Segment));
    }
    prose->segments[prose->count++] =
        (Segment){must_format("%.*s", size, text), ends_paragraph, .offset = prose->size, .size = size};
    prose->size += size;
}

void prose_add_whole(Prose *prose, const char *text) {
    prose_add(prose, text, (int)strlen(text), true);
}

void prose_clear(Prose *prose) {
    for (int i = 0; i < prose->count; i++) free(prose->segments[i].text);
    free(prose->segments);
    *prose = (Prose){0};
}
