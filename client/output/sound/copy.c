#include "client/output/sound/copy.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/job/wav_header.h"
#include "proto/sound/tags.h"
#include "proto/util/file.h"

Message *result_request_piece(Connection *connection, int64_t id, int number, size_t offset, Error *error) {
    OWNED_MESSAGE Message *request = message_new(MESSAGE_GET);
    message_set_number(request, "id", (double)id);
    message_set_number(request, "result", number);
    message_set_number(request, "offset", (double)offset);
    Message *answer = connection_request(connection, request, error);
    if (!answer || message_blob(answer, "data")) return answer;
    fault(error, "the daemon's answer holds no result");
    message_free(&answer);
    return NULL;
}

bool result_check_digest(const cJSON *job, int number, Digester digester, Error *error) {
    const cJSON *stored = cJSON_GetArrayItem(json_get(job, "results"), number);
    return !stored || json_text_is(stored, "sha256", digester_result(digester).hex) ||
           fault(error, "the result of job %.0f is lost: its file has changed", json_number(job, "id", 0));
}

Message *sound_request(Connection *connection, int64_t id, Error *error) {
    OWNED_MESSAGE Message *answer = result_request_piece(connection, id, 0, 0, error);
    if (!answer || (answer->blobs->size >= sizeof(WavHeader) && sound_rate(answer) > 0)) return message_move(&answer);
    if (result_check_digest(json_get(answer->header, "job"), 0, digester_new(), error))
        fault(error, "job %" PRId64 " has made no sound yet", id);
    return NULL;
}

uint32_t sound_rate(const Message *answer) {
    WavHeader header;
    memcpy(&header, answer->blobs->data, sizeof header);
    return header.rate;
}

static size_t sound_size(const Message *answer) {
    return (size_t)json_whole(answer->header, "size");
}

double sound_seconds(const Message *answer) {
    return wav_seconds(sound_rate(answer), sound_size(answer));
}

static bool is_writable(int descriptor) {
    return poll(&(struct pollfd){descriptor, POLLOUT, 0}, 1, 0) !=
           0; // an error counts too, so that the write reports it
}

// Stops early if the daemon has less than `size`.
static bool copy_up_to(SoundCopy *copy, Connection *connection, int64_t id, size_t size, bool may_wait, Error *error) {
    if (copy->written == 0) copy->digester = digester_new();
    while (copy->written < size && (may_wait || is_writable(copy->descriptor))) {
        if (!copy->piece || copy->written == copy->piece_start + copy->piece->blobs->size) {
            message_free(&copy->piece);
            copy->piece_start = copy->written;
            copy->piece = result_request_piece(connection, id, 0, copy->piece_start, error);
            if (!copy->piece || copy->piece->blobs->size == 0) return copy->piece != NULL;
        }
        const char *bytes = (const char *)copy->piece->blobs->data + (copy->written - copy->piece_start);
        size_t end = copy->piece_start + copy->piece->blobs->size, count = (end < size ? end : size) - copy->written;
        if (!may_wait && count > PIPE_BUF) count = PIPE_BUF;
        if (copy->descriptor >= 0 && !descriptor_write(copy->descriptor, bytes, count, "the sound", error))
            return false;
        digester_add(&copy->digester, bytes, count);
        copy->written += count;
    }
    return true;
}

bool sound_copy_some(SoundCopy *copy, Connection *connection, int64_t id, size_t size, Error *error) {
    bool is_copied = copy_up_to(copy, connection, id, size, false, error);
    copy->was_streamed = copy->written > 0;
    return is_copied;
}

bool sound_copy_until(SoundCopy *copy, Connection *connection, const Message *answer, size_t end, Error *error) {
    const cJSON *job = json_get(answer->header, "job");
    if (!copy_up_to(copy, connection, json_whole(job, "id"), end, true, error)) return false;
    bool is_short = copy->written < end, is_at_end = is_short || sound_size(answer) < end + sizeof(int16_t);
    if (is_at_end && !copy->was_streamed && !result_check_digest(job, 0, copy->digester, error)) return false;
    return !is_short || fault(error, "job %.0f has just gone back to its last checkpoint; repeat the command",
                              json_number(job, "id", 0));
}

// In a stream of unknown length, tags would be played as samples.
static bool complete_file(const SoundCopy *copy, const Message *answer, Error *error) {
    struct stat status;
    off_t start = lseek(copy->descriptor, 0, SEEK_CUR) - (off_t)copy->written;
    if (fstat(copy->descriptor, &status) != 0 || !S_ISREG(status.st_mode) ||
        fcntl(copy->descriptor, F_GETFL) & O_APPEND)
        return true;
    OWNED_JSON cJSON *tags = tags_of_job(json_get(answer->header, "job"), NULL);
    Buffer trailer = {0};
    if (tags_append_wav_chunk(tags, &trailer, error) && copy->written + trailer.size < WAV_UNKNOWN_SIZE &&
        descriptor_write(copy->descriptor, trailer.bytes, trailer.size, "the sound", error)) {
        WavHeader header = wav_header_with_trailer(sound_rate(answer), copy->written, trailer.size);
        if (pwrite(copy->descriptor, &header, sizeof header, start) != sizeof header)
            fault(error, "cannot write the sound: %s", strerror(errno));
    }
    buffer_clear(&trailer);
    return error->kind == ERROR_NONE;
}

bool sound_copy_finish(SoundCopy *copy, Connection *connection, const Message *answer, Error *error) {
    return sound_copy_until(copy, connection, answer, sound_size(answer), error) && complete_file(copy, answer, error);
}

void sound_copy_release(SoundCopy *copy) {
    message_free(&copy->piece);
}
