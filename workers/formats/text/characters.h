// Steps through valid UTF-8 that ends with a NUL, and classifies the character that starts at a pointer.
#pragma once

#include <stdbool.h>
#include <string.h>
#include <utf8proc.h>
#include <wchar.h>

static inline int32_t character_at(const char *at) {
    int32_t character;
    utf8proc_iterate((const uint8_t *)at, -1, &character);
    return character;
}

static inline const char *after(const char *at) {
    do at++;
    while ((*at & 0xC0) == 0x80);
    return at;
}

static inline const char *before(const char *at) {
    do at--;
    while ((*at & 0xC0) == 0x80);
    return at;
}

static inline bool is_among(const char *at, const wchar_t *characters) {
    return *at && wcschr(characters, character_at(at));
}

static inline bool is_space(const char *at) {
    return is_among(at, L"\t\n\v\f\r\x1C\x1D\x1E\x1F\x85\u2028\u2029") ||
           utf8proc_category(character_at(at)) == UTF8PROC_CATEGORY_ZS;
}

static inline bool is_spoken(const char *at) {
    return strchr("LN", *utf8proc_category_string(character_at(at)));
}

// Wide scripts put no spaces between words, except for Korean.
static inline bool is_wide(const char *at) {
    int32_t character = character_at(at);
    return utf8proc_charwidth(character) == 2 && !(character >= 0xAC00 && character <= 0xD7A3);
}

static inline bool is_lowercase(const char *at) {
    return utf8proc_category(character_at(at)) == UTF8PROC_CATEGORY_LL;
}

static inline bool has_words(const char *text) {
    while (*text && !is_spoken(text)) text = after(text);
    return *text != '\0';
}
