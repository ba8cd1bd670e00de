// Downloads a job's sound. The sound may be larger than memory, so it is fetched in pieces, even while it is being
// made.
#pragma once

#include "client/connection/connection.h"
#include "proto/util/digest.h"

// Requests a piece of the sound, or of its segments. The answer, which the caller frees, has the blob `data`.
Message *result_request_piece(Connection *connection, int64_t id, int number, size_t offset, Error *error);

// Checks the hash of a whole result against the job's entry for it. An unfinished job has none, and passes.
bool result_check_digest(const cJSON *job, int number, Digester digester, Error *error);

// Requests the job's details, the sound's `size` so far and its first piece. The caller frees the answer.
Message *sound_request(Connection *connection, int64_t id, Error *error);

// These take the answer of sound_request.
uint32_t sound_rate(const Message *answer);
double sound_seconds(const Message *answer);

// A copy in progress. Set `descriptor`, and leave the rest zero.
typedef struct {
    int descriptor; // -1 to skip bytes
    size_t written;
    Message *piece; // the piece in hand, which starts at `piece_start`
    size_t piece_start;
    Digester digester; // hashes what has been written
    bool was_streamed; // some bytes may be an earlier attempt's, which can differ under OpenBLAS
} SoundCopy;

// Writes as much of the first `size` bytes as a pipe takes without blocking. A job that resumes from a checkpoint makes
// some bytes again, but none is written twice.
bool sound_copy_some(SoundCopy *copy, Connection *connection, int64_t id, size_t size, Error *error);

// Writes the sound that `answer`, from sound_request, describes, up to the offset `end`. At the sound's end, it checks
// the hash.
bool sound_copy_until(SoundCopy *copy, Connection *connection, const Message *answer, size_t end, Error *error);

// Writes the rest. A regular file then gets its tags, and its header the true length.
bool sound_copy_finish(SoundCopy *copy, Connection *connection, const Message *answer, Error *error);
void sound_copy_release(SoundCopy *copy);
