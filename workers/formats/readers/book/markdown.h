// Reads Markdown as GitHub writes it, with tables and footnotes, and a title and an author in its front matter.
#pragma once

#include "workers/formats/readers/book/draft.h"

// Takes valid UTF-8.
void markdown_read(Draft *draft, const char *text);
