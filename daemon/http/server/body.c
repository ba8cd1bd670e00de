#include "daemon/http/server/body.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "proto/job/field.h"
#include "proto/util/encoding.h"
#include "proto/util/text.h"
#include "proto/util/units.h"

enum { MAX_MEMBERS = 256, MAX_BODY_VALUES = 100000, FORM_BUFFER_BYTES = 16 << 10, MAX_HELD_MB = 1024 };
// A refused body is read up to twice the limit and this much more, so that the client gets to see its answer even under
// a tiny limit.
enum { SPARE_BYTES = 1024 };

static bool refuse_size(Body *body, Error *error) {
    OWNED_TEXT char *limit = size_text(body->settings->body_size);
    return deny(body->response, MHD_HTTP_CONTENT_TOO_LARGE, error,
                "the request is larger than the limit of %s; send less, or raise `body_size` under [http]", limit);
}

static enum MHD_Result on_form_bytes(void *context, enum MHD_ValueKind kind, const char *field, const char *file_name,
                                     const char *type, const char *encoding, const char *bytes, uint64_t offset,
                                     size_t size) {
    (void)kind, (void)type, (void)encoding;
    Body *body = context;
    Part *part = TAILQ_LAST(&body->parts, PartList);
    if (!field) return MHD_NO;
    if (!part || (offset == 0 && (part->bytes.size > 0 || strcmp(part->field, field) != 0))) {
        if (++body->part_count > MAX_MEMBERS)
            return deny(body->response, MHD_HTTP_CONTENT_TOO_LARGE, &body->deferred_error,
                        "a form may have %d parts at most", MAX_MEMBERS);
        part = must_alloc(sizeof *part);
        *part =
            (Part){utf8_repair(field, strlen(field), NULL),
                   .file_name = file_name ? utf8_repair(basename(file_name), strlen(basename(file_name)), NULL) : NULL};
        TAILQ_INSERT_TAIL(&body->parts, part, in_list);
    }
    return size == 0 || buffer_append(&part->bytes, bytes, size, &body->deferred_error) ? MHD_YES : MHD_NO;
}

void body_init(Body *body, Response *response, const HttpSettings *settings) {
    *body = (Body){.response = response, .settings = settings};
    TAILQ_INIT(&body->parts);
}

static const char *request_header(const Body *body, const char *name) {
    return MHD_lookup_connection_value(body->response->connection, MHD_HEADER_KIND, name);
}

bool body_begin(Body *body, BodyKind kind, Error *error) {
    body->kind = kind;
    static const char form[] = MHD_HTTP_POST_ENCODING_MULTIPART_FORMDATA;
    const char *length = request_header(body, "Content-Length"), *type = request_header(body, "Content-Type");
    const char *encoding = request_header(body, "Content-Encoding");
    if (length && strtod(length, NULL) > body->settings->body_size) return refuse_size(body, error);
    if (encoding && strcasecmp(encoding, "identity") != 0)
        return deny(body->response, MHD_HTTP_UNSUPPORTED_MEDIA_TYPE, error, "send the body without a Content-Encoding");
    if (!type || strncasecmp(type, form, strlen(form)) != 0) return true;
    if (body->kind == BODY_RAW) return refuse(error, "send the file itself as the body, and not a form");
    body->multipart = MHD_create_post_processor(body->response->connection, FORM_BUFFER_BYTES, on_form_bytes, body);
    return body->multipart || refuse(error, "the form's Content-Type names no boundary");
}

static bool refuse_form(Error *error) {
    return refuse(error, "the body is not a whole multipart form with the boundary that its Content-Type names");
}

static void free_part(Body *body, Part *part) {
    TAILQ_REMOVE(&body->parts, part, in_list);
    buffer_clear(&part->bytes);
    free(part->field);
    free(part->file_name);
    free(part);
}

void body_discard(Body *body) {
    if (body->multipart) MHD_destroy_post_processor(body->multipart);
    body->multipart = NULL;
    for (Part *part = TAILQ_FIRST(&body->parts), *next; part; part = next) {
        next = TAILQ_NEXT(part, in_list);
        free_part(body, part);
    }
    buffer_clear(&body->raw);
    json_free(&body->members);
    body->response->counters->held_bytes -= body->held_bytes;
    body->held_bytes = 0;
}

void body_clear_param(Body *body) {
    free(body->param);
    body->param = NULL;
}

