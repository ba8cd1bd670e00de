#include "client/job/uploads.h"

#include <search.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>

#include "proto/job/job.h"
#include "proto/util/digest.h"
#include "proto/util/file.h"

enum { GROUP_BYTES = 32 << 20 };

typedef struct {
    Digest digest;
    char source[]; // a path, or the file itself in base64
} Upload;

static int compare_uploads(const void *a, const void *b) {
    return strcmp(((const Upload *)a)->source, ((const Upload *)b)->source);
}

bool uploads_flush(Uploads *uploads, Error *error) {
    if (!uploads->sizes) return true;
    OWNED_MESSAGE Message *request = message_new(MESSAGE_UPLOAD_MANY);
    json_set(request->header, "sizes", json_move(&uploads->sizes));
    bool is_built = message_add_bytes(request, "data", uploads->waiting.bytes, uploads->waiting.size, error);
    buffer_clear(&uploads->waiting);
    OWNED_MESSAGE Message *answer = is_built ? connection_request(uploads->connection, request, error) : NULL;
    return answer != NULL;
}

static char *read_file(const char *path, size_t *size, Error *error) {
    return file_read(path, MAX_INPUT_BYTES, size, error);
}

static char *read_base64(const char *text, size_t *size, Error *error) {
    char *bytes = must_copy(text); // it is longer than what it spells
    size_t length = strlen(text);
    if (sodium_base642bin((uint8_t *)bytes, length, text, length, NULL, size, NULL, sodium_base64_VARIANT_ORIGINAL)) {
        free(bytes);
        fault(error, "cannot decode a file that latent-worker printed");
        return NULL;
    }
    return bytes;
}

// Each returns a file's bytes, for the caller to free.
typedef char *Reader(const char *source, size_t *size, Error *error);

static bool add_file(Uploads *uploads, Upload *upload, Reader *reader, Error *error) {
    size_t size;
    OWNED_TEXT char *bytes = reader(upload->source, &size, error);
    if (!bytes) return false;
    upload->digest = digest_of(bytes, size);
    bool fits = uploads->waiting.size + size <= GROUP_BYTES && cJSON_GetArraySize(uploads->sizes) < MAX_UPLOAD_FILES;
    if (!fits && !uploads_flush(uploads, error)) return false;
    if (!uploads->sizes) { // the first file may be very large, and is not copied
        uploads->sizes = cJSON_CreateArray();
        uploads->waiting = (Buffer){bytes, size, size};
        bytes = NULL;
    } else if (!buffer_append(&uploads->waiting, bytes, size, error)) {
        return false;
    }
    return cJSON_AddItemToArray(uploads->sizes, cJSON_CreateNumber((double)size));
}

static const char *include(Uploads *uploads, const char *source, Reader *reader, Error *error) {
    Upload *fresh = must_alloc(sizeof *fresh + strlen(source) + 1);
    strcpy(fresh->source, source);
    Upload *const *node = tsearch(fresh, &uploads->added, compare_uploads);
    bool is_new = node && *node == fresh;
    if (!is_new) free(fresh);
    if (!node) fault(error, "out of memory for the list of files");
    return node && (!is_new || add_file(uploads, *node, reader, error)) ? (*node)->digest.hex : NULL;
}

const char *uploads_include(Uploads *uploads, const char *path, Error *error) {
    return include(uploads, path, read_file, error);
}

const char *uploads_include_base64(Uploads *uploads, const char *text, Error *error) {
    return include(uploads, text, read_base64, error);
}

void uploads_release(Uploads *uploads) {
    tdestroy(uploads->added, free);
    buffer_clear(&uploads->waiting);
    json_free(&uploads->sizes);
}
