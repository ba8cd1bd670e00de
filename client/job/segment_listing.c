#include "client/job/segment_listing.h"

#include <string.h>

#include "client/base/subprocess.h"
#include "proto/wire/message.h"

cJSON *segment_listing(const cJSON *description, const cJSON *job, Error *error) {
    OWNED_TEXT char *input = cJSON_PrintUnformatted(job);
    OWNED_JSON cJSON *answer =
        worker_feed_json("segments", json_text(description, "family", ""), (struct iovec){input, strlen(input)}, error);
    if (!answer || error_from_json(answer, error)) return NULL;
    cJSON *segments = cJSON_DetachItemFromObjectCaseSensitive(answer, "segments");
    if (!segments) fault(error, "latent-worker's answer lists no segments");
    return segments;
}
