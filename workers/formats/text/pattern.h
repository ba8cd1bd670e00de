// Regular expressions that are part of the program. Each is compiled when it is first used, and then kept:
//
//     static Pattern number = {.source = "^\\d+$"};
//     if (pattern_matches(&number, line, size)) ...
//
// They are for one thread, and texts must be valid UTF-8. A search that PCRE2 gives up on finds nothing.
#pragma once

#include "proto/util/base.h"

typedef struct {
    const char *source;
    void *code, *match;
} Pattern;

// In bytes from the start of the text.
typedef struct {
    size_t start, end;
} Span;

bool pattern_matches(Pattern *pattern, const char *text, size_t size);

// Finds the first match that starts at or after `from`. Its span is that of the first group, if the pattern has one.
bool pattern_find(Pattern *pattern, const char *text, size_t size, size_t from, Span *span);

// Removes every match from the text, but for what its first group holds.
void pattern_remove(Pattern *pattern, char *text);
