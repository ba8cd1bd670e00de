// Reads a chat's messages: from a terminal with libedit's editing and history, and otherwise as plain lines.
//
// A message is one line, one paste, or the lines between two """.
#pragma once

#include "proto/util/error.h"

typedef struct LineEditor LineEditor;

// SIGINT and SIGTERM must be blocked already, as a Connection leaves them. Close the editor even after a failure.
bool line_editor_open(LineEditor **editor, const char *history_path, Error *error);
void line_editor_close(LineEditor *editor);

bool line_editor_is_interactive(const LineEditor *editor);

// Returns valid UTF-8, which the caller frees, or NULL with no error at the end of the input. On a terminal, Ctrl-C
// discards what was typed and gives "".
char *line_editor_read(LineEditor *editor, Error *error);
