#include "daemon/http/sounds.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

enum { ENCODERS_AT_ONCE = 16, PIECE_BYTES = 64 << 10 };

const char *const SOUND_FORMATS[] = {"mp3", "opus", "ogg", "flac", "wav", "pcm", NULL};
const char *const SOUND_TYPES[] = {"audio/mpeg", "audio/ogg", "audio/ogg", "audio/flac", "audio/wav", "audio/pcm"};

static bool feed(Converter *encoder, int descriptor, Error *error) {
    char piece[PIECE_BYTES];
    ssize_t size = read(descriptor, piece, sizeof piece);
    if (size < 0) return fault(error, "cannot read the sound: %s", strerror(errno));
    converter_feed(encoder, piece, (size_t)size);
    if (size == 0) converter_end_input(encoder);
    return true;
}

void sound_send_encoded(Exchange *exchange, int descriptor, int format, Error *error) {
    if (!exchange->converter) {
        if (converters_count(&exchange->http->converters, "encode") >= ENCODERS_AT_ONCE) return;
        exchange_start_converter(exchange, (const char *[]){"encode", SOUND_FORMATS[format], NULL});
    }
    Converter *encoder = exchange->converter;
    if (stream_backlog(&exchange->response) >= BACKLOG_BYTES) return;
    if (converter_wants_input(encoder) && !feed(encoder, descriptor, error)) return;
    bool has_ended = converter_has_ended(encoder, error);
    Buffer *output = converter_output(encoder);
    if (error->kind != ERROR_NONE || (output->size == 0 && !has_ended)) return;
    stream_begin_bytes(&exchange->response, SOUND_TYPES[format]);
    stream_write(&exchange->response, output->bytes, output->size);
    buffer_clear(output);
    if (has_ended) stream_end(&exchange->response);
}
