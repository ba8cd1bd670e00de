// A chat's `logprobs` and `top_logprobs`. Each token comes in an event, and goes out with the text that it begins.
#pragma once

#include "daemon/http/job_request.h"

typedef struct {
    cJSON *unsent; // the events' tokens, in order; NULL unless the request asks for logprobs
    int sent;      // how many came before those
} ChatLogprobs;

// Takes the two members from the body, and sets the fields that they need.
bool chat_logprobs_begin(ChatLogprobs *logprobs, JobRequest *job_request, Error *error);
void chat_logprobs_release(ChatLogprobs *logprobs);

// Takes the `token` of a `text` event, which may be NULL.
void chat_logprobs_add(ChatLogprobs *logprobs, const cJSON *token);

// Returns a choice's `logprobs`, with the unsent tokens that begin before that byte of the text. The caller frees it.
cJSON *chat_logprobs_take(ChatLogprobs *logprobs, size_t end);
