// SHA-256 digests in hexadecimal, which name input files and identify results and requests, and random values.
#pragma once

#include <sodium.h>

#include "proto/util/base.h"

enum { DIGEST_LENGTH = 64 };

typedef struct {
    char hex[DIGEST_LENGTH + 1];
} Digest;

Digest digest_of(const void *bytes, size_t size);

// Returns false, with errno set, if the file cannot be read.
bool digest_of_file(const char *path, Digest *digest, size_t *size);

// The state of an incremental hash.
typedef crypto_hash_sha256_state Digester;
Digester digester_new(void);
void digester_add(Digester *digester, const void *bytes, size_t size);
bool digester_read(Digester *digester, int descriptor, size_t *offset, size_t size); // advances the offset
Digest digester_result(Digester digester);

Digest digest_random(void);
bool is_digest(const char *text);

// The first 64 bits of a digest, as a number.
uint64_t digest_start(const char *hex);

uint32_t random_u32(void);

// A digest of a file's size and modification time.
struct stat;
Digest file_stamp(const struct stat *status);
