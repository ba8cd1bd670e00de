#include "client/job/uploads.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "proto/job/job.h"
#include "proto/util/digest.h"
#include "proto/util/file.h"

enum { GROUP_BYTES = 32 << 20 };

typedef struct {
    Digest digest;
    char path[];
} Upload;

static int compare_uploads(const void *a, const void *b) {
    return strcmp(((const Upload *)a)->path, ((const Upload *)b)->path);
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

static bool add_file(Uploads *uploads, Upload *upload, Error *error) {
    size_t size;
    OWNED_TEXT char *bytes = file_read(upload->path, MAX_INPUT_BYTES, &size, error);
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

const char *uploads_include(Uploads *uploads, const char *path, Error *error) {
    Upload *fresh = must_alloc(sizeof *fresh + strlen(path) + 1);
    strcpy(fresh->path, path);
    Upload *const *node = tsearch(fresh, &uploads->added, compare_uploads);
    bool is_new = node && *node == fresh;
    if (!is_new) free(fresh);
    if (!node) fault(error, "out of memory for the list of files");
    return node && (!is_new || add_file(uploads, *node, error)) ? (*node)->digest.hex : NULL;
}

void uploads_release(Uploads *uploads) {
    tdestroy(uploads->added, free);
    buffer_clear(&uploads->waiting);
    json_free(&uploads->sizes);
}
