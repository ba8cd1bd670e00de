// Adds many input files at once, with one commit. They are hashed and written on the loop's thread pool.
#pragma once

#include "daemon/store/files/uploads.h"

// An UploadGroup is the first member of a larger struct, to which `done` casts it.
typedef struct UploadGroup {
    Store *store;
    int64_t owner;
    Upload *files; // their digests are filled in
    int count;
    void (*done)(struct UploadGroup *self); // called from the loop, once the files are on the disk or `error` is set
    Error error;
    uv_work_t work;
} UploadGroup;

void upload_group_store(UploadGroup *group);