void body_set_param(Body *body, const char *name) {
    char *kept = utf8_repair(name, strlen(name), NULL);
    free(body->param);
    body->param = kept;
}

bool body_append(Body *body, const char *bytes, size_t size) {
    HttpCounters *counters = body->response->counters;
    Error *error = &body->deferred_error;
    body->received_bytes += (double)size;
    counters->received_bytes += (double)size;
    if (error->kind != ERROR_NONE) return body->received_bytes <= 2 * body->settings->body_size + SPARE_BYTES;
    body->held_bytes += (double)size;
    counters->held_bytes += (double)size;
    if (body->kind == BODY_NONE && size > strlen("{}\r\n"))
        refuse(error, "this route takes no body");
    else if (body->received_bytes > body->settings->body_size)
        refuse_size(body, error);
    else if (counters->held_bytes > MAX_HELD_MB * 0x1p20)
        deny(body->response, MHD_HTTP_TOO_MANY_REQUESTS, error,
             "the daemon is reading its limit of %d MB of requests; try again", MAX_HELD_MB);
    else if (!body->multipart)
        buffer_append(&body->raw, bytes, size, error);
    else if (MHD_post_process(body->multipart, bytes, size) != MHD_YES)
        refuse_form(error);
    if (error->kind != ERROR_NONE) body_discard(body);
    return true;
}

enum { ESCAPE_BYTES = 6 }; // of \uXXXX

// Whether the text starts with the escape of a UTF-16 surrogate whose second digit is one of those.
static bool starts_with_surrogate(const char *text, const char *end, const char *second_digits) {
    return end - text >= ESCAPE_BYTES && text[0] == '\\' && text[1] == 'u' && tolower((unsigned char)text[2]) == 'd' &&
           text[3] && strchr(second_digits, tolower((unsigned char)text[3])) && isxdigit((unsigned char)text[4]) &&
           isxdigit((unsigned char)text[5]);
}

// JavaScript leaves half a pair where it cuts a text inside an emoji, and cJSON would refuse the whole body for it.
static void replace_lone_surrogates(Buffer *json) {
    for (size_t at = 0; at < json->size; at++) {
        char *escape = json->bytes + at, *end = json->bytes + json->size;
        if (*escape != '\\') continue;
        if (starts_with_surrogate(escape, end, "89ab") && starts_with_surrogate(escape + ESCAPE_BYTES, end, "cdef"))
            at += ESCAPE_BYTES;
        else if (starts_with_surrogate(escape, end, "89abcdef"))
            memcpy(escape, "\\ufffd",
                   ESCAPE_BYTES); // NOLINT(bugprone-not-null-terminated-result): it is inside the body
        at++;                     // the next byte may be a backslash that is escaped
    }
}

static cJSON *read_json(Body *body, Error *error) {
    const Buffer *raw = &body->raw;
    if (raw->size == 0) refuse(error, "the request needs a body: a JSON object, or a multipart form");
    if (json_bulk(raw->bytes, raw->size).values > MAX_BODY_VALUES)
        deny(body->response, MHD_HTTP_CONTENT_TOO_LARGE, error, "the body has more than the limit of %d values",
             MAX_BODY_VALUES);
    if (json_spells_nul(raw->bytes, raw->size)) refuse(error, "the body holds \\u0000, which no field takes");
    replace_lone_surrogates(&body->raw);
    cJSON *members = error->kind ? NULL : json_parse_object(raw->bytes, raw->size, "the body", error);
    if (!members && !body->response->status) body->response->code = "invalid_json";
    buffer_clear(&body->raw);
    return members;
}

static cJSON *read_form(Body *body, Error *error) {
    if (MHD_destroy_post_processor(body->multipart) != MHD_YES) refuse_form(error);
    body->multipart = NULL;
    cJSON *members = cJSON_CreateObject();
    for (Part *part = TAILQ_FIRST(&body->parts), *next; part; part = next) {
        next = TAILQ_NEXT(part, in_list);
        if (part->file_name) continue;
        if (buffer_append(&part->bytes, "", 1, error) &&
            text_check(part->bytes.bytes, part->bytes.size - 1, part->field, error))
            cJSON_AddStringToObject(members, part->field, part->bytes.bytes);
        free_part(body, part);
    }
    return members;
}

