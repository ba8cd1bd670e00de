// Finds a book's chapters, and joins its blocks into the fields of a job.
#pragma once

#include "proto/util/json.h"
#include "workers/formats/readers/book/draft.h"

// Sets `prompt`, and `contents` if there are at least two chapters. They are those that the draft marks, or else those
// that its headings begin.
void chapters_join(Draft *draft, cJSON *fields);
