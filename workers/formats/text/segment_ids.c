#include "workers/formats/text/segment_ids.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/util/digest.h"
#include "proto/util/units.h"

enum { HASH_DIGITS = 12 };

static int compare_ids(const void *first, const void *second) {
    const SegmentId *a = *(SegmentId *const *)first, *b = *(SegmentId *const *)second;
    int order = strcmp(a->text, b->text);
    return order != 0 ? order : (a > b) - (a < b);
}

SegmentId *segment_ids(const Prose *prose) {
    SegmentId *ids = must_alloc(sizeof *ids * (size_t)prose->count);
    SegmentId **sorted = must_alloc(sizeof(SegmentId *) * (size_t)prose->count);
    for (int i = 0; i < prose->count; i++) {
        const Segment *segment = &prose->segments[i];
        memcpy(ids[i].text, digest_of(segment->text, (size_t)segment->size).hex, HASH_DIGITS);
        sorted[i] = &ids[i];
    }
    qsort(sorted, (size_t)prose->count, sizeof(SegmentId *), compare_ids);
    for (int i = 1, repeats = 0; i < prose->count; i++) {
        repeats = strncmp(sorted[i]->text, sorted[i - 1]->text, HASH_DIGITS) == 0 ? repeats + 1 : 0;
        if (repeats > 0) snprintf(sorted[i]->text + HASH_DIGITS, sizeof ids->text - HASH_DIGITS, ".%d", repeats);
    }
    free(sorted);
    return ids;
}

int segment_named(const Prose *prose, const SegmentId *ids, const char *name) {
    for (int i = 0; i < prose->count; i++)
        if (strcmp(ids[i].text, name) == 0) return i;
    int number;
    return parse_whole(name, "", 1, prose->count, &number, &(Error){0}) ? number - 1 : -1;
}
