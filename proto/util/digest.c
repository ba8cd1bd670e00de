#include "proto/util/digest.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

__attribute__((constructor)) static void start_sodium(void) {
    if (sodium_init() < 0) abort();
}

static Digest to_hex(const uint8_t *bytes) {
    Digest digest;
    sodium_bin2hex(digest.hex, sizeof digest.hex, bytes, DIGEST_LENGTH / 2);
    return digest;
}

Digest digest_of(const void *bytes, size_t size) {
    uint8_t hash[crypto_hash_sha256_BYTES];
    crypto_hash_sha256(hash, bytes, size);
    return to_hex(hash);
}

bool digest_of_file(const char *path, Digest *digest, size_t *size) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0) return false;
    struct stat status;
    Digester digester = digester_new();
    *size = 0;
    bool is_read =
        fstat(descriptor, &status) == 0 && digester_read(&digester, descriptor, size, (size_t)status.st_size);
    close(descriptor);
    *digest = digester_result(digester);
    return is_read;
}

Digester digester_new(void) {
    Digester digester;
    crypto_hash_sha256_init(&digester);
    return digester;
}

void digester_add(Digester *digester, const void *bytes, size_t size) {
    crypto_hash_sha256_update(digester, bytes, size);
}

bool digester_read(Digester *digester, int descriptor, size_t *offset, size_t size) {
    char block[1 << 16];
    for (size_t end = *offset + size; *offset < end;) {
        ssize_t count =
            pread(descriptor, block, end - *offset < sizeof block ? end - *offset : sizeof block, (off_t)*offset);
        if (count == 0) errno = ENODATA;
        if (count <= 0) return false;
        digester_add(digester, block, (size_t)count);
        *offset += (size_t)count;
    }
    return true;
}

Digest digester_result(Digester digester) {
    uint8_t hash[crypto_hash_sha256_BYTES];
    crypto_hash_sha256_final(&digester, hash);
    return to_hex(hash);
}

Digest digest_random(void) {
    uint8_t bytes[DIGEST_LENGTH / 2];
    randombytes_buf(bytes, sizeof bytes);
    return to_hex(bytes);
}

uint64_t digest_start(const char *hex) {
    char digits[17] = {0};
    return strtoull(memcpy(digits, hex, sizeof digits - 1), NULL, 16);
}

bool is_digest(const char *text) {
    return text && strspn(text, "0123456789abcdef") == DIGEST_LENGTH && !text[DIGEST_LENGTH];
}

uint32_t random_u32(void) {
    return randombytes_random();
}

Digest file_stamp(const struct stat *status) {
    int64_t values[] = {status->st_size, status->st_mtim.tv_sec, status->st_mtim.tv_nsec};
    return digest_of(values, sizeof values);
}
