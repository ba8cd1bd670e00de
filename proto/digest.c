#include "proto/digest.h"

#include <sodium.h>
#include <stdlib.h>
#include <string.h>

__attribute__((constructor)) static void start_sodium(void) {
    if (sodium_init() < 0) abort();
}

static Digest spell(const uint8_t *bytes) {
    Digest digest;
    sodium_bin2hex(digest.hex, sizeof digest.hex, bytes, DIGEST_LENGTH / 2);
    return digest;
}

Digest digest_of(const void *bytes, size_t size) {
    uint8_t hash[crypto_hash_sha256_BYTES];
    crypto_hash_sha256(hash, bytes, size);
    return spell(hash);
}

Digest digest_random(void) {
    uint8_t bytes[DIGEST_LENGTH / 2];
    randombytes_buf(bytes, sizeof bytes);
    return spell(bytes);
}

bool is_digest(const char *text) {
    return text && strspn(text, "0123456789abcdef") == DIGEST_LENGTH && !text[DIGEST_LENGTH];
}

uint32_t random_word(void) {
    return randombytes_random();
}
