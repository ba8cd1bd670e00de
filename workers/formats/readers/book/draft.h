// A book while it is read. Each format adds blocks, cleanup.h drops what is not to be spoken, and chapters.h makes the
// text and its contents of the rest.
#pragma once

#include "proto/util/buffer.h"

enum { MAX_BOOK_TEXT_MB = 8, MAX_BOOK_BLOCKS = 500000 };

// A paragraph, or with no text a marker.
typedef struct {
    char *text;             // one line, and empty once it has been dropped
    char *chapter;          // the title of a chapter that starts here, or NULL
    int heading;            // its level from 1, or 0
    bool has_link, is_link; // to a place in the book: some of its words, or all
    bool is_plain;          // it had no markup, so it may have marks such as _this_ for emphasis
} Block;

typedef struct {
    const char *name; // of the file
    Error *error;
    Block *blocks;
    int count, capacity;
    size_t size;          // of the text that was added
    char *title, *author; // NULL if the file does not say
    Buffer cover;
} Draft;

static inline bool draft_failed(const Draft *draft) {
    return draft->error->kind != ERROR_NONE;
}

// Refuses the book if so many more bytes of text would pass the limit.
bool draft_has_room(Draft *draft, size_t size);

// Unwraps valid UTF-8, and adds each of its paragraphs as a block like `style`.
void draft_add_text(Draft *draft, const char *text, Block style);

// Adds a block with no text, and copies its `chapter`.
void draft_add_marker(Draft *draft, Block marker);

// Keeps only its first blocks.
void draft_truncate(Draft *draft, int count);
void draft_clear(Draft *draft);

// Valid UTF-8 on one line, cut to the size that a title may have. NULL if it has no words. The caller frees it.
char *title_from(const char *text);
