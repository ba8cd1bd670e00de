// The tables of a byte-level BPE tokenizer, read from a model folder.
#pragma once

#include "proto/error.h"

typedef struct {
    char *bytes; // NULL for an id that the tokenizer lacks
    int size;
    bool special;
} Token;

typedef struct {
    int32_t left, right, merged;
    int32_t rank;
} Merge;

typedef struct {
    Token *tokens;
    int token_count;
    int32_t byte_ids[256]; // -1 for a byte that has no token
    int32_t *added_ids;    // tokens that cut the raw text wherever they stand
    int added_count;
    Merge *merges; // sorted by left and right
    int merge_count;
} Vocabulary;

// Qwen2's rule for cutting text into words, as tokenizer.json spells it.
#define QWEN2_SPLIT_PATTERN                                               \
    "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}| " \
    "?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

// Checks only that the files are there.
bool vocabulary_exists(const char *folder, Error *error);

// From tokenizer.json, or else vocab.json, merges.txt and tokenizer_config.json. Clear it even after a failure.
bool vocabulary_load(Vocabulary *vocabulary, const char *folder, Error *error);
void vocabulary_clear(Vocabulary *vocabulary);

// The rule that joins two adjacent ids, or NULL.
const Merge *vocabulary_merge(const Vocabulary *vocabulary, int32_t left, int32_t right);
