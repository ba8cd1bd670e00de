#include "client/output/markdown_page.h"

#include <stdlib.h>
#include <string.h>

#include "proto/util/buffer.h"
#include "proto/util/file.h"
#include "proto/util/text.h"

#define MARKER "<image>"

int page_picture_count(const cJSON *job) {
    int count = 0;
    const cJSON *results = json_get(job, "results"), *result;
    cJSON_ArrayForEach (result, results) count += json_text_is(result, "kind", "png");
    return count;
}

char *page_picture_path(const char *path, int number) {
    return must_format("%.*s.%d.png", (int)(strlen(path) - strlen(path_extension(path))), path, number);
}

static bool add_picture(Buffer *page, const char *path, int number, Error *error) {
    OWNED_TEXT char *file = page_picture_path(basename(path), number),
                    *opening = must_format("\n\n![picture %d](", number);
    bool added = buffer_append(page, opening, strlen(opening), error);
    for (const char *at = file; added && *at; at++) {
        OWNED_TEXT char *part =
            is_plain_name((char[]){'a', *at, 0}) ? must_format("%c", *at) : must_format("%%%02X", (unsigned char)*at);
        added = buffer_append(page, part, strlen(part), error);
    }
    return added && buffer_append(page, ")\n\n", 3, error);
}

// Markdown's special characters are escaped, so that the model's text cannot form a link, a tag or a picture.
char *page_markdown(const Message *result, const char *path, Error *error) {
    const Blob *data = message_blob(result, "data");
    const char *at = data->data, *end = at + data->size;
    int pictures = page_picture_count(json_get(result->header, "job")), placed = 0;
    Buffer page = {0};
    for (bool added = true; added && at < end; at++) {
        if (placed < pictures && (size_t)(end - at) >= strlen(MARKER) && memcmp(at, MARKER, strlen(MARKER)) == 0) {
            added = add_picture(&page, path, ++placed, error);
            at += strlen(MARKER) - 1;
        } else if (*at) {
            bool needs_escape = strchr("\\`*_[]<>&#|~", *at) != NULL;
            added = (!needs_escape || buffer_append(&page, "\\", 1, error)) && buffer_append(&page, at, 1, error);
        }
    }
    if (error->kind != ERROR_NONE || !buffer_append(&page, "\n", 2, error)) buffer_clear(&page);
    return page.bytes;
}
