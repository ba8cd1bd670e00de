// The requests that bring input files: upload and upload_many.
#include <stdlib.h>

#include "daemon/requests/handlers.h"
#include "daemon/store/files/upload_group.h"
#include "daemon/store/files/uploads.h"
#include "proto/job/job.h"

static const Blob *data_of(const Message *request, Error *error) {
    const Blob *data = message_blob(request, "data");
    if (data && data->size <= MAX_INPUT_BYTES) return data;
    refuse(error, "an upload needs a blob called data, of at most %d MB", MAX_INPUT_BYTES >> 20);
    return NULL;
}

Message *handle_upload(Requests *requests, const Message *request, Error *error) {
    const Blob *data = data_of(request, error);
    int64_t owner = requests_owner_of(requests, requests->client);
    Digest digest;
    if (!data || !uploads_add(requests->store, owner, data->data, data->size, &digest, error)) return NULL;
    Message *answer = message_new(MESSAGE_UPLOADED);
    message_set_text(answer, "file", digest.hex);
    return answer;
}

typedef struct {
    UploadGroup group;
    Requests *requests;
    Peer client;
    Message *request;
} PendingUploads;

static Message *uploaded_message(const UploadGroup *group) {
    Message *answer = message_new(MESSAGE_UPLOADED);
    cJSON *files = cJSON_AddArrayToObject(answer->header, "files");
    for (int i = 0; i < group->count; i++) cJSON_AddItemToArray(files, cJSON_CreateString(group->files[i].digest.hex));
    return answer;
}

static void on_stored(UploadGroup *group) {
    PendingUploads *pending = (PendingUploads *)group;
    Requests *requests = pending->requests;
    if (!requests->scheduler->stopping)
        requests_reply(requests, &pending->client, pending->request, group->error.kind ? NULL : uploaded_message(group),
                       &group->error);
    requests->pending_bytes -= message_blob_bytes(pending->request);
    message_free(&pending->request);
    free(group->files);
    free(pending);
}

static bool check_sizes(const cJSON *sizes, const Blob *data, Error *error) {
    if (cJSON_GetArraySize(sizes) > MAX_UPLOAD_FILES)
        return refuse(error, "an upload may hold %d files at most; split it", MAX_UPLOAD_FILES);
    double total = 0;
    const cJSON *size;
    cJSON_ArrayForEach (size, sizes) total += size->valuedouble;
    return total == (double)data->size ||
           refuse(error, "the sizes add up to %.0f bytes, but the data has %zu", total, data->size);
}

bool begin_uploads(Requests *requests, const Peer *client, Message **request, Error *error) {
    const Blob *data = data_of(*request, error);
    const cJSON *sizes = json_get((*request)->header, "sizes"), *size;
    if (!data || !check_sizes(sizes, data, error) || !requests_have_room(requests, *request, error)) return false;
    PendingUploads *pending = must_alloc(sizeof *pending);
    *pending = (PendingUploads){.requests = requests, *client, message_move(request)};
    requests->pending_bytes += data->size;
    UploadGroup *group = &pending->group;
    *group = (UploadGroup){requests->store, requests_owner_of(requests, client),
                           must_alloc(sizeof(Upload) * ((size_t)cJSON_GetArraySize(sizes) + 1)), .done = on_stored};
    const char *bytes = data->data;
    cJSON_ArrayForEach (size, sizes) {
        group->files[group->count++] = (Upload){bytes, .size = (size_t)size->valuedouble};
        bytes += (size_t)size->valuedouble;
    }
    upload_group_store(group);
    return true;
}
