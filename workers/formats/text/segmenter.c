// Filling each segment in turn would let one longer word move every later cut of its paragraph. Instead each boundary
// has a rank, and a text that is too long is cut at its highest boundary, and then each side likewise. A boundary
// ranks by the number of words on its two sides, so short sentences stay together and a replaced word changes no rank.
#include "workers/formats/text/segmenter.h"

#include <stdlib.h>
#include <unicode/ubrk.h>
#include <xxhash.h>

#include "workers/formats/text/characters.h"
#include "workers/formats/text/conventions.h"
#include "workers/formats/text/unwrap.h"

// English and Chinese are both spoken at about 15 bytes a second.
enum { SEGMENT_BYTES = 300, LONGEST_SENTENCE = 600 };

// A text is cut into the largest of these that make it fit.
typedef enum { UNIT_SENTENCE, UNIT_CLAUSE, UNIT_WORD, UNIT_GRAPHEME, UNIT_CHARACTER } Unit;

typedef struct {
    const char *at;
    uint64_t rank;
    bool is_cut;
} Boundary;

// The first and the last are the ends of the text.
typedef struct {
    Boundary *items;
    int count, capacity;
} Boundaries;

typedef struct {
    Prose *prose;
    UBreakIterator *sentences, *graphemes;
    UErrorCode status;
} Segmenter;

static void add_boundary(Boundaries *list, const char *at) {
    if (list->count == list->capacity) {
        list->capacity = 2 * list->capacity + 8;
        list->items = must_resize(list->items, (size_t)list->capacity, sizeof(Boundary));
    }
    list->items[list->count++] = (Boundary){.at = at};
}

static bool opens(const char *at) {
    utf8proc_category_t category = utf8proc_category(character_at(at));
    return category == UTF8PROC_CATEGORY_PS || category == UTF8PROC_CATEGORY_PI;
}

// Unicode's rules also end a sentence inside an address, and before the lowercase of `"Why?" she asked`. Where no space
// follows a sentence, they give it the next one's opening quote, and they take away a closing quote that follows a
// space. Returns NULL if no sentence begins here.
static const char *sentence_start(const char *previous, const char *at, const char *end) {
    while (is_among(at, L"”’»›)") && *after(at) == ' ' && after(at) + 1 < end) at = after(at) + 1;
    while (at > previous && opens(before(at))) at = before(at);
    if (at <= previous || (at[-1] != ' ' && !is_wide(before(at)) && !is_wide(opens(at) ? after(at) : at))) return NULL;
    return is_lowercase(at) || ends_with_abbreviation(previous, at, at) ? NULL : at;
}

static void find_by_unicode(Segmenter *segmenter, Boundaries *list, const char *end, Unit unit) {
    UBreakIterator *iterator = unit == UNIT_SENTENCE ? segmenter->sentences : segmenter->graphemes;
    const char *start = list->items[0].at;
    UText text = UTEXT_INITIALIZER;
    ubrk_setUText(iterator, utext_openUTF8(&text, start, end - start, &segmenter->status), &segmenter->status);
    for (int32_t offset; U_SUCCESS(segmenter->status) && (offset = ubrk_next(iterator)) != UBRK_DONE;) {
        const char *at = start + offset;
        if (at < end && unit == UNIT_SENTENCE) at = sentence_start(list->items[list->count - 1].at, at, end);
        if (at && at < end) add_boundary(list, at);
    }
    utext_close(&text);
}

static bool starts_clause(const char *start, const char *at) {
    enum { MAX_CLOSERS = 4 };
    const char *mark = before(at);
    bool is_spaced = *mark == ' ';
    if (!is_spaced && !is_spoken(at) && !opens(at)) return false;
    for (int i = 0; i <= MAX_CLOSERS && mark > start && is_among(mark, L" \"')]_*”’」』）》"); i++) mark = before(mark);
    if (is_among(mark, L"—…，；：、") || (*mark == '-' && mark > start && mark[-1] == '-')) return true;
    return is_among(mark, L",;:!?–،؛") && (is_spaced || is_wide(at));
}

static bool holds_words(const char *start, const char *end) {
    while (start < end && !is_spoken(start)) start = after(start);
    return start < end;
}

