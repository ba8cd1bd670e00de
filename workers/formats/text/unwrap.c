// Whether a line ends its paragraph depends only on that line and the next, so an edit changes nothing far from it.
#include "workers/formats/text/unwrap.h"

#include "workers/formats/text/characters.h"
#include "workers/formats/text/conventions.h"
#include "workers/formats/text/pattern.h"

// In columns. Wrapped lines are longer than the first, and shorter than the second.
enum { SHORT_LINE = 45, LONG_LINE = 160 };
enum { SOFT_HYPHEN = 0xAD, FIRST_LIGATURE = 0xFB00 };

// Joiners are not among these, since they change how Persian and the Indic scripts are read.
static bool is_invisible(const char *at) {
    return utf8proc_category(character_at(at)) == UTF8PROC_CATEGORY_CC ||
           is_among(at, L"\u00AD\u200B\u200E\u200F\u202A\u202B\u202C\u202D\u202E\u2060\u2066\u2067\u2068\u2069\uFEFF");
}

static bool ends_line(const char *at) {
    while (*at == ' ' || *at == '\t') at++;
    return is_among(at, L"\r\n\f");
}

// Leaves \n, \f and single spaces as the only whitespace, and soft hyphens only at the ends of lines. It never grows.
static char *clean_characters(const char *text) {
    static const char *const LIGATURES[] = {"ff", "fi", "fl", "ffi", "ffl", "st", "st"};
    char *clean = must_alloc(strlen(text) + 1), *end = clean;
    for (const char *at = text; *at; at = after(at)) {
        int32_t character = character_at(at);
        if (character == '\r' && at[1] == '\n') continue;
        if (character >= FIRST_LIGATURE && character < FIRST_LIGATURE + COUNT_OF(LIGATURES))
            end = stpcpy(end, LIGATURES[character - FIRST_LIGATURE]);
        else if (is_among(at, L"\n\r\v\x85\u2028\u2029"))
            end = stpcpy(end, character == 0x2029 ? "\n\n" : "\n");
        else if (character != '\f' && is_space(at))
            end = stpcpy(end, end > clean && end[-1] == ' ' ? "" : " ");
        else if (character == '\f' || !is_invisible(at) || (character == SOFT_HYPHEN && ends_line(after(at))))
            end = mempcpy(end, at, (size_t)(after(at) - at));
    }
    return clean;
}

// A line that is not blank, without the spaces around it. It is empty past the end of the text.
typedef struct {
    const char *start, *end;
    bool is_indented, follows_gap, starts_page;
} Line;

static Line line_from(const char *at) {
    Line line = {0};
    for (int line_ends = 0; *at == ' ' || *at == '\n' || *at == '\f'; at++) {
        line.is_indented = *at == ' ';
        if (*at == '\n' && ++line_ends > 1) line.follows_gap = true;
        if (*at == '\f') line.starts_page = true;
    }
    line.start = at;
    line.end = at + strcspn(at, "\n\f");
    if (line.end > at && line.end[-1] == ' ') line.end--;
    return line;
}

static bool line_matches(Pattern *pattern, Line line) {
    return pattern_matches(pattern, line.start, (size_t)(line.end - line.start));
}

static int columns(const char *start, const char *end) {
    int count = 0;
    for (const char *at = start; at < end && count <= LONG_LINE; at = after(at))
        count += utf8proc_charwidth(character_at(at));
    return count;
}

static bool stops_in_sentence(Line line, Line next) {
    return line.end > line.start && is_lowercase(next.start) && !is_among(before(line.end), L".!?:");
}

// The line after this one, passing over a page number: one beside a form feed, or one alone in mid-sentence.
static Line line_after(Line line) {
    static Pattern page_number = {.source = "^[-–—[ ]*(?:(?i:page) )?(?:\\d{1,4}|[ivx]{2,6})(?: of \\d+)?[-–—\\] ]*$"};
    Line next = line_from(line.end);
    if (!line_matches(&page_number, next)) return next;
    Line later = line_from(next.end);
    bool interrupts = next.follows_gap && later.follows_gap && stops_in_sentence(line, later);
    if (!interrupts && !next.starts_page && !later.starts_page) return next;
    later.starts_page = true;
    return later;
}

