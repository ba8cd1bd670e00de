// /v1/images/generations and /v1/images/edits.
#include "daemon/http/openai/images.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/http/job_request.h"
#include "daemon/http/openai/usage.h"
#include "daemon/http/pictures.h"
#include "daemon/http/routes.h"
#include "daemon/store/jobs/retention.h"
#include "proto/job/job.h"
#include "proto/util/text.h"

enum { MAX_PICTURES = 10, MAX_PARTIALS = 3, USUAL_WIDTH = 512, LINK_SECONDS = 3600 };

static const Unsupported UNSUPPORTED[] = {
    {"moderation", " low ", NULL},
    {"quality", " auto standard medium ", NULL},
    {"style", "", NULL},
    {"input_fidelity", "", NULL},
    {"background", " auto opaque ", "no model here draws a transparent background"},
    {"keep_tensors", " false ", "this route returns no tensors, and /v1/jobs does"},
    {0},
};

typedef struct {
    const char *event;      // the prefix of its events' names
    ResponseWriter *writer; // if the pictures are for /v1/responses
    PictureOptions options;
    int asked_width, asked_height; // or 0
    bool streams, wants_urls, is_over;
    int partials, sent_partials, partial_width;
    double progress;
    cJSON *delivered; // the response's entries by job id; they are empty for a stream
} ImageRequest;

static void release(void *state) {
    json_free(&((ImageRequest *)state)->delivered);
    response_writer_free(&((ImageRequest *)state)->writer);
}

// Takes the entry, which has the picture.
static void send_event(Exchange *exchange, const ImageRequest *images, const char *kind, int format, cJSON *entry) {
    OWNED_JSON cJSON *event = entry;
    OWNED_TEXT char *type = must_format("%s.%s", images->event, kind);
    json_set_text(event, "type", type);
    json_set_number(event, "created_at", floor(wall_seconds()));
    json_set_text(event, "quality", "auto");
    json_set_text(event, "background", "opaque");
    json_set_text(event, "output_format", PICTURE_FORMATS[format]);
    if (json_get(event, "job")) usage_add_uncounted(event);
    if (images->writer)
        response_writer_add_picture(images->writer, event);
    else
        stream_event(&exchange->response, type, event);
}

// Returns a response entry with the picture in base64, and clears the picture.
static cJSON *entry_for(Buffer *picture, Error *error) {
    cJSON *entry = cJSON_CreateObject();
    OWNED_TEXT char *size = picture_size_text(picture);
    json_set_base64(entry, "b64_json", picture->bytes, picture->size, error);
    json_set_text(entry, "size", size);
    buffer_clear(picture);
    return entry;
}

// Sends a preview as a partial image if one is due. The partial images are spread evenly over the job.
static void take_preview(Exchange *exchange, ImageRequest *images, const Blob *rgb, Error *error) {
    Buffer png = {0};
    if (!rgb || images->sent_partials == images->partials ||
        images->progress < (images->sent_partials + 1.0) / (images->partials + 2) ||
        !picture_of_preview(rgb, images->partial_width, &png, error))
        return;
    cJSON *entry = entry_for(&png, error);
    json_set_number(entry, "partial_image_index", images->sent_partials++);
    send_event(exchange, images, "partial_image", 0, entry);
}

static cJSON *link_to(const Exchange *exchange, const ImageRequest *images, const cJSON *job) {
    const PictureOptions *options = &images->options;
    const char *host = exchange_header(exchange, "Host"), *scheme = exchange_header(exchange, "X-Forwarded-Proto");
    bool is_secure = exchange->http->certificate || (scheme && strcmp(scheme, "https") == 0);
    OWNED_TEXT char *size = must_format("&size=%dx%d", options->width, options->height);
    OWNED_TEXT char *format = must_format("&format=%s&quality=%d", PICTURE_FORMATS[options->format], options->quality);
    OWNED_TEXT char *url = must_format("http%s://%s/v1/jobs/%" PRId64 "/results/0?sha256=%s%s%s", is_secure ? "s" : "",
                                       host ? host : "localhost", json_whole(job, "id"),
                                       json_text(cJSON_GetArrayItem(json_get(job, "results"), 0), "sha256", ""),
                                       options->width ? size : "", options->format ? format : "");
    cJSON *entry = cJSON_CreateObject();
    json_set_text(entry, "url", url);
    return entry;
}

