// Finds the name that a mistyped one was meant to be.
//
//     Suggestion suggestion = {.typed = typed};
//     for (...) suggestion_consider(&suggestion, name);
//     if (suggestion.name) ...
#pragma once

#include "proto/util/base.h"

// The fewest insertions, deletions, substitutions and swaps of neighbours that turn one text into the other.
int edit_distance(const char *a, const char *b);

typedef struct {
    const char *typed;
    const char *name; // the nearest so far, which is borrowed, or NULL while none is near
    int distance;
    bool needs_typo; // a name that only starts with what was typed will not do
} Suggestion;

// Keeps `name` if it is near, and nearer than those before it. Letter case is ignored, and '-' is the same as '_'.
void suggestion_consider(Suggestion *suggestion, const char *name);
