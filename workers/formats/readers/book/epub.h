// Reads an EPUB 2 or 3: the documents of its spine, the chapters of its navigation, its title, author and cover.
#pragma once

#include "workers/formats/input/reader.h"
#include "workers/formats/readers/book/draft.h"

// Refuses any other ZIP archive by name, and a book with DRM.
void epub_read(Draft *draft, InputFile file);
