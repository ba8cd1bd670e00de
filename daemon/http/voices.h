// A request's `voice`: a saved one, one of the model's speakers, or one of OpenAI's names.
#pragma once

#include "daemon/http/job_request.h"

// The name for whichever voice the model chooses.
#define OWN_VOICE "default"

// Takes `voice` from the body, and sets the fields that it stands for.
bool voice_choose(JobRequest *job_request, Error *error);
