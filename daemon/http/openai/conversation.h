// Converts OpenAI's `messages`, or a response's `input`, into a job's prompt, chat turns and pictures.
#pragma once

#include "daemon/http/job_request.h"

bool conversation_has_pictures(const cJSON *messages);
bool conversation_read(JobRequest *job_request, const cJSON *messages, Error *error);
