// Reads the text that is piped to `latent ask`, which goes before its prompt.
//
// A script's commands all inherit its standard input, whether or not it is meant for them. So a file that a loop is
// part way through is left alone, and an inherited pipe that stays silent is not waited for.
#pragma once

#include "client/base/arguments.h"

// Returns NULL with no error if there is no such text. The caller frees the result.
char *piped_input_read(const Arguments *arguments, Error *error);
