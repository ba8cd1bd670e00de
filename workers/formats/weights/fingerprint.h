// The fingerprint that identifies a model's weights, whatever their location and sharding.
//
// The hash is XXH3, which keeps up with any disk. It tells weights apart and finds damage, but proves nothing against
// someone who crafts a file to collide.
#pragma once

#include "proto/util/digest.h"
#include "workers/formats/weights/weight_files.h"

// A progress callback, called every few milliseconds with the bytes hashed so far and the total to hash. Returning
// false stops the work.
typedef struct {
    bool (*report)(void *context, size_t done, size_t total); // may be NULL
    void *context;
} HashWatcher;

// Hashes the name, type, shape and every byte of each tensor, including inherited ones. If the cache is writable, each
// version of a file on a disk is read only once. Returns NULL on failure. The caller frees the result.
char *weight_files_fingerprint(WeightFiles *weights, HashWatcher watcher, Error *error);

// As weight_files_find_changed, and also hashes the files in memory again, if they have been fingerprinted.
// `should_stop`, which may be NULL, is polled only so that a worker renews its lease. The hashing always completes.
const char *weight_files_verify(WeightFiles *weights, bool (*should_stop)(void *context), void *context);

// Of a file whose weights have been fingerprinted. Two files with the same digest can stand in for each other.
Digest weight_file_digest(const MappedFile *file);

// The fingerprint that release 0.1.0 gave its jobs and results, which covers only a sample of the values. The caller
// frees it.
char *weight_files_sampled_fingerprint(const WeightFiles *weights);
bool fingerprint_is_sampled(const char *fingerprint);
