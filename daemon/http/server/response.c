#include "daemon/http/server/response.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BLOCK_BYTES = 16 << 10, KEEP_ALIVE_SECONDS = 10, MAX_NOTICES = 8 };

void response_init(Response *response, struct MHD_Connection *connection, HttpCounters *counters,
                   void (*wake)(void *context), void *context) {
    *response = (Response){connection, counters, wake, context, .notices = cJSON_CreateArray()};
}

void response_release(Response *response) {
    if (response->handle) MHD_destroy_response(response->handle);
    buffer_clear(&response->unsent);
    cJSON_Delete(response->notices);
}

static void resume(Response *response) {
    if (!response->is_suspended) return;
    response->is_suspended = false;
    MHD_resume_connection(response->connection);
    response->wake(response->context);
}

void stream_end(Response *response) {
    response->is_ended = true;
    resume(response);
}

void stream_abort(Response *response) {
    response->is_aborted = true;
    stream_end(response);
}

void response_header(Response *response, const char *name, const char *value) {
    if (response->handle && !MHD_add_response_header(response->handle, name, value)) stream_abort(response);
}

void response_notice(Response *response, const char *format, ...) {
    char text[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    for (char *letter = text; *letter; letter++)
        if (*letter < ' ' || *letter > '~') *letter = '?'; // a header is ASCII, on one line
    if (*text && !json_lists(response->notices, text) && cJSON_GetArraySize(response->notices) < MAX_NOTICES)
        cJSON_AddItemToArray(response->notices, cJSON_CreateString(text));
}

static void add_cors_headers(Response *response) {
    if (response->varies_by_origin) response_header(response, "Vary", "Origin");
    if (!response->allowed_origin) return;
    response_header(response, "Access-Control-Allow-Origin", response->allowed_origin);
    response_header(response, "Access-Control-Expose-Headers", "*");
}

static void begin(Response *response, ResponseKind kind, int status, const char *type, struct MHD_Response *handle) {
    static const char *const ALWAYS[][2] = {{"X-Content-Type-Options", "nosniff"},
                                            {"Referrer-Policy", "same-origin"},
                                            {"Content-Security-Policy",
                                             "default-src 'self'; img-src 'self' blob:; media-src 'self' blob:; "
                                             "frame-ancestors 'none'; base-uri 'none'; form-action 'none'"}};
    response->kind = kind;
    response->status = status;
    response->handle = handle;
    response->written_at = now_seconds();
    response->counters->responses[status]++;
    if (!handle) stream_abort(response);
    if (type) response_header(response, "Content-Type", type);
    for (int i = 0; i < COUNT_OF(ALWAYS); i++) response_header(response, ALWAYS[i][0], ALWAYS[i][1]);
    add_cors_headers(response);
    const cJSON *notice;
    cJSON_ArrayForEach (notice, response->notices) response_header(response, "X-Latent-Notice", notice->valuestring);
    resume(response);
}

void respond_with(Response *response, int status, const char *type, struct MHD_Response *handle) {
    begin(response, RESPONSE_WHOLE, status, type, handle);
    stream_end(response);
}

void respond_bytes(Response *response, int status, const char *type, const void *bytes, size_t size) {
    respond_with(response, status, type, MHD_create_response_from_buffer(size, (void *)bytes, MHD_RESPMEM_MUST_COPY));
    response_header(response, "Cache-Control", "no-store");
    response->counters->sent_bytes += (double)size;
}

void respond_json(Response *response, int status, const cJSON *json) {
    OWNED_TEXT char *text = cJSON_PrintUnformatted(json);
    respond_bytes(response, status, "application/json", text, strlen(text));
}

static const char *error_type(int status) {
    switch (status) {
    case MHD_HTTP_UNAUTHORIZED: return "authentication_error";
    case MHD_HTTP_FORBIDDEN: return "permission_error";
    case MHD_HTTP_TOO_MANY_REQUESTS: return "rate_limit_error";
    default: return status >= MHD_HTTP_INTERNAL_SERVER_ERROR ? "server_error" : "invalid_request_error";
    }
}

static const char *error_code(const Response *response, int status, const char *param) {
    if (response->code) return response->code;
    switch (status) {
    case MHD_HTTP_BAD_REQUEST: return param ? "invalid_value" : NULL;
    case MHD_HTTP_CONTENT_TOO_LARGE: return "request_too_large";
    case MHD_HTTP_TOO_MANY_REQUESTS: return "rate_limit_exceeded";
    default: return status >= MHD_HTTP_INTERNAL_SERVER_ERROR ? "server_error" : NULL;
    }
}

static int error_status(const Response *response, const Error *error) {
    if (response->status >= MHD_HTTP_BAD_REQUEST) return response->status;
    return error->kind == ERROR_INPUT ? MHD_HTTP_BAD_REQUEST : MHD_HTTP_INTERNAL_SERVER_ERROR;
}

void respond_error(Response *response, const Error *error, const char *param) {
    int status = error_status(response, error);
    OWNED_JSON cJSON *body = cJSON_CreateObject();
    cJSON *details = cJSON_AddObjectToObject(body, "error");
    json_set_text(details, "message", error->text);
    json_set_text(details, "type", error_type(status));
    json_set(details, "param", param ? cJSON_CreateString(param) : cJSON_CreateNull());
    const char *code = error_code(response, status, param);
    json_set(details, "code", code ? cJSON_CreateString(code) : cJSON_CreateNull());
    if (response->kind == RESPONSE_BYTES) {
        stream_abort(response);
        return;
    }
    if (response->kind != RESPONSE_NOT_BEGUN) {
        if (response->kind == RESPONSE_EVENTS) stream_event(response, NULL, body);
        stream_end(response);
        return;
    }
    respond_json(response, status, body);
    if (status == MHD_HTTP_TOO_MANY_REQUESTS || status == MHD_HTTP_SERVICE_UNAVAILABLE)
        response_header(response, "Retry-After", "5");
    else // OpenAI's SDKs would otherwise repeat a job that has failed or was cancelled
        response_header(response, "X-Should-Retry", "false");
    if (status == MHD_HTTP_UNAUTHORIZED) response_header(response, "WWW-Authenticate", "Bearer");
}

static ssize_t on_read(void *context, uint64_t position, char *block, size_t room) {
    (void)position;
    Response *response = context;
    size_t size = stream_backlog(response) < room ? stream_backlog(response) : room;
    if (response->is_aborted) return MHD_CONTENT_READER_END_WITH_ERROR;
    if (size == 0 && response->is_ended) return MHD_CONTENT_READER_END_OF_STREAM;
    if (size == 0) {
        response->is_suspended = true;
        MHD_suspend_connection(response->connection);
        return 0;
    }
    memcpy(block, response->unsent.bytes + response->sent, size);
    response->sent += size;
    response->counters->sent_bytes += (double)size;
    if (stream_backlog(response) == 0) {
        buffer_clear(&response->unsent);
        response->sent = 0;
        response->wake(response->context);
    }
    return (ssize_t)size;
}

static void begin_stream(Response *response, ResponseKind kind, const char *type) {
    begin(response, kind, MHD_HTTP_OK, type,
          MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, BLOCK_BYTES, on_read, response, NULL));
    response_header(response, "Cache-Control", "no-store");
    response_header(response, "X-Accel-Buffering", "no"); // for nginx
    // Without this option, the kernel would buffer megabytes for each client that has stopped reading.
    int descriptor = MHD_get_connection_info(response->connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    if (setsockopt(descriptor, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &(int){BLOCK_BYTES}, sizeof(int)) != 0)
        stream_abort(response);
}

void stream_begin_events(Response *response) {
    static const char comment[] = ": alive\n\n";
    if (response->kind == RESPONSE_NOT_BEGUN) begin_stream(response, RESPONSE_EVENTS, "text/event-stream");
    if (now_seconds() - response->written_at > KEEP_ALIVE_SECONDS && stream_backlog(response) == 0)
        stream_write(response, comment, strlen(comment));
}

void stream_begin_bytes(Response *response, const char *type) {
    if (response->kind == RESPONSE_NOT_BEGUN) begin_stream(response, RESPONSE_BYTES, type);
}

void stream_write(Response *response, const void *bytes, size_t size) {
    if (size == 0) return;
    Buffer *unsent = &response->unsent;
    unsent->size -= response->sent;
    if (response->sent > 0) memmove(unsent->bytes, unsent->bytes + response->sent, unsent->size);
    response->sent = 0;
    if (!buffer_append(unsent, bytes, size, &(Error){0})) stream_abort(response);
    response->written_at = now_seconds();
    resume(response);
}

void stream_event(Response *response, const char *name, const cJSON *data) {
    OWNED_TEXT char *json = cJSON_PrintUnformatted(data);
    OWNED_TEXT char *text =
        name ? must_format("event: %s\ndata: %s\n\n", name, json) : must_format("data: %s\n\n", json);
    stream_begin_events(response);
    stream_write(response, text, strlen(text));
}