static const char *without_bullet(Line line) {
    const char *second = after(line.start);
    return is_among(line.start, L"-*+•◦▪‣●·") && *second == ' ' && second < line.end ? second + 1 : line.start;
}

static bool is_item(Line line) {
    static Pattern numbered = {.source = "^\\d{1,2}[.)] "};
    return without_bullet(line) > line.start || line_matches(&numbered, line);
}

// Whether the next line's first word would have fitted on this line with room to spare.
static bool leaves_room(Line line, Line next) {
    enum { TWO_WIDE_CHARACTERS = 4 }; // such text is wrapped anywhere but before a mark
    int width = columns(line.start, line.end), next_width = columns(next.start, next.end);
    if (is_wide(before(line.end))) return width + TWO_WIDE_CHARACTERS < next_width;
    return 4 * (width + 1 + columns(next.start, next.start + strcspn(next.start, " \n\f"))) < 3 * next_width;
}

static bool is_heading(Line line, Line next) {
    static Pattern unfinished = {.source =
                                     "(?:[-‐\u00AD,;，、；]|\\b(?:a|an|and|at|by|for|from|in|of|on|the|to|with))$"};
    if (heading_label_size(line.start, line.end)) return !line_matches(&unfinished, line);
    return columns(line.start, line.end) < SHORT_LINE && leaves_room(line, next) && !line_matches(&unfinished, line) &&
           !ends_with_abbreviation(line.start, line.end, next.start);
}

static bool ends_paragraph(Line line, Line next, bool is_first) {
    int width = columns(line.start, line.end);
    bool has_ended = ends_with_sentence(line.start, line.end, next.start);
    if (next.starts_page) {
        if (!has_ended && (width >= SHORT_LINE || stops_in_sentence(line, next))) return false;
        if (next.follows_gap) return true;
    } else if (next.follows_gap) {
        return true;
    }
    if (is_item(next)) return has_ended || width < SHORT_LINE || line.end[-1] == ':' || is_item(line);
    if (is_lowercase(next.start)) return false;
    if (width > LONG_LINE) return !ends_with_abbreviation(line.start, line.end, next.start);
    if (has_ended)
        return width < SHORT_LINE || next.is_indented || leaves_room(line, next) ||
               heading_label_size(next.start, next.end);
    return is_first && (is_heading(line, next) || (is_item(line) && width < SHORT_LINE && !next.is_indented));
}

// Prepares the paragraph that ends at `end` for its next line, and returns where that goes.
static char *join(const char *paragraph, char *end, const char *next) {
    static Pattern suspended = {.source = "^(?:and|or|to) \\p{L}+-"}; // as in "pre- and post-war"
    const char *last = before(end);
    if (character_at(last) == SOFT_HYPHEN) return end - (end - last);
    bool is_hyphenated = is_among(last, L"-‐") && last > paragraph && is_spoken(before(last)) && is_spoken(next);
    if (is_hyphenated && !pattern_matches(&suspended, next, strcspn(next, "\n\f")))
        return ends_inside_compound(paragraph, end, next) ? end : end - (end - last);
    if (!is_wide(last) || !is_wide(next)) *end++ = ' ';
    return end;
}

// Returns where the next paragraph goes.
static char *finish(char *paragraph, char *end) {
    if (end > paragraph && character_at(before(end)) == SOFT_HYPHEN) end -= strlen("\u00AD");
    if (end > paragraph && end[-1] == ' ') end--;
    *end = '\0';
    if (has_words(paragraph)) return stpcpy(end, "\n");
    *paragraph = '\0';
    return paragraph;
}

char *text_unwrap(const char *text) {
    OWNED_TEXT char *clean = clean_characters(text);
    char *unwrapped = must_alloc(strlen(clean) + 2), *paragraph = unwrapped, *end = unwrapped;
    for (Line line = line_from(clean), next; *line.start; line = next) {
        bool is_first = end == paragraph;
        const char *start = is_first ? without_bullet(line) : line.start;
        end = mempcpy(end, start, (size_t)(line.end - start));
        *end = '\0';
        next = line_after(line);
        if (!*next.start || ends_paragraph(line, next, is_first))
            paragraph = end = finish(paragraph, end);
        else
            end = join(paragraph, end, next.start);
    }
    return unwrapped;
}
