// A request's body: raw bytes, or members that came as JSON or as a multipart form.
#pragma once

#include <sys/queue.h>

#include "daemon/http/server/response.h"
#include "proto/settings/http_settings.h"

typedef enum { BODY_NONE, BODY_MEMBERS, BODY_RAW } BodyKind;

// A part of a multipart form. Once the body is finished, the texts have become members and only the files are left.
typedef struct Part {
    char *field;
    char *file_name; // NULL for a text
    Buffer bytes;
    TAILQ_ENTRY(Part) in_list;
} Part;

typedef struct {
    Response *response; // for the status of a refusal, and for notices
    const HttpSettings *settings;
    BodyKind kind;
    struct MHD_PostProcessor *multipart;
    Buffer raw;
    TAILQ_HEAD(PartList, Part) parts;
    int part_count;
    double received_bytes, held_bytes;
    Error deferred_error; // found while the request was arriving, and sent once it has

    cJSON *members; // a route takes each out as it uses it
    char *param;    // the member that was taken last, which an error is then about; or NULL
} Body;

void body_init(Body *body, Response *response, const HttpSettings *settings);
// Checks the headers that describe the body.
bool body_begin(Body *body, BodyKind kind, Error *error);
// Returns false if a client that is to be refused has sent so much that it should be disconnected.
bool body_append(Body *body, const char *bytes, size_t size);
bool body_finish(Body *body, Error *error);
// Frees all but `param`. Calling it again is harmless.
void body_discard(Body *body);
void body_set_param(Body *body, const char *name);
void body_clear_param(Body *body);

// Each of these takes a member out of the body and makes it the `param`. A null counts as absent, and a form's texts
// stand for numbers and booleans. After an error nothing is taken. The caller frees what is returned.
cJSON *body_member(Body *body, const char *name, const Error *error);
char *body_text(Body *body, const char *name, Error *error);
bool body_switch(Body *body, const char *name, Error *error);
int body_whole(Body *body, const char *name, int low, int high, int absent, Error *error);
// Returns the value's index in a list that ends with NULL, or 0 if the member is absent.
int body_choice(Body *body, const char *name, const char *const *choices, Error *error);

// These refuse the member that was taken last, with OpenAI's codes: because it is absent, or because what it asks for
// cannot be done here.
bool body_refuse_missing(Body *body, const char *what, Error *error);
bool body_refuse_value(Body *body, const char *reason, Error *error);

// A member of OpenAI's API that has no counterpart here.
typedef struct {
    const char *name;
    const char *harmless; // the values that ask for nothing, as JSON between spaces; NULL if every value is harmless
    const char *refusal;  // why any other value is refused; NULL to ignore it with a notice
} Unsupported;

// Takes such members out of the body, and those that ask nothing of any result. The list ends with a zeroed entry.
bool body_skip_unsupported(Body *body, const Unsupported *members, Error *error);
