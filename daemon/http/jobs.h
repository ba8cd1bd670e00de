// What the job routes share.
#pragma once

#include "daemon/http/server/exchange.h"

// Returns a request about the job or batch that the path names, or about all jobs if it names none. If there is no such
// job, it returns NULL with a 404.
Message *request_about_path(Exchange *exchange, MessageType type, Error *error);

// Returns the answer's jobs as HTTP clients see them: with their models by name, and their results' URLs. Unless
// `in_full`, long prompts are truncated. The caller frees the list.
cJSON *jobs_of_answer(const Exchange *exchange, const Message *answer, bool in_full);

// Sets a member from a parameter's text, which may be NULL.
bool take_count_parameter(const char *name, const char *text, Message *request, Error *error);

// Returns the answer to a `list` of the path's job in full, or of its batch's first job.
Message *ask_for_job_in_path(Exchange *exchange, Error *error);
