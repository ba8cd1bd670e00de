#include "workers/formats/readers/book/chapters.h"

#include <stdlib.h>

#include "proto/job/types/contents.h"
#include "workers/formats/readers/book/cleanup.h"
#include "workers/formats/text/characters.h"
#include "workers/formats/text/conventions.h"

enum { HEADING_LEVELS = 6, LONGEST_SUBTITLE = 100 };

static int label_size(const Block *block) {
    return heading_label_size(block->text, block->text + strlen(block->text));
}

// Leaves only blocks with text. Each takes the last chapter that was marked since the one before.
static void remove_markers(Draft *draft) {
    int kept = 0;
    Block *marked = NULL;
    for (int i = 0; i < draft->count; i++) {
        Block *block = draft->blocks + i;
        if (block->chapter) marked = block;
        if (!*block->text) continue;
        char *title = marked && !is_contents_heading(marked->chapter) ? must_copy(marked->chapter) : NULL;
        marked = NULL;
        Block moved = *block;
        free(moved.chapter);
        moved.chapter = title;
        *block = draft->blocks[kept];
        draft->blocks[kept++] = moved;
    }
    draft_truncate(draft, kept);
}

static int count_chapters(const Draft *draft) {
    int count = 0;
    for (int i = 0; i < draft->count; i++) count += draft->blocks[i].chapter != NULL;
    return count;
}

static bool is_book_title(const Draft *draft, const Block *block) {
    return draft->title && strcasecmp(block->text, draft->title) == 0;
}

// The highest level that has two headings, and 0 if none has.
static int chapter_level(const Draft *draft) {
    int counts[HEADING_LEVELS + 1] = {0};
    for (int i = 0; i < draft->count; i++)
        if (!is_book_title(draft, draft->blocks + i)) counts[draft->blocks[i].heading]++;
    for (int level = 1; level <= HEADING_LEVELS; level++)
        if (counts[level] >= 2) return level;
    return 0;
}

// Whether the block after a heading such as "CHAPTER I" names that chapter.
static bool has_subtitle(const Draft *draft, int index) {
    const Block *block = draft->blocks + index, *next = block + 1;
    if (index + 1 == draft->count || label_size(block) == 0 || has_words(block->text + label_size(block))) return false;
    size_t size = strlen(next->text);
    if (size > LONGEST_SUBTITLE || label_size(next) > 0) return false;
    if (next->heading || !next->is_plain) return next->heading;
    bool has_lowercase = false;
    for (const char *at = next->text; *at; at = after(at)) has_lowercase |= is_lowercase(at);
    const char *last = before(next->text + size);
    return is_spoken(last) || (!has_lowercase && !is_wide(next->text) && is_spoken(next->text));
}

static void mark_headings(Draft *draft) {
    int level = chapter_level(draft);
    for (int i = 0; i < draft->count; i++) {
        free(draft->blocks[i].chapter);
        draft->blocks[i].chapter = NULL;
    }
    for (int i = 0; i < draft->count; i++) {
        Block *block = draft->blocks + i;
        bool is_labelled = (block->heading || level == 0) && label_size(block) > 0;
        if (!is_labelled && !(block->heading && block->heading <= level)) continue;
        if (!block->heading) block->heading = 1;
        if (!has_subtitle(draft, i)) {
            block->chapter = title_from(block->text);
            continue;
        }
        Block *subtitle = draft->blocks + ++i;
        if (!subtitle->heading) subtitle->heading = 2;
        bool needs_colon = is_spoken(before(block->text + strlen(block->text)));
        OWNED_TEXT char *both = must_format("%s%s %s", block->text, needs_colon ? ":" : "", subtitle->text);
        block->chapter = title_from(both);
    }
}

// A chapter of nothing but headings, such as a part's title page, becomes the start of the next one.
static void merge_empty_chapters(Draft *draft) {
    Block *start = draft->blocks;
    bool has_body = false;
    for (Block *block = draft->blocks; block < draft->blocks + draft->count; block++) {
        if (block->chapter && has_body) {
            start = block;
            has_body = false;
        } else if (block->chapter && block != start) {
            free(start->chapter);
            start->chapter = block->chapter;
            block->chapter = NULL;
        }
        if (!block->heading) has_body = true;
    }
}

// A lone heading of the highest level, at the very start, is the book's title.
static void find_title(Draft *draft) {
    if (draft->title || draft->blocks[0].heading != 1 || label_size(draft->blocks) > 0) return;
    for (int i = 1; i < draft->count; i++)
        if (draft->blocks[i].heading == 1) return;
    draft->title = title_from(draft->blocks[0].text);
}

static void find_chapters(Draft *draft) {
    find_title(draft);
    if (count_chapters(draft) < 2) mark_headings(draft);
    merge_empty_chapters(draft);
    if (count_chapters(draft) >= 2 && !draft->blocks[0].chapter)
        draft->blocks[0].chapter = title_from(draft->title ? draft->title : draft->blocks[0].text);
}

void chapters_join(Draft *draft, cJSON *fields) {
    remove_markers(draft);
    if (draft->count == 0) {
        refuse(draft->error, "%s holds no text to speak", draft->name);
        return;
    }
    find_chapters(draft);
    int chapters = count_chapters(draft);
    if (chapters > MAX_CHAPTERS)
        refuse(draft->error, "%s has more than the limit of %d chapters; split it into volumes", draft->name,
               MAX_CHAPTERS);
    cJSON *contents = chapters >= 2 ? cJSON_AddArrayToObject(fields, "contents") : NULL;
    Buffer text = {0};
    for (int i = 0; i < draft->count && !draft_failed(draft); i++) {
        const Block *block = draft->blocks + i;
        if (i > 0) buffer_append(&text, "\n\n", 2, draft->error);
        if (contents && block->chapter) {
            cJSON *entry = cJSON_CreateObject();
            json_set_text(entry, "title", block->chapter);
            json_set_number(entry, "start", (double)text.size);
            cJSON_AddItemToArray(contents, entry);
        }
        buffer_append(&text, block->text, strlen(block->text), draft->error);
    }
    if (buffer_append(&text, "", 1, draft->error)) json_set_text(fields, "prompt", text.bytes);
    buffer_clear(&text);
}
