// /v1/audio/speech and /v1/audio/voices.
#include <string.h>

#include "daemon/http/job_request.h"
#include "daemon/http/openai/usage.h"
#include "daemon/http/routes.h"
#include "daemon/http/sounds.h"
#include "daemon/http/voices.h"
#include "proto/job/job.h"
#include "proto/job/wav_header.h"
#include "proto/settings/voices.h"

static const Unsupported UNSUPPORTED[] = {
    {"language", " auto ", NULL},
    {"keep_tensors", " false ", "this route returns no tensors, and /v1/jobs does"},
    {0},
};

typedef struct {
    int format;
    bool as_events;
    bool states_length; // it is a WAV file with true lengths, and so must wait for the job to end
    double job;
    size_t made, read; // bytes of the stored sound
    uint32_t rate;
} Speech;

static void send_sound(Exchange *exchange, const Speech *speech, const void *bytes, size_t size, Error *error) {
    if (size == 0) return;
    OWNED_JSON cJSON *event = speech->as_events ? cJSON_CreateObject() : NULL;
    if (event) {
        json_set_text(event, "type", "speech.audio.delta");
        if (json_set_base64(event, "audio", bytes, size, error)) stream_event(&exchange->response, NULL, event);
        return;
    }
    bool is_first = exchange->response.kind == RESPONSE_NOT_BEGUN;
    OWNED_TEXT char *rate = must_format("%u", speech->rate);
    stream_begin_bytes(&exchange->response, SOUND_TYPES[speech->format]);
    if (is_first) response_header(&exchange->response, "X-Audio-Sample-Rate", rate);
    stream_write(&exchange->response, bytes, size);
}

static void start_encoder(Exchange *exchange, const Speech *speech) {
    if (speech->format < SOUND_WAV && !exchange->converter)
        exchange_start_converter(exchange, (const char *[]){"encode", SOUND_FORMATS[speech->format], NULL});
}

static void send_next_piece(Exchange *exchange, Speech *speech, Error *error) {
    OWNED_MESSAGE Message *request = message_new(MESSAGE_GET);
    message_set_number(request, "id", speech->job);
    message_set_number(request, "offset", (double)speech->read);
    OWNED_MESSAGE Message *answer = exchange_ask(exchange, request, error);
    const Blob *piece = answer ? answer->blobs : NULL;
    size_t header = speech->read == 0 ? sizeof(WavHeader) : 0;
    if (piece && piece->size <= header && exchange->jobs.done->child && speech->made > header)
        fault(error, "the job's sound is lost");
    if (!piece || piece->size < header || piece->size == 0) return; // a new attempt has truncated the file
    if (header) speech->rate = ((const WavHeader *)piece->data)->rate;
    if (header) start_encoder(exchange, speech);
    if (header && speech->states_length) {
        WavHeader whole = wav_header_of_size(speech->rate, speech->made);
        send_sound(exchange, speech, &whole, sizeof whole, error);
    }
    size_t skipped = speech->format == SOUND_PCM || speech->states_length ? header : 0;
    if (exchange->converter)
        converter_feed(exchange->converter, piece->data, piece->size);
    else
        send_sound(exchange, speech, (const char *)piece->data + skipped, piece->size - skipped, error);
    speech->read += piece->size;
}

static void finish(Exchange *exchange, const Speech *speech) {
    OWNED_JSON cJSON *event = cJSON_CreateObject();
    json_set_text(event, "type", "speech.audio.done");
    usage_add(event, 0, 0); // speech is not counted in tokens here
    if (speech->as_events) stream_event(&exchange->response, NULL, event);
    stream_begin_bytes(&exchange->response, SOUND_TYPES[speech->format]);
    stream_end(&exchange->response);
}