// Returns false while the job's picture is being converted.
static bool deliver(Exchange *exchange, ImageRequest *images, const cJSON *job, const char *key, Error *error) {
    Buffer picture = {0};
    if (!images->wants_urls && !picture_render(exchange, job, 0, images->options, &picture, error)) return false;
    if (images->wants_urls &&
        !retention_extend(exchange->http->requests->store, json_whole(job, "id"), LINK_SECONDS, error))
        return false;
    cJSON *entry = images->wants_urls ? link_to(exchange, images, job) : entry_for(&picture, error);
    OWNED_TEXT char *size = must_format("%dx%d", images->asked_width, images->asked_height);
    if (images->asked_width) json_set_text(entry, "size", size);
    json_set_copy(entry, "seed", json_get(job, "seed"));
    json_set_copy(entry, "job", json_get(job, "id"));
    bool is_event = images->streams || images->writer;
    json_set(images->delivered, key, is_event ? cJSON_CreateObject() : entry);
    if (is_event) send_event(exchange, images, "completed", images->options.format, entry);
    return error->kind == ERROR_NONE;
}

static void respond(Exchange *exchange, ImageRequest *images) {
    OWNED_JSON cJSON *answer = cJSON_CreateObject();
    json_set_number(answer, "created", floor(wall_seconds()));
    json_set_text(answer, "output_format", PICTURE_FORMATS[images->options.format]);
    usage_add_uncounted(answer);
    cJSON *data = cJSON_AddArrayToObject(answer, "data");
    for (cJSON *entry; (entry = images->delivered->child);) {
        if (!json_text_is(entry, "size", "auto")) json_set_copy(answer, "size", json_get(entry, "size"));
        cJSON_DeleteItemFromObjectCaseSensitive(entry, "size");
        cJSON_AddItemToArray(data, cJSON_DetachItemViaPointer(images->delivered, entry));
    }
    respond_json(&exchange->response, MHD_HTTP_OK, answer);
}

static void begin_stream(Exchange *exchange, const ImageRequest *images) {
    if (images->writer)
        response_writer_begin(images->writer);
    else
        stream_begin_events(&exchange->response);
}

// No message is taken during a conversion, so the job being converted stays the first undelivered one.
static void continue_images(Exchange *exchange, Error *error) {
    ImageRequest *images = exchange->state;
    for (Message *event; !exchange->converter && (event = job_request_next_event(exchange, error));
         message_free(&event)) {
        if (event->type == MESSAGE_OVER) images->is_over = true;
        if (event->type == MESSAGE_PROGRESS) images->progress = json_number(event->header, "progress", 0);
        if (event->type == MESSAGE_PREVIEW) take_preview(exchange, images, message_blob(event, "rgb"), error);
    }
    if (error->kind != ERROR_NONE || (!images->streams && !images->is_over)) return;
    if (images->streams && job_request_is_overdue(exchange)) begin_stream(exchange, images);
    const cJSON *job;
    cJSON_ArrayForEach (job, exchange->jobs.done) {
        OWNED_TEXT char *key = must_format("%" PRId64, json_whole(job, "id"));
        if (!json_get(images->delivered, key) && !deliver(exchange, images, job, key, error)) return;
    }
    if (!images->is_over || images->writer) return;
    if (images->streams)
        stream_end(&exchange->response);
    else
        respond(exchange, images);
}

static int nearest_side(const cJSON *field, double side) {
    double multiple = json_number(field, "multiple", 1);
    return (int)fmin(fmax(multiple * round(side / multiple), json_number(field, "min", 1)),
                     json_number(field, "max", 1));
}

// The model draws the requested aspect ratio, with no more pixels than its default size, which is what it was trained
// for. A model with no default has only one size. The picture is then resized to what was requested.
static void choose_size(JobRequest *job_request, PictureOptions *options) {
    const cJSON *width = job_request_field(job_request, "width"), *height = job_request_field(job_request, "height"),
                *body = job_request->exchange->body.members;
    double trained = json_number(width, "default", 0) * json_number(height, "default", 0);
    if (!options->width || trained == 0 || json_get(body, "width") || json_get(body, "height")) return;
    double scale = fmin(1, sqrt(trained / (options->width * options->height)));
    int drawn_width = nearest_side(width, scale * options->width),
        drawn_height = nearest_side(height, scale * options->height);
    json_set_number(job_request->job, "width", drawn_width);
    json_set_number(job_request->job, "height", drawn_height);
    if (drawn_width != options->width || drawn_height != options->height)
        response_notice(&job_request->exchange->response, "%s draws at %dx%d, which is then resized",
                        job_request->model, drawn_width, drawn_height);
    else if (json_int(width, "multiple", 0) || drawn_width % 16 + drawn_height % 16 == 0) // else the model may round it
        options->width = options->height = 0;
}

