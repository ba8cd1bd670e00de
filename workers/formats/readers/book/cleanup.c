#include "workers/formats/readers/book/cleanup.h"

#include <ctype.h>
#include <libxml/hash.h>
#include <stdlib.h>

#include "workers/formats/text/characters.h"
#include "workers/formats/text/conventions.h"
#include "workers/formats/text/pattern.h"

static bool matches(Pattern *pattern, const char *text) {
    return pattern_matches(pattern, text, strlen(text));
}

static void drop_blocks(Draft *draft, int first, int end) {
    for (Block *block = draft->blocks + first; block < draft->blocks + end; block++) {
        free(block->chapter);
        *block = (Block){.text = block->text};
        *block->text = '\0';
    }
}

// The index of the first block from `first` on that matches, or the count of the blocks.
static int find_block(const Draft *draft, int first, int end, Pattern *pattern, Span *span) {
    for (int i = first; i < min_int(end, draft->count); i++)
        if (pattern_find(pattern, draft->blocks[i].text, strlen(draft->blocks[i].text), 0, span)) return i;
    return draft->count;
}

static void take_header_field(const Draft *draft, int header_end, Pattern *pattern, char **field) {
    Span span;
    int index = find_block(draft, 0, header_end, pattern, &span);
    if (index == draft->count) return;
    OWNED_TEXT char *value = must_format("%.*s", (int)(span.end - span.start), draft->blocks[index].text + span.start);
    free(*field);
    *field = title_from(value);
}

#define HEADER_VALUE " (.{1,300}?)(?= (?:Author|Editor|Illustrator|Translator|Language|\\w+ [Dd]ate):| \\*{3}|$)"

static void drop_gutenberg_header(Draft *draft, bool has_metadata) {
    enum { CREDIT_BLOCKS = 4 };
    static Pattern start = {.source = "\\*{3} ?START OF TH(?:E|IS) PROJECT GUTENBERG.{0,400}?(?:\\*{3} ?|$)|"
                                      "\\*END\\*? ?THE SMALL PRINT.{0,100}\\*END\\* ?"};
    static Pattern title = {.source = "(?:^| )Title:" HEADER_VALUE}, author = {.source = "(?:^| )Author:" HEADER_VALUE};
    static Pattern credit = {.source = "^(?i:produced by|(?:this )?e-?(?:text|book) (?:was )?(?:prepared|produced) by|"
                                       "transcribed from|note: project gutenberg)"};
    Span span;
    int last = find_block(draft, 0, draft->count, &start, &span);
    if (last == draft->count) return;
    if (!has_metadata) {
        take_header_field(draft, last + 1, &title, &draft->title);
        take_header_field(draft, last + 1, &author, &draft->author);
    }
    drop_blocks(draft, 0, last);
    char *text = draft->blocks[last].text;
    memmove(text, text + span.end, strlen(text + span.end) + 1);
    for (int i = last; (i = find_block(draft, i, last + CREDIT_BLOCKS, &credit, &span)) < draft->count;)
        *draft->blocks[i].text = '\0';
}

static void drop_gutenberg_footer(Draft *draft) {
    static Pattern end = {.source =
                              "\\*{3} ?END OF TH(?:E|IS) PROJECT GUTENBERG|^End of (?i:the |this )?Project Gutenberg"};
    Span span;
    int first = find_block(draft, 0, draft->count, &end, &span);
    if (first == draft->count) return;
    draft->blocks[first].text[span.start] = '\0';
    drop_blocks(draft, first + 1, draft->count);
}

#define ADDRESS "(?:https?://|www\\.)[!-;=?-~]*[A-Za-z0-9/]"

static void drop_marks(Block *block) {
    static Pattern marks[] = {
        {.source = " ?[(<[]" ADDRESS "[])>]| ?\\b" ADDRESS},
        {.source = "\\[Illustration(?:[:.] ?([^][]*+)\\]?|\\])"},
        {.source = " ?\\[(?:Pg|Page) \\w{1,6}\\]|(?<=\\S)\\[\\d{1,3}\\]|^\\[\\d{1,3}\\] "},
    };
    static Pattern emphasis[] = {
        {.source = "(?<![\\w*])\\*{1,3}(?![ *])([^*]{1,600}+)(?<! )\\*{1,3}(?![\\w*])"},
        {.source = "(?<![\\w=])=(?=\\p{L})([^=]{1,200}+)(?<! )=(?![\\w=])"},
        {.source = "(?<!\\w)_{1,2}(?=[^ _])|(?<=[^ _])_{1,2}(?!\\w)"},
    };
    for (int i = 0; i < COUNT_OF(marks); i++) pattern_remove(marks + i, block->text);
    for (int i = 0; block->is_plain && i < COUNT_OF(emphasis); i++) pattern_remove(emphasis + i, block->text);
    static Pattern outer_spaces = {.source = "^ +| +$"};
    pattern_remove(&outer_spaces, block->text);
    if (!has_words(block->text)) *block->text = '\0';
}

