#include "proto/util/spelling.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "proto/util/text.h"

enum { MAX_TYPED_BYTES = 100, SHORTEST_PREFIX = 3, MAX_EDITS = 2 };

// The optimal string alignment distance, which needs the last three rows of its table.
int edit_distance(const char *a, const char *b) {
    size_t height = strlen(a) + 1, width = strlen(b) + 1;
    int *rows = must_alloc(3 * width * sizeof *rows);
    for (size_t j = 0; j < width; j++) rows[j] = (int)j;
    for (size_t i = 1; i < height; i++) {
        int *row = rows + i % 3 * width, *above = rows + (i + 2) % 3 * width, *two_above = rows + (i + 1) % 3 * width;
        row[0] = (int)i;
        for (size_t j = 1; j < width; j++) {
            row[j] = min_int(above[j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1), min_int(above[j], row[j - 1]) + 1);
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                row[j] = min_int(row[j], two_above[j - 2] + 1);
        }
    }
    int distance = rows[(height - 1) % 3 * width + width - 1];
    free(rows);
    return distance;
}

static char *normalise(const char *text) {
    char *plain = must_format("%.*s", MAX_TYPED_BYTES, text);
    for (char *at = plain; *at; at++) *at = (char)(*at == '_' ? '-' : tolower((unsigned char)*at));
    return plain;
}

// A name that was cut short, or that has a tag as in smollm2:135m, is near too, though less so than any typo.
void suggestion_consider(Suggestion *suggestion, const char *name) {
    OWNED_TEXT char *typed = normalise(suggestion->typed), *known = normalise(name);
    int length = (int)strlen(typed), distance = edit_distance(typed, known);
    if (distance > min_int(length / 3, MAX_EDITS)) {
        typed[strcspn(typed, ":")] = '\0';
        if (suggestion->needs_typo || strlen(typed) < SHORTEST_PREFIX || !text_starts_with(known, typed)) return;
        distance = MAX_EDITS + 1;
    }
    if (suggestion->name && distance >= suggestion->distance) return;
    suggestion->name = name;
    suggestion->distance = distance;
}
