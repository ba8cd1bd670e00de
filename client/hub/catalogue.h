// Short names for published checkpoints.
#pragma once

typedef struct {
    const char *name, *repository, *family, *size, *licence, *summary;
    const char *files;                         // as --files takes them; NULL for the usual choice
    const char *base;                          // the name of the entry that it borrows from, or NULL
    const char *part_repository, *part_folder; // a second repository, and where in the model's folder it goes
} Published;

// Ends with one that has no name.
extern const Published CATALOGUE[];

// By its name or, if it is the usual choice of files from that, by its repository. NULL if there is none.
const Published *catalogue_find(const char *typed);