static void read_options(Exchange *exchange, ImageRequest *images, Error *error) {
    PictureOptions *options = &images->options;
    OWNED_TEXT char *size = body_text(&exchange->body, "size", error);
    picture_options_set_size(options, size, error);
    images->asked_width = options->width;
    images->asked_height = options->height;
    options->format = body_choice(&exchange->body, "output_format", PICTURE_FORMATS, error);
    options->quality = body_whole(&exchange->body, "output_compression", 0, BEST_QUALITY, BEST_QUALITY, error);
    if (options->quality < BEST_QUALITY && options->format == 0)
        response_notice(&exchange->response, "output_compression has no effect on a PNG");
    images->streams = body_switch(&exchange->body, "stream", error);
    images->wants_urls =
        body_choice(&exchange->body, "response_format", (const char *[]){"b64_json", "url", NULL}, error) == 1;
    if (images->streams && images->wants_urls)
        refuse(error, "a stream carries its pictures itself; leave out response_format");
    images->partials = body_whole(&exchange->body, "partial_images", 0, MAX_PARTIALS, 0, error);
    if (images->partials && !images->streams) refuse(error, "partial_images needs stream to be true");
    body_skip_unsupported(&exchange->body, UNSUPPORTED, error);
}

static void take_picture(JobRequest *job_request, const char *field, const cJSON *picture, Error *error) {
    job_request_add_data_url(job_request, field, json_text(picture, "image_url", cJSON_GetStringValue(picture)), error);
}

// The JSON form of an edit has a list of {image_url}, and perhaps one more as its mask.
static void take_listed_pictures(JobRequest *job_request, Error *error) {
    OWNED_JSON cJSON *pictures = body_member(&job_request->exchange->body, "images", error);
    if (pictures && !cJSON_IsArray(pictures)) refuse(error, "images must be a list of {\"image_url\": a data URL}");
    const cJSON *picture;
    cJSON_ArrayForEach (picture, pictures) take_picture(job_request, "images", picture, error);
    OWNED_JSON cJSON *mask = body_member(&job_request->exchange->body, "mask", error);
    if (mask) take_picture(job_request, "mask", mask, error);
}

static void begin_images(Exchange *exchange, const char *task, const char *event, ResponseWriter *writer,
                         Error *error) {
    ImageRequest *images = exchange_continue(exchange, continue_images, sizeof *images, release);
    *images = (ImageRequest){event, writer, .delivered = cJSON_CreateObject()};
    OWNED_JOB_REQUEST JobRequest job_request;
    if (!job_request_begin(&job_request, exchange, (ModelNeed){task, "prompt"}, error)) return;
    read_options(exchange, images, error);
    if (writer) response_writer_describe(writer, job_request.model, images->streams);
    job_request_take_store(&job_request, true, error);
    job_request_take_record(&job_request, false, error); // these pictures get passed on, and the record has the prompt
    int count = body_whole(&exchange->body, "n", 1, MAX_PICTURES, 1, error);
    bool takes_class = !job_request_field(&job_request, "prompt") && job_request_field(&job_request, "class");
    job_request_take(&job_request, "prompt", takes_class ? "class" : "prompt", error);
    if (error->kind == ERROR_NONE && !job_request.job->child->next)
        body_refuse_missing(&exchange->body, "a prompt", error);
    take_listed_pictures(&job_request, error);
    choose_size(&job_request, &images->options);
    int own_width = json_int(exchange->body.members, "width",
                             json_int(job_request_field(&job_request, "width"), "default", USUAL_WIDTH));
    images->partial_width = images->asked_width ? images->asked_width : own_width;
    if (images->partials) cJSON_AddTrueToObject(job_request.settings, "preview");
    if (error->kind == ERROR_NONE) job_request_send(&job_request, MESSAGE_RUN, count, error);
}

void generate_pictures(Exchange *exchange, Error *error) {
    begin_images(exchange, "imagine", "image_generation", NULL, error);
}

void edit_pictures(Exchange *exchange, Error *error) {
    begin_images(exchange, "edit", "image_edit", NULL, error);
}

void draw_for_response(Exchange *exchange, const char *task, ResponseWriter *writer, Error *error) {
    begin_images(exchange, task, "image_generation", writer, error);
}
