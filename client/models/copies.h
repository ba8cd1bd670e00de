// The copies that an installed model keeps of its files. They lie in a hidden folder inside its own, and its links lead
// there, so latent deletes no file that it did not write.
#pragma once

#include "proto/util/json.h"

#define COPIES_FOLDER ".copies"

// Copies the files that a model's folder links to and that its description's `sources` list. Fails if one has changed
// since it was described. With `only`, copies just the file of that name, if it is listed.
bool copies_make(const char *folder, const cJSON *sources, const char *only, bool is_shared, Error *error);

// Links each copy into the model's folder, in place of any link of that name.
bool copies_link(const char *folder, Error *error);

// The size of a model's copies.
double copies_bytes(const char *folder);
