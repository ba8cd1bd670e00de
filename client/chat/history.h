// The file of what was typed in earlier chats: a JSON string on each line. Entries are appended, so that chats which
// run at once lose none. A failure is only a warning, since a chat can do without.
#pragma once

#include "client/base/string_list.h"

enum { HISTORY_ENTRIES = 1000 };

// Returns the entries, oldest first. A file that has grown to twice HISTORY_ENTRIES is cut to its last lines.
StringList history_read(const char *path);

bool history_append(const char *path, const char *entry);
