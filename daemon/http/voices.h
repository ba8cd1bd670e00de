// A request's `voice`: a saved one, one of the model's speakers, or one of OpenAI's names.
#pragma once

#include "daemon/http/job_request.h"

// The name for whichever voice the model chooses.
#define OWN_VOICE "default"

// Takes `voice` from the body, and sets the fields that it stands for.
bool voice_choose(JobRequest *job_request, Error *error);

// The same for a client that may send a text one sentence at a time. Unless the request gives a voice or a seed, the
// name becomes the job's `narrator`.
bool voice_choose_lasting(JobRequest *job_request, Error *error);
