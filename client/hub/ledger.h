// A record of what `latent pull` has added to a repository's folder in the hub's cache, which other tools share.
//
// It is a hidden text file in that folder, to which pulls only append. A line names a file or a link with a stamp of
// its size and time, so one that has since been replaced is no longer ours; or an unfinished download; or a models
// folder that may link there. A line that cannot be written is no error, since a file of unknown origin is merely kept.
//
// `cache` is the repository's folder, and each `path` is one inside it that starts with `cache`.
#pragma once

#include "client/base/string_list.h"

#define INCOMPLETE_SUFFIX ".incomplete"

// A pull holds a shared lock on the repository until its model is installed, and freeing needs an exclusive one. Takes
// flock's `operation`, and returns a descriptor to close, or -1 with errno set.
int ledger_lock(const char *cache, int operation);

void ledger_add_file(const char *cache, const char *path);
void ledger_add_models_folder(const char *cache, const char *models_folder);

// Returns NULL if there is no ledger. The caller frees the text, which the next two take and which may be NULL there.
char *ledger_read(const char *cache);
bool ledger_has_file(const char *ledger, const char *cache, const char *path);
StringList ledger_models_folders(const char *ledger);

// Whether writing `path` would replace nothing of another tool's.
bool ledger_may_claim(const char *cache, const char *path);