bool is_contents_heading(const char *text) {
    static Pattern heading = {.source = "^(?i:(?:table of )?contents|(?:list of )?illustrations|table des matières|"
                                        "inhalt(?:sverzeichnis)?|目 ?[录錄次])[.:]?$"};
    return matches(&heading, text);
}

enum { KEY_BYTES = 200 };

// What an entry and its heading have in common: a number if they have one, and otherwise their letters and digits.
// Returns false for a text that is too long to be either.
static bool key_of(const char *text, char key[static KEY_BYTES + 1]) {
    static Pattern label = {.source = "^(?i:chap(?:ter|\\.) )?((?:\\d{1,3}|[IVXLC]+)(?=[.:]|$)|(?<= )\\w+)"};
    Span span = {0, strlen(text)};
    pattern_find(&label, text, span.end, 0, &span);
    if (span.end > KEY_BYTES) return false;
    char *end = key;
    for (size_t i = span.start; i < span.end; i++)
        if (text[i] & 0x80 || isalnum(text[i])) *end++ = (char)tolower((unsigned char)text[i]);
    *end = '\0';
    return end > key;
}

// Maps each key to the last block that has it. One that cannot be added only leaves an entry to be spoken.
static xmlHashTable *index_blocks(Draft *draft) {
    xmlHashTable *blocks = xmlHashCreate(draft->count);
    char key[KEY_BYTES + 1];
    for (int i = 0; i < draft->count; i++)
        if (key_of(draft->blocks[i].text, key)) xmlHashUpdateEntry(blocks, BAD_CAST key, draft->blocks + i, NULL);
    return blocks;
}

static bool has_page_number(const Block *block) {
    static Pattern page = {
        .source = "[ .](?:\\d{1,4}|[ivx]{1,6}|Frontispiece)$|^(?i:chap(?:ter|\\.)?,? )?(?i:(?:facing )?page)$"};
    const char *end = block->text + strlen(block->text);
    return matches(&page, block->text) && block->text + heading_label_size(block->text, end) < end;
}

static bool is_linked_entry(const Block *block) {
    enum { LONGEST_ROW = 160 };
    return block->is_link || (block->has_link && strlen(block->text) <= LONGEST_ROW);
}

// A short line before one with a page number is the start of that entry, or the title of a part.
static bool leads_to_page_number(const Draft *draft, int index) {
    enum { LONGEST_LINE = 80 };
    const Block *block = draft->blocks + index;
    return index + 1 < draft->count && strlen(block->text) <= LONGEST_LINE && has_page_number(block + 1);
}

// An entry is a link, or has a page number; or in a list with neither, it is a heading that comes again. The list has
// ended where its first entry comes again. Returns the index after its last entry.
static int find_contents_end(const Draft *draft, int heading, xmlHashTable *last_blocks) {
    char first_key[KEY_BYTES + 1] = "", key[KEY_BYTES + 1];
    bool has_references = false;
    int end = heading + 1;
    for (int i = end; i < draft->count; i++) {
        const Block *block = draft->blocks + i;
        if (!*block->text && !block->has_link) continue;
        bool has_key = key_of(block->text, key), refers = is_linked_entry(block) || has_page_number(block);
        if (block->heading || (has_key && !refers && strcmp(key, first_key) == 0)) break;
        const Block *last = has_key ? xmlHashLookup(last_blocks, BAD_CAST key) : NULL;
        bool comes_again = last && last > block;
        if (!refers && !leads_to_page_number(draft, i) && (has_references || !comes_again)) break;
        if (comes_again && !*first_key) strcpy(first_key, key);
        has_references = has_references || refers;
        end = i + 1;
    }
    return end;
}

static void drop_printed_contents(Draft *draft) {
    xmlHashTable *last_blocks = NULL;
    for (int i = 0; i < draft->count; i++) {
        if (!is_contents_heading(draft->blocks[i].text)) continue;
        if (!last_blocks) last_blocks = index_blocks(draft);
        int end = find_contents_end(draft, i, last_blocks);
        for (int dropped = i; end > i + 1 && dropped < end; dropped++) *draft->blocks[dropped].text = '\0';
    }
    xmlHashFree(last_blocks, NULL);
}

// Several paragraphs in a row that are nothing but links are a table of contents too, whatever their heading.
static void drop_lists_of_links(Draft *draft) {
    enum { SHORTEST_LIST = 3 };
    for (int first = 0, end; first < draft->count; first = end + 1) {
        for (end = first; end < draft->count && draft->blocks[end].is_link && !draft->blocks[end].heading;) end++;
        if (end - first >= SHORTEST_LIST) drop_blocks(draft, first, end);
    }
}

void cleanup_draft(Draft *draft, bool has_metadata) {
    drop_gutenberg_header(draft, has_metadata);
    drop_gutenberg_footer(draft);
    for (int i = 0; i < draft->count; i++) drop_marks(draft->blocks + i);
    drop_printed_contents(draft);
    drop_lists_of_links(draft);
}
