// The hashes of a weight file's tensors, kept under the user's cache folder for one version of that file.
//
// An entry grows by one tensor at a time, so interrupted hashing resumes where it stopped, and a waiting process can
// follow another's progress. Each record has a checksum, and a damaged record is simply computed again.
#pragma once

#include "workers/formats/weights/weight_files.h"

// Opens the file's entry, creating it if necessary. Returns its descriptor, or -1 if the cache cannot be used. A file
// in memory has no entry, because its version does not vouch for its bytes.
int hash_cache_open(const MappedFile *file);

// Loads the hashes that the entry holds beyond `file->hashed_count`, and advances that count.
void hash_cache_read(int entry, MappedFile *file);

// Stores the hash of span `number`. Returns false if the entry cannot be written.
bool hash_cache_write(int entry, const MappedFile *file, int number);