// Marks alone, such as an ellipsis, stay with the words before them, or at the very start with those after.
static void keep_marks_with_words(Boundaries *list) {
    int kept = 1;
    bool has_seen_words = false;
    for (int i = 1; i < list->count - 1; i++) {
        const Boundary *boundary = list->items + i;
        has_seen_words = has_seen_words || holds_words(boundary[-1].at, boundary->at);
        if (has_seen_words && holds_words(boundary->at, boundary[1].at)) list->items[kept++] = *boundary;
    }
    list->items[kept] = list->items[list->count - 1];
    list->count = kept + 1;
}

static Boundaries find_boundaries(Segmenter *segmenter, const char *start, const char *end, Unit unit) {
    Boundaries list = {0};
    add_boundary(&list, start);
    if (unit == UNIT_SENTENCE || unit == UNIT_GRAPHEME)
        find_by_unicode(segmenter, &list, end, unit);
    else
        for (const char *at = after(start); at < end; at = after(at))
            if (unit == UNIT_CLAUSE ? starts_clause(start, at) : unit == UNIT_CHARACTER || at[-1] == ' ')
                add_boundary(&list, at);
    add_boundary(&list, end);
    if (unit <= UNIT_WORD) keep_marks_with_words(&list);
    return list;
}

// A wide character counts as a word. A hash of the text breaks ties.
static uint64_t rank_of(const char *start, const char *end) {
    uint64_t words = 0;
    for (const char *at = start; at < end; at = after(at)) words += *at == ' ' || is_wide(at);
    return words << 32 | (uint32_t)XXH3_64bits(start, (size_t)(end - start));
}

static int size_of(const char *start, const char *end) {
    return (int)(end - start) - (end[-1] == ' ');
}

// A boundary is cut if the text between the nearest higher ones is too long. Among equals, as in a sentence that is
// repeated, segments are filled from the left.
static bool must_cut(const Boundaries *list, int index) {
    const Boundary *own = list->items + index, *left = own - 1, *right = own + 1, *last = list->items + list->count - 1;
    while (size_of(left->at, right->at) <= SEGMENT_BYTES) {
        if (left > list->items && (left->rank < own->rank || (left->rank == own->rank && !left->is_cut)))
            left--;
        else if (right < last && right->rank < own->rank)
            right++;
        else
            return false;
    }
    return true;
}

static void add_text(Segmenter *segmenter, const char *start, const char *end, Unit unit) {
    int size = size_of(start, end);
    if (size <= (unit == UNIT_CLAUSE ? LONGEST_SENTENCE : SEGMENT_BYTES)) {
        if (size > 0) prose_add(segmenter->prose, start, size, *end == '\0');
        return;
    }
    Boundaries list = find_boundaries(segmenter, start, end, unit);
    for (int i = 1; i < list.count - 1; i++) list.items[i].rank = rank_of(list.items[i - 1].at, list.items[i + 1].at);
    for (int i = 1; i < list.count; i++) {
        list.items[i].is_cut = i == list.count - 1 || must_cut(&list, i);
        if (!list.items[i].is_cut) continue;
        add_text(segmenter, start, list.items[i].at, unit + 1);
        start = list.items[i].at;
    }
    free(list.items);
}

bool prose_add_split(Prose *prose, const char *text, Error *error) {
    // The root locale, so that the machine's own does not matter.
    Segmenter segmenter = {prose, .status = U_ZERO_ERROR};
    segmenter.sentences = ubrk_open(UBRK_SENTENCE, "", NULL, 0, &segmenter.status);
    segmenter.graphemes = ubrk_open(UBRK_CHARACTER, "", NULL, 0, &segmenter.status);
    OWNED_TEXT char *paragraphs = text_unwrap(text);
    for (char *rest = paragraphs; *rest && U_SUCCESS(segmenter.status);) {
        const char *paragraph = strsep(&rest, "\n");
        add_text(&segmenter, paragraph, paragraph + strlen(paragraph), UNIT_SENTENCE);
    }
    ubrk_close(segmenter.sentences);
    ubrk_close(segmenter.graphemes);
    return U_SUCCESS(segmenter.status) ||
           fault(error, "cannot find the text's sentences: ICU says %s", u_errorName(segmenter.status));
}