// Some clients nest the members that OpenAI does not define.
static void flatten(cJSON *members, const char *name) {
    OWNED_JSON cJSON *inner =
        cJSON_IsObject(json_get(members, name)) ? cJSON_DetachItemFromObjectCaseSensitive(members, name) : NULL;
    for (cJSON *member; inner && (member = inner->child);) {
        OWNED_TEXT char *key = must_copy(member->string);
        cJSON_AddItemToObject(members, key, cJSON_DetachItemViaPointer(inner, member));
    }
}

bool body_finish(Body *body, Error *error) {
    if (error->kind != ERROR_NONE || body->kind != BODY_MEMBERS) return error->kind == ERROR_NONE;
    body->members = body->multipart ? read_form(body, error) : read_json(body, error);
    cJSON *members = body->members;
    flatten(members, "extra_body");
    flatten(members, "extra_params");
    if (cJSON_GetArraySize(members) > MAX_MEMBERS)
        return refuse(error, "the body has more than the limit of %d members", MAX_MEMBERS);
    const cJSON *member;
    cJSON_ArrayForEach (member, members)
        if (json_get(members, member->string) != member)
            refuse(error, "%.60s is given twice; keep one", member->string);
    return error->kind == ERROR_NONE;
}

cJSON *body_member(Body *body, const char *name, const Error *error) {
    if (error->kind != ERROR_NONE) return NULL; // so that `param` stays the member at fault
    cJSON *member = cJSON_DetachItemFromObjectCaseSensitive(body->members, name);
    body_set_param(body, name);
    if (cJSON_IsNull(member)) json_free(&member);
    return member;
}

char *body_text(Body *body, const char *name, Error *error) {
    OWNED_JSON cJSON *member = body_member(body, name, error);
    if (member && !cJSON_IsString(member)) refuse(error, "%s must be a text", name);
    return member && cJSON_IsString(member) ? must_copy(member->valuestring) : NULL;
}

// Takes a member, and returns it as the text that a form would have; or NULL.
static char *take_as_text(Body *body, const char *name, const Error *error) {
    OWNED_JSON cJSON *member = body_member(body, name, error);
    if (!member) return NULL;
    return cJSON_IsString(member) ? must_copy(member->valuestring) : cJSON_PrintUnformatted(member);
}

bool body_switch(Body *body, const char *name, Error *error) {
    return body_choice(body, name, (const char *[]){"false", "true", NULL}, error) == 1;
}

int body_whole(Body *body, const char *name, int low, int high, int absent, Error *error) {
    OWNED_TEXT char *text = take_as_text(body, name, error);
    int value;
    return text && parse_whole(text, name, low, high, &value, error) ? value : absent;
}

int body_choice(Body *body, const char *name, const char *const *choices, Error *error) {
    OWNED_TEXT char *text = take_as_text(body, name, error), *list = NULL;
    for (int i = 0; text && choices[i]; i++) {
        if (name_matches(text, choices[i])) return i;
        text_list_add(&list, choices[i]);
    }
    if (text) refuse(error, "%s must be one of %s, not \"%.60s\"", name, list ? list : "", text);
    return 0;
}

bool body_refuse_missing(Body *body, const char *what, Error *error) {
    if (error->kind == ERROR_NONE) body->response->code = "missing_required_parameter";
    return refuse(error, "the request needs %s", what);
}

bool body_refuse_value(Body *body, const char *reason, Error *error) {
    if (error->kind == ERROR_NONE) body->response->code = "unsupported_value";
    return refuse(error, "%s; leave out %s", reason, body->param ? body->param : "it");
}

bool body_skip_unsupported(Body *body, const Unsupported *list, Error *error) {
    static const char *const ask_nothing[] = {"user",
                                              "metadata",
                                              "safety_identifier",
                                              "service_tier",
                                              "access_programs",
                                              "storage_routing",
                                              "prompt_cache_key",
                                              "prompt_cache_options",
                                              "prompt_cache_retention",
                                              "cache_prompt",
                                              "keep_alive"};
    for (int i = 0; i < COUNT_OF(ask_nothing); i++)
        cJSON_DeleteItemFromObjectCaseSensitive(body->members, ask_nothing[i]);
    for (const Unsupported *member = list; member->name; member++) {
        OWNED_TEXT char *text = take_as_text(body, member->name, error);
        if (!text || !member->harmless || text_lists(member->harmless, text)) continue;
        if (member->refusal) return body_refuse_value(body, member->refusal, error);
        response_notice(body->response, "%s has no effect here", member->name);
    }
    return error->kind == ERROR_NONE;
}
