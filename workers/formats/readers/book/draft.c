#include "workers/formats/readers/book/draft.h"

#include <stdlib.h>

#include "proto/job/types/contents.h"
#include "workers/formats/text/characters.h"
#include "workers/formats/text/unwrap.h"

bool draft_has_room(Draft *draft, size_t size) {
    return draft->size + size <= (size_t)MAX_BOOK_TEXT_MB << 20 ||
           refuse(draft->error, "%s has more text than the limit of %d MB; split it into volumes", draft->name,
                  MAX_BOOK_TEXT_MB);
}

static void add_block(Draft *draft, const char *text, Block block) {
    if (draft->count == MAX_BOOK_BLOCKS) {
        refuse(draft->error, "%s has more than the limit of %d paragraphs; split it into volumes", draft->name,
               MAX_BOOK_BLOCKS);
        return;
    }
    if (draft->count == draft->capacity) {
        draft->capacity = 2 * draft->capacity + 64;
        draft->blocks = must_resize(draft->blocks, (size_t)draft->capacity, sizeof(Block));
    }
    block.text = must_copy(text);
    if (block.chapter) block.chapter = must_copy(block.chapter);
    draft->blocks[draft->count++] = block;
}

void draft_add_text(Draft *draft, const char *text, Block style) {
    if (!draft_has_room(draft, strlen(text))) return;
    draft->size += strlen(text);
    OWNED_TEXT char *paragraphs = text_unwrap(text);
    for (char *rest = paragraphs; *rest && !draft_failed(draft);) add_block(draft, strsep(&rest, "\n"), style);
}

void draft_add_marker(Draft *draft, Block marker) {
    add_block(draft, "", marker);
}

void draft_truncate(Draft *draft, int count) {
    for (int i = count; i < draft->count; i++) {
        free(draft->blocks[i].text);
        free(draft->blocks[i].chapter);
    }
    draft->count = count;
}

void draft_clear(Draft *draft) {
    draft_truncate(draft, 0);
    free(draft->blocks);
    free(draft->title);
    free(draft->author);
    buffer_clear(&draft->cover);
}

char *title_from(const char *text) {
    OWNED_TEXT char *line = utf8_repair(text, strnlen(text, 1 << 12), NULL);
    for (char *at = line; (at = strpbrk(at, "\r\n\f"));) *at = ' ';
    OWNED_TEXT char *paragraphs = text_unwrap(line);
    size_t size = utf8_complete_length(paragraphs, (size_t)min_int((int)strcspn(paragraphs, "\n"), MAX_TITLE_BYTES));
    return size > 0 ? must_format("%.*s", (int)size, paragraphs) : NULL;
}
