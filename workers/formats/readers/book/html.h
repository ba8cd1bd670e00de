// Takes the words of an HTML or XHTML document, as a reader of the page would see them.
#pragma once

#include <libxml/hash.h>

#include "workers/formats/readers/book/draft.h"
#include "workers/formats/readers/book/markup.h"

// `chapters` holds the titles of those that start at an element, by the document's `path` and the element's id. It may
// be NULL.
void html_add_document(Draft *draft, const xmlDoc *document, xmlHashTable *chapters, const char *path);

// Reads a book that is one file of valid UTF-8, with the title and the author in its head.
void html_read(Draft *draft, const char *text);
