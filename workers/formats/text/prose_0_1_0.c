#include "workers/formats/text/prose_0_1_0.h"

#include <fnmatch.h>

#include "workers/formats/text/characters.h"

// English and Chinese are both spoken at about 15 bytes a second. No hard-wrapped line is as long as LONG_LINE.
enum { SEGMENT_BYTES = 300, LONGEST_SENTENCE = 600, LONG_LINE = 160, MAX_CLOSERS = 4, LONGEST_ABBREVIATION = 6 };

#define ABBREVIATIONS "@(Mr|Mrs|Ms|Dr|Prof|St|Mt|Jr|Sr|Capt|Col|Gen|Rev|No|vs|cf|e.g|i.e|[A-HJ-Z]|[A-Z].[A-Z])"

typedef enum { BREAK_CHARACTER, BREAK_WORD, BREAK_CLAUSE, BREAK_SENTENCE } Break;

static bool follows_abbreviation(const char *start, const char *dot) {
    const char *word = dot;
    while (word > start && dot - word <= LONGEST_ABBREVIATION && !strchr(" (\"", word[-1]) && word[-1] > 0) word--;
    OWNED_TEXT char *spelt = must_format("%.*s", (int)(dot - word), word);
    return fnmatch(ABBREVIATIONS, spelt, FNM_EXTMATCH) == 0;
}

#define CLOSERS L"\"')]_*”’」』）》"

// How good a place to cut `at` is, in unwrapped text that begins at `start`.
static Break break_at(const char *start, const char *at) {
    const char *mark = before(at);
    for (int i = 0; i < MAX_CLOSERS && mark > start && is_among(mark, CLOSERS); i++) mark = before(mark);
    if (is_among(at, CLOSERS L"。！？…") || (*at && *at != ' ' && !is_wide(mark))) return BREAK_CHARACTER;
    bool goes_on = *at == ' ' && utf8proc_category(character_at(at + 1)) == UTF8PROC_CATEGORY_LL;
    if (is_among(mark, L".!?…。！？") && !goes_on && !(*mark == '.' && follows_abbreviation(start, mark)))
        return BREAK_SENTENCE;
    return is_among(mark, L",;:—，；：、") ? BREAK_CLAUSE : BREAK_WORD;
}

// The last of the best breaks within a segment's length, unless the first sentence ends a little later.
static const char *segment_end(const char *start) {
    const char *end = start + strnlen(start, SEGMENT_BYTES + 1);
    if (end - start <= SEGMENT_BYTES) return end;
    Break best = BREAK_CHARACTER;
    for (const char *at = after(start); at - start <= LONGEST_SENTENCE; at = after(at)) {
        Break kind = *at ? break_at(start, at) : BREAK_SENTENCE;
        bool fits = at - start <= SEGMENT_BYTES;
        if (!fits && best == BREAK_SENTENCE) break;
        if (kind >= (fits ? best : BREAK_SENTENCE)) {
            best = kind;
            end = at;
        }
        if (!*at) break;
    }
    return end;
}

static void add_paragraph(Prose *prose, const char *text) {
    const char *first = text;
    while (*first && !is_spoken(first)) first = after(first);
    while (*first && *text) {
        const char *end = segment_end(text);
        prose_add(prose, text, (int)(end - text), !*end);
        text = *end == ' ' ? end + 1 : end;
    }
}

// Adds a line to the paragraph that ends at `end`, with each run of whitespace as one space. Returns the new end.
static char *join_line(const char *paragraph, char *end, const char *line, const char *line_end) {
    bool is_hyphenated = end - paragraph > 1 && end[-1] == '-' && is_spoken(before(end - 1));
    bool wants_space = end > paragraph && !is_hyphenated && !(is_wide(before(end)) && is_wide(line));
    for (const char *at = line; at < line_end; at = after(at)) {
        if (wants_space && !is_space(at)) *end++ = ' ';
        wants_space = is_space(at);
        if (!wants_space) end = mempcpy(end, at, (size_t)(after(at) - at));
    }
    *end = '\0';
    return end;
}

// A paragraph ends at an empty line; or with a sentence, at the end of a long line or before an indented one.
void prose_add_split_0_1_0(Prose *prose, const char *text) {
    OWNED_TEXT char *paragraph = must_alloc(strlen(text) + 1);
    char *end = paragraph;
    bool was_long = false;
    for (const char *line = text; *line;) {
        const char *line_end = line + strcspn(line, "\r\n"), *first = line;
        while (first < line_end && is_space(first)) first = after(first);
        if (first == line_end ||
            ((was_long || first > line) && end > paragraph && break_at(paragraph, end) == BREAK_SENTENCE)) {
            add_paragraph(prose, paragraph);
            end = paragraph;
            *end = '\0';
        }
        end = join_line(paragraph, end, first, line_end);
        was_long = line_end - first > LONG_LINE;
        line = line_end + (strncmp(line_end, "\r\n", 2) == 0 ? 2 : strnlen(line_end, 1));
    }
    add_paragraph(prose, paragraph);
}
