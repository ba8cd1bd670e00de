// Strict access to cJSON trees, which hold jobs, model descriptions and message headers alike.
// Linking this file makes cJSON allocate through must_alloc, so building a tree cannot fail.
#pragma once

#include <cJSON.h>

#include "proto/util/error.h"

// A `cJSON *` that is deleted when it leaves its scope.
#define OWNED_JSON __attribute__((cleanup(json_free)))
void json_free(cJSON **json);

// Transfers ownership: returns the tree and clears the variable that held it.
cJSON *json_move(cJSON **json);

// A cJSON node takes up to forty times the bytes of its text, so values are counted before a document is parsed.
enum { MAX_JSON_VALUES = 4000000 };
typedef struct {
    size_t values, depth;
} JsonBulk;
// Counts a document's values and its nesting depth without parsing it.
JsonBulk json_bulk(const char *bytes, size_t size);

// Parses a whole document that must be an object. Errors name `source` and the line.
cJSON *json_parse_object(const char *bytes, size_t size, const char *source, Error *error);
cJSON *json_read_object(const char *path, size_t size_limit, Error *error);

// Whether the document contains an escaped NUL, at which cJSON would silently truncate a string.
bool json_spells_nul(const char *bytes, size_t size);

// Lookups are case-sensitive, accept a NULL object, and return the default for a member that is absent or of another
// type.
const cJSON *json_get(const cJSON *object, const char *key);
const char *json_text(const cJSON *object, const char *key, const char *default_value);
double json_number(const cJSON *object, const char *key, double default_value);
int json_int(const cJSON *object, const char *key, int default_value);
int64_t json_whole(const cJSON *object, const char *key); // 0 unless the member is a number below 2^53
bool json_flag(const cJSON *object, const char *key);
bool json_text_is(const cJSON *object, const char *key, const char *expected);
bool json_is_int(const cJSON *value);
// Whether an array contains the string.
bool json_lists(const cJSON *array, const char *text);

// Each adds or replaces a member. json_set takes ownership of `value`, and json_set_copy does nothing if `value` is
// NULL.
void json_set(cJSON *object, const char *key, cJSON *value);
void json_set_copy(cJSON *object, const char *key, const cJSON *value);
void json_set_text(cJSON *object, const char *key, const char *text); // does nothing if `text` is NULL
void json_set_number(cJSON *object, const char *key, double number);
bool json_set_base64(cJSON *object, const char *key, const void *bytes, size_t size, Error *error);

// Copies every member of `from`, which may be NULL.
void json_merge(cJSON *object, const cJSON *from);

// Joins an array's strings, or an object's keys, as "a, b, c". The caller frees the result.
char *json_join(const cJSON *container);
