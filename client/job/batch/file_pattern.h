// Finds the files that a pattern or a folder stands for.
//
// A pattern is a shell's, with ~ and {a,b}, and a component ** stands for any number of folders. Its extension matches
// in any letter case. Hidden files and folders are found only by a component that starts with a dot.
#pragma once

#include "client/base/string_list.h"
#include "proto/util/error.h"

typedef struct {
    StringList named;      // the files that a pattern matched
    StringList in_folders; // those under a folder that a pattern matched, at any depth
} FoundFiles;

// Adds the pattern's files. It is an error if there are none. The name of an existing file is not read as a pattern.
bool file_pattern_expand(const char *pattern, FoundFiles *found, Error *error);
void found_files_clear(FoundFiles *found);
