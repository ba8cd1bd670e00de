// Drops what a narrator would not read: Project Gutenberg's wrapper, a printed table of contents, addresses, and the
// marks of emphasis, pictures, pages and footnotes. Where it is in doubt, the text stays.
#pragma once

#include "workers/formats/readers/book/draft.h"

// The wrapper also gives the title and the author of a file that is not an EPUB.
void cleanup_draft(Draft *draft, bool has_metadata);

// Whether a text is the heading of a table of contents, or of a list of illustrations.
bool is_contents_heading(const char *text);
