// The handlers of clients' requests. dispatch.c has checked a request's members and its sender's rights before it
// calls one.
#pragma once

#include "daemon/requests/named_models.h"
#include "daemon/requests/requests.h"

// Returns the answer, or NULL with an error.
typedef Message *RequestHandler(Requests *requests, const Message *request, Error *error);
RequestHandler handle_models;                                                               // models.c
RequestHandler handle_upload;                                                               // upload.c
RequestHandler handle_list, handle_batches, handle_status, handle_get;                      // queries.c
RequestHandler handle_pause, handle_drain, handle_scale;                                    // control.c
RequestHandler handle_nodes, handle_node_change, handle_invite, handle_keys, handle_revoke; // nodes.c

// Takes the request, and answers it later. If it returns false with an error, the caller answers.
typedef bool AsyncRequestHandler(Requests *requests, const Peer *client, Message **request, Error *error);
// Changes the jobs in the request's `ids`, and answers once the change is on the disk.
AsyncRequestHandler begin_job_change; // control.c
// Handles `disk` and `prune`, and answers once every node has.
AsyncRequestHandler begin_disk_survey; // disk.c
// Handles `upload_many`, and answers once the files are on the disk.
AsyncRequestHandler begin_uploads; // upload.c
// Handles `describe`, `submit` and `run`, which need their models inspected first.
AsyncRequestHandler begin_inspection; // models.c

// Takes a `submit` or `run` and its inspected models, queues its jobs, and answers.
void begin_submission(Requests *requests, const Peer *client, Message **request, NamedModels *models); // submit.c
