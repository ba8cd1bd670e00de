// Recovers paragraphs from lines, as editors wrap them and as text is copied out of printed pages.
#pragma once

// Takes valid UTF-8. Returns a line for each paragraph that has a letter or a digit, with single spaces and whole
// words, and without bullets, page numbers, ligatures or invisible characters. The caller frees it.
char *text_unwrap(const char *text);
