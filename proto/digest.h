// SHA-256 in hexadecimal, which names input files and tells results and requests apart; and random keys.
#pragma once

#include "proto/base.h"

enum { DIGEST_LENGTH = 64 };

typedef struct {
    char hex[DIGEST_LENGTH + 1];
} Digest;

Digest digest_of(const void *bytes, size_t size);
Digest digest_random(void);
bool is_digest(const char *text);

uint32_t random_word(void);
