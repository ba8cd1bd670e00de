// What Unicode's rules do not know of written language: abbreviations, compound words, and how chapters are headed.
// The lists are mostly of English. Each function takes valid UTF-8, from `start` up to `end`.
#pragma once

#include <stdbool.h>

// Whether the text ends with a title, an initial or the like, whose full stop ends no sentence before `next`.
bool ends_with_abbreviation(const char *start, const char *end, const char *next);

// Whether the text ends with a sentence's mark and any closing quotes, and `next` does not carry it on.
bool ends_with_sentence(const char *start, const char *end, const char *next);

// Whether the hyphen that ends the text belongs to a compound that `next` completes, as in well-known. Otherwise it
// only breaks a word. Only those two words decide, so that an edit elsewhere in a book does not change them.
bool ends_inside_compound(const char *start, const char *end, const char *next);

// The size of the label that a heading begins with, such as "CHAPTER IV", "XII" or "Epilogue". It is 0 for any other
// text, such as "Part one of the plan failed."
int heading_label_size(const char *start, const char *end);
