// Input files, named by their SHA-256. A file stays while a submission uses it, or while an upload of it awaits its
// job. `owner` is as in a Submission.
#pragma once

#include "daemon/store/store.h"
#include "proto/wire/message.h"

bool uploads_add(Store *store, int64_t owner, const void *bytes, size_t size, Digest *digest, Error *error);

typedef struct {
    const void *bytes;
    size_t size;
    Digest digest;
} Upload;

// The two steps of adding files. The rows reach the disk first, since a file that has none is never deleted.
// uploads_write may run on another thread.
bool uploads_record(Store *store, int64_t owner, const Upload *files, int count, Error *error);
bool uploads_write(const Store *store, const Upload *files, int count, Error *error);

// Reads input files into messages' blobs a piece at a time, and checks each against its digest. It starts zeroed.
typedef struct {
    struct UploadRead *files;
    int count, done;
} UploadReader;

// Adds a blob of the file's size to the message, which must stay until the reader is done or cleared.
bool upload_reader_add(UploadReader *reader, const Store *store, const char *digest, Message *message,
                       const char *blob_name, Error *error);
// Reads up to a megabyte.
bool upload_reader_step(UploadReader *reader, Error *error);
void upload_reader_clear(UploadReader *reader);

static inline bool upload_reader_is_done(const UploadReader *reader) {
    return reader->done == reader->count;
}

// Refuses a row's files unless the owner has uploaded them itself. Otherwise it could learn that another's job has a
// file by naming its digest. Owner 0 may use any.
bool uploads_check_owner(const Store *store, int64_t owner, const cJSON *files, Error *error);

// Gives a submission the files of one of its rows. Call it within a transaction.
void uploads_claim(const Store *store, int64_t submission, int64_t owner, const cJSON *files);

// These release some of a submission's files, and some of the uploads that no job has claimed in time. Each adds the
// files that are then unused to the deletions, and returns how many it released. Call them within a transaction.
int uploads_release(const Store *store, int64_t submission);
int uploads_expire(const Store *store);
