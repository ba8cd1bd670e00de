#include "workers/formats/weights/hash_cache.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "proto/settings/environment.h"
#include "proto/settings/sources.h"
#include "proto/util/file.h"

enum { UNUSED_SECONDS = 90 * 86400, RECORDS_AT_ONCE = 256 };

typedef struct {
    XXH128_canonical_t hash;
    XXH64_canonical_t check;
} Record;

// Each of a file's state dicts has an entry of its own.
static XXH128_hash_t hash_of_version(const MappedFile *file) {
    FileVersion version = file_version(&file->status);
    return XXH3_128bits_withSeed(version.text, strlen(version.text), file->layout);
}

// The checksum binds a hash to its span and to the file's version.
static Record record_of(const MappedFile *file, const Span *span, XXH128_hash_t hash) {
    uint64_t values[] = {hash.low64, hash.high64, span->offset, span->size};
    Record record;
    XXH128_canonicalFromHash(&record.hash, hash);
    XXH64_canonicalFromHash(&record.check, XXH3_64bits_withSeed(values, sizeof values, hash_of_version(file).low64));
    return record;
}

static void remove_unused(const char *folder) {
    OWNED_JSON cJSON *names = folder_list(folder, "*.xxh128", &(Error){0});
    const cJSON *name;
    cJSON_ArrayForEach (name, names) {
        OWNED_TEXT char *path = path_from(folder, name->valuestring);
        struct stat status;
        if (stat(path, &status) == 0 && time(NULL) - status.st_mtime > UNUSED_SECONDS)
            (void)unlink(path); // another process may have been first
    }
}

int hash_cache_open(const MappedFile *file) {
    if (file->is_in_memory) return -1;
    OWNED_TEXT char *folder = user_path("XDG_CACHE_HOME", ".cache", "latentd/hashes");
    if (!folder) return -1;
    XXH128_hash_t name = hash_of_version(file);
    OWNED_TEXT char *path = must_format("%s/%016" PRIx64 "%016" PRIx64 ".xxh128", folder, name.high64, name.low64);
    int entry = open(path, O_RDWR | O_CLOEXEC);
    if (entry >= 0) {
        (void)futimens(entry, NULL); // marks it as used; at worst it is removed early
        return entry;
    }
    if (errno != ENOENT) return open(path, O_RDONLY | O_CLOEXEC);
    if (!folder_make(folder, 0700, &(Error){0})) return -1;
    remove_unused(folder);
    return open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
}

void hash_cache_read(int entry, MappedFile *file) {
    Record records[RECORDS_AT_ONCE];
    while (entry >= 0 && file->hashed_count < file->span_count) {
        ssize_t size = pread(entry, records, sizeof records, (off_t)sizeof(Record) * file->hashed_count);
        if (size < (ssize_t)sizeof(Record)) return;
        for (size_t i = 0; i < (size_t)size / sizeof(Record) && file->hashed_count < file->span_count; i++) {
            Span *span = &file->spans[file->hashed_count];
            span->hash = XXH128_hashFromCanonical(&records[i].hash);
            Record expected = record_of(file, span, span->hash);
            if (memcmp(&expected, &records[i], sizeof expected) != 0) return;
            file->hashed_count++;
        }
    }
}

bool hash_cache_write(int entry, const MappedFile *file, int number) {
    Record record = record_of(file, &file->spans[number], file->spans[number].hash);
    return entry >= 0 && pwrite(entry, &record, sizeof record, (off_t)sizeof record * number) == sizeof record;
}
