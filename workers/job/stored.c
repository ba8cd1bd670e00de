#include "workers/job/stored.h"

#include <string.h>

enum { PIECE_BYTES = 1 << 20 };

int64_t stored_own_job(const Attempt *attempt) {
    return json_whole(attempt->request->header, "id");
}

const cJSON *stored_earlier_jobs(const Attempt *attempt) {
    return json_get(attempt->request->header, "earlier_jobs");
}

static bool has_piece(const Attempt *attempt, const void *context) {
    (void)context;
    return attempt->stored_piece != NULL;
}

// Appends the start of the range, and returns how many bytes that was.
static size_t read_piece(Attempt *attempt, StoredRange range, Buffer *buffer) {
    Message *request = message_new(MESSAGE_READ);
    message_set_number(request, "job", (double)range.job);
    message_set_text(request, "kind", range.kind);
    message_set_number(request, "offset", (double)range.offset);
    message_set_number(request, "size", (double)range.size);
    attempt_emit(attempt, NULL, request);
    if (!attempt_wait(attempt, has_piece, NULL)) return 0;
    OWNED_MESSAGE Message *piece = message_move(&attempt->stored_piece);
    const Blob *data = message_blob(piece, "data");
    bool is_taken = data && data->size <= range.size && buffer_append(buffer, data->data, data->size, &attempt->error);
    return is_taken ? data->size : 0;
}

bool stored_read(Attempt *attempt, StoredRange range, Buffer *buffer) {
    for (size_t size; range.size > 0 && (size = read_piece(attempt, range, buffer)) > 0; range.size -= size)
        range.offset += size;
    return range.size == 0 && !attempt_failed(attempt);
}

// Returns how many of the piece's bytes were whole lines.
static size_t take_lines(const Buffer *piece, StoredRange range, LineFunction *function, void *context) {
    size_t taken = 0;
    for (const char *end; (end = memchr(piece->bytes + taken, '\n', piece->size - taken)); taken += range.size) {
        range.size = (size_t)(end + 1 - piece->bytes) - taken;
        OWNED_JSON cJSON *line = cJSON_ParseWithLength(piece->bytes + taken, range.size);
        if (line) function(context, line, range);
        range.offset += range.size;
    }
    return taken;
}

// No line is as long as a piece, so each piece can begin with one.
void stored_read_lines(Attempt *attempt, int64_t job, LineFunction *function, void *context) {
    StoredRange range = {job, "segments", 0, PIECE_BYTES};
    for (size_t taken = 1; taken > 0; range.offset += taken) {
        Buffer piece = {0};
        taken = read_piece(attempt, range, &piece) > 0 ? take_lines(&piece, range, function, context) : 0;
        buffer_clear(&piece);
    }
}
