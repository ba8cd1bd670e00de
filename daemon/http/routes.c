#include "daemon/http/routes.h"

#include "daemon/http/job_request.h"
#include "daemon/http/openai/conversation.h"

static void refresh_all(Exchange *exchange) {
    catalogue_refresh(&exchange->http->catalogue);
}

static void refresh_names(Exchange *exchange) {
    catalogue_refresh_names(&exchange->http->catalogue);
}

static void refresh_model_in_path(Exchange *exchange) {
    catalogue_refresh_for(&exchange->http->catalogue, exchange->captures[0], (ModelNeed){0});
}

// Refreshes the model that the body names, or the task's default. The need is at least that of the route's step, so
// that the search for a default model goes at least as far.
static void refresh_model_in_body(Exchange *exchange) {
    const cJSON *members = exchange->body.members;
    ModelNeed need = {.task = exchange->route->task ? exchange->route->task : json_text(members, "task", NULL)};
    if (conversation_has_pictures(json_get(members, "messages")))
        need.field = "images";
    else if (job_request_inpaints(exchange))
        need.field = "mask";
    else if (json_get(members, "prompt"))
        need.field = "prompt";
    catalogue_refresh_for(&exchange->http->catalogue, json_text(members, "model", NULL), need);
}

const Route HTTP_ROUTES[] = {
    {"GET", "/", serve_asset, .is_public = true},
    {"GET", "/page/**", serve_asset, .is_public = true},
    {"GET", "/openapi.json", serve_asset, .is_public = true},
    {"GET", "/healthz", serve_health, .is_public = true, .is_probe = true},
    {"GET", "/readyz", serve_readiness, .is_public = true, .is_probe = true},
    {"GET", "/metrics", .step = serve_metrics},

    {"GET", "/v1/models", list_models, .refresh_models = refresh_all},
    {"GET", "/v1/models/**", show_model, .refresh_models = refresh_model_in_path},
    {"POST", "/v1/images/generations", generate_pictures, .body = BODY_MEMBERS, .refresh_models = refresh_model_in_body,
     .task = "imagine"},
    {"POST", "/v1/images/edits", edit_pictures, .body = BODY_MEMBERS, .refresh_models = refresh_model_in_body,
     .task = "edit"},
    {"POST", "/v1/chat/completions", complete_chat, .body = BODY_MEMBERS, .refresh_models = refresh_model_in_body,
     .task = "ask"},
    {"POST", "/v1/responses", create_response, .body = BODY_MEMBERS, .refresh_models = refresh_response_models},
    {"POST", "/v1/audio/speech", speak, .body = BODY_MEMBERS, .refresh_models = refresh_model_in_body, .task = "speak"},
    {"GET", "/v1/audio/models", list_speech_models, .refresh_models = refresh_all},
    {"GET", "/v1/audio/voices", .step = list_voices},

    {"POST", "/v1/uploads", upload_file, "", .body = BODY_RAW},
    {"POST", "/v1/books", read_book, " name ", .body = BODY_RAW},
    {"POST", "/v1/jobs", submit_job, "", .body = BODY_MEMBERS, .refresh_models = refresh_model_in_body},
    {"GET", "/v1/jobs", list_jobs, .query = " state batch order after limit search task model one_per_batch ",
     .refresh_models = refresh_names},
    {"GET", "/v1/jobs/*", show_job, .query = "", .refresh_models = refresh_names},
    {"DELETE", "/v1/jobs/*", change_job, .query = ""},
    {"GET", "/v1/jobs/*/events", stream_events, .query = " since ", .refresh_models = refresh_names},
    {"GET", "/v1/jobs/*/preview", serve_preview, .query = ""},
    {"GET", "/v1/jobs/*/sound", serve_sound_piece, .query = " start end "},
    {"GET", "/v1/jobs/*/segments", list_segments, .query = " offset "},
    {"GET", "/v1/jobs/*/pictures/*", serve_input_picture, .query = ""},
    {"GET", "/v1/jobs/*/results/*", serve_result, .query = " sha256 size format quality ", .is_public = true},
    {"POST", "/v1/jobs/*/*", change_job, .query = ""},
    {"GET", "/v1/batches", list_batches, .query = " before limit ", .refresh_models = refresh_names},
    {"GET", "/v1/events", stream_events, .query = " since ", .refresh_models = refresh_names},
    {0},
};
