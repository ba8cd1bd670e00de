#include "workers/formats/text/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <assert.h>
#include <pcre2.h>
#include <string.h>

static void compile(Pattern *pattern) {
    int status;
    PCRE2_SIZE offset;
    pattern->code = pcre2_compile((PCRE2_SPTR)pattern->source, PCRE2_ZERO_TERMINATED, PCRE2_UTF | PCRE2_UCP, &status,
                                  &offset, NULL);
    pattern->match = pattern->code ? pcre2_match_data_create_from_pattern(pattern->code, NULL) : NULL;
    assert(pattern->match);
}

// Gives the whole match and its first group, which is empty if it took no part.
static bool search(Pattern *pattern, const char *text, size_t size, size_t from, Span *whole, Span *group) {
    if (!pattern->code) compile(pattern);
    int count = pcre2_match(pattern->code, (PCRE2_SPTR)text, size, from, PCRE2_NO_UTF_CHECK, pattern->match, NULL);
    if (count <= 0) return false;
    const PCRE2_SIZE *offsets = pcre2_get_ovector_pointer(pattern->match);
    *whole = (Span){offsets[0], offsets[1]};
    *group = count > 1 && offsets[2] != PCRE2_UNSET ? (Span){offsets[2], offsets[3]} : (Span){0};
    return true;
}

bool pattern_find(Pattern *pattern, const char *text, size_t size, size_t from, Span *span) {
    Span group;
    if (!search(pattern, text, size, from, span, &group)) return false;
    if (group.end > 0) *span = group;
    return true;
}

bool pattern_matches(Pattern *pattern, const char *text, size_t size) {
    return pattern_find(pattern, text, size, 0, &(Span){0});
}

void pattern_remove(Pattern *pattern, char *text) {
    size_t size = strlen(text), from = 0;
    if (!pattern_matches(pattern, text, size)) return;
    OWNED_TEXT char *old = must_copy(text); // a pattern may look behind
    for (Span whole, kept; search(pattern, old, size, from, &whole, &kept) && whole.end > from; from = whole.end) {
        text = mempcpy(text, old + from, whole.start - from);
        text = mempcpy(text, old + kept.start, kept.end - kept.start);
    }
    memcpy(text, old + from, size - from + 1);
}