// The sound is read from the store only as fast as the client takes it.
static void continue_speech(Exchange *exchange, Error *error) {
    Speech *speech = exchange->state;
    for (Message *event; (event = job_request_next_event(exchange, error)); message_free(&event)) {
        const cJSON *header = event->header;
        if (event->type == MESSAGE_ACCEPTED) speech->job = json_number(header, "id", 0);
        if (json_get(header, "steps")) start_encoder(exchange, speech); // it loads while the first sound is made
        if (event->type == MESSAGE_SOUND) speech->made = (size_t)json_whole(header, "size");
        if (event->type == MESSAGE_DONE)
            speech->made = (size_t)json_whole(cJSON_GetArrayItem(json_get(header, "results"), 0), "size");
    }
    bool is_behind = stream_backlog(&exchange->response) >= BACKLOG_BYTES;
    if (exchange->converter) converter_hold_output(exchange->converter, is_behind);
    if (error->kind != ERROR_NONE || is_behind) return;
    if (speech->states_length && !exchange->jobs.done->child) return;
    if (speech->as_events && job_request_is_overdue(exchange)) stream_begin_events(&exchange->response);
    if (speech->read < speech->made && (!exchange->converter || converter_wants_input(exchange->converter)))
        send_next_piece(exchange, speech, error);
    bool is_read = exchange->jobs.done->child && speech->read >= speech->made, is_made = is_read;
    if (exchange->converter) {
        Buffer *output = converter_output(exchange->converter);
        send_sound(exchange, speech, output->bytes, output->size, error);
        buffer_clear(output);
        if (is_read) converter_end_input(exchange->converter);
        is_made = converter_has_ended(exchange->converter, error);
    }
    if (is_made && error->kind == ERROR_NONE) finish(exchange, speech);
}

void speak(Exchange *exchange, Error *error) {
    Speech *speech = exchange_continue(exchange, continue_speech, sizeof *speech, NULL);
    OWNED_JOB_REQUEST JobRequest job_request;
    if (!job_request_begin(&job_request, exchange, (ModelNeed){"speak", NULL}, error)) return;
    speech->format = body_choice(&exchange->body, "response_format", SOUND_FORMATS, error);
    // OpenAI's Python package says in this header that its caller takes the answer as a stream.
    const char *taking = exchange_header(exchange, "X-Stainless-Raw-Response");
    bool wants_stream =
        cJSON_IsString(json_get(exchange->body.members, "stream_format")) || (taking && strcmp(taking, "stream") == 0);
    speech->as_events =
        body_choice(&exchange->body, "stream_format", (const char *[]){"audio", "sse", NULL}, error) == 1;
    if (body_switch(&exchange->body, "stream", error)) speech->as_events = true;
    speech->states_length = speech->format == SOUND_WAV && !wants_stream && !speech->as_events;
    job_request_take_store(&job_request, true, error);
    cJSON_AddFalseToObject(job_request.settings,
                           "record"); // the stored sound is then the same as the one that was sent
    if (!body_skip_unsupported(&exchange->body, UNSUPPORTED, error) ||
        !job_request_take(&job_request, "input", "prompt", error))
        return;
    if (!json_get(job_request.job, "prompt"))
        body_refuse_missing(&exchange->body, "an input, the text to speak", error);
    OWNED_TEXT char *instructions = body_text(&exchange->body, "instructions", error);
    if (job_request_set_text(&job_request, "instruction", instructions && *instructions ? instructions : NULL, error) &&
        voice_choose_lasting(&job_request, error))
        job_request_send(&job_request, MESSAGE_RUN, 1, error);
}

void list_voices(Exchange *exchange, Error *error) {
    (void)error;
    OWNED_JSON cJSON *names = voice_names(&(Error){0}), *answer = cJSON_CreateObject();
    if (!names) names = cJSON_CreateArray();
    cJSON_InsertItemInArray(names, 0, cJSON_CreateString(OWN_VOICE));
    cJSON *voices = cJSON_AddArrayToObject(answer, "voices");
    const cJSON *name;
    cJSON_ArrayForEach (name, names) {
        cJSON *voice = cJSON_CreateObject();
        json_set_copy(voice, "id", name);
        json_set_copy(voice, "name", name);
        cJSON_AddItemToArray(voices, voice);
    }
    respond_json(&exchange->response, MHD_HTTP_OK, answer);
}
