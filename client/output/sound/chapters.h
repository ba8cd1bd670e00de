// Saves a book as a folder with a file for each chapter, named as in "03 The Storm.mp3".
#pragma once

#include "client/connection/connection.h"

typedef struct {
    const char *path; // ends in a slash
    const char *format;
    bool may_replace; // files that are in the way
} ChapterFolder;

// Refuses if a file is in the way of a job that has these fields. Call this before the job, which may take hours.
bool chapter_folder_check(ChapterFolder folder, const cJSON *fields, Error *error);

// `answer` is that of sound_request. A file that is there already with the same contents is not in the way. No file
// gets its name until all are written.
bool chapter_folder_save(ChapterFolder folder, Connection *connection, const Message *answer, Error *error);
