// Converts OpenAI's `messages`, or a response's `input`, into a job's prompt, chat turns and pictures.
#pragma once

#include "daemon/http/job_request.h"

// The entries that both routes have in their tables of Unsupported.
#define UNSUPPORTED_IN_CONVERSATIONS                                                  \
    {"parallel_tool_calls", NULL, NULL}, {"moderation", "", NULL}, {                  \
        "keep_tensors", " false ", "this route returns no tensors, and /v1/jobs does" \
    }

bool conversation_has_pictures(const cJSON *messages);
bool conversation_read(JobRequest *job_request, const cJSON *messages, Error *error);
