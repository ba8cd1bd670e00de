// An HTTP response: whole, or a stream of bytes or of server-sent events.
#pragma once

#include <microhttpd.h>

#include "proto/util/buffer.h"
#include "proto/util/json.h"

// A route holds its output back while more than this is unsent.
enum { BACKLOG_BYTES = 64 << 10 };
enum { STATUS_LIMIT = 600 };

// The server's totals.
typedef struct {
    double responses[STATUS_LIMIT]; // by status
    double received_bytes, sent_bytes;
    double held_bytes; // of the requests' bodies that are in memory now
} HttpCounters;

typedef enum { RESPONSE_NOT_BEGUN, RESPONSE_WHOLE, RESPONSE_EVENTS, RESPONSE_BYTES } ResponseKind;

typedef struct {
    struct MHD_Connection *connection;
    HttpCounters *counters;
    void (*wake)(void *context); // called when the connection has been resumed, or the stream has drained
    void *context;

    ResponseKind kind;
    int status;       // before the response begins, the status for an error, if that is not 400 or 500
    const char *code; // OpenAI's code for that error, or NULL
    cJSON *notices;
    const char *allowed_origin; // the request's Origin, if CORS lets its page read the response
    bool varies_by_origin;
    struct MHD_Response *handle; // until it is queued
    Buffer unsent;
    size_t sent; // from the front of `unsent`
    double written_at;
    bool is_suspended, is_ended, is_aborted;
} Response;

void response_init(Response *response, struct MHD_Connection *connection, HttpCounters *counters,
                   void (*wake)(void *context), void *context);
void response_release(Response *response);

// Like `refuse`, and sets the status that the error will be sent with.
#define deny(response, error_status, error, ...) ((response)->status = (error_status), refuse(error, __VA_ARGS__))

// Takes `handle`, which may be NULL for lack of memory. Headers may be added until the step returns.
void respond_with(Response *response, int status, const char *type, struct MHD_Response *handle);
void respond_bytes(Response *response, int status, const char *type, const void *bytes, size_t size);
void respond_json(Response *response, int status, const cJSON *json);
void response_header(Response *response, const char *name, const char *value);

// Tells the client, in a header, of something in its request that was ignored or changed.
void response_notice(Response *response, const char *format, ...) PRINTF_LIKE(2);

// Sends the error in OpenAI's form, as the whole response or as a stream's last event. A stream of bytes can only be
// aborted. `param` names the request's member that is at fault, or is NULL.
void respond_error(Response *response, const Error *error, const char *param);

// These begin a stream, unless it has begun. Calling the first again also keeps an idle connection alive.
void stream_begin_events(Response *response);
void stream_begin_bytes(Response *response, const char *type);
void stream_write(Response *response, const void *bytes, size_t size);
// `name` may be NULL.
void stream_event(Response *response, const char *name, const cJSON *data);
void stream_end(Response *response);
// Ends the response with no regard for what is unsent, because the client has gone or is to be disconnected.
void stream_abort(Response *response);

static inline size_t stream_backlog(const Response *response) {
    return response->unsent.size - response->sent;
}
