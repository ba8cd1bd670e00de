#include "proto/util/json.h"

#include <limits.h>
#include <math.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>

#include "proto/util/encoding.h"
#include "proto/util/file.h"
#include "proto/util/text.h"

__attribute__((constructor)) static void allocate_or_abort(void) {
    cJSON_InitHooks(&(cJSON_Hooks){.malloc_fn = must_alloc, .free_fn = free});
}

void json_free(cJSON **json) {
    cJSON_Delete(json_move(json));
}

cJSON *json_move(cJSON **json) {
    cJSON *moved = *json;
    *json = NULL;
    return moved;
}

static int line_of(const char *bytes, const char *at) {
    int line = 1;
    for (; bytes < at; bytes++)
        if (*bytes == '\n') line++;
    return line;
}

JsonBulk json_bulk(const char *bytes, size_t size) {
    JsonBulk bulk = {0};
    bool in_string = false;
    for (size_t at = 0, depth = 0; at < size; at++) {
        char letter = bytes[at];
        if (in_string && letter == '\\') at++;
        if (letter == '"') in_string = !in_string;
        if (in_string) continue;
        bool opens = letter == '[' || letter == '{';
        if (opens || letter == ',') bulk.values++;
        if (opens) depth++;
        if (depth > 0 && (letter == ']' || letter == '}')) depth--;
        if (depth > bulk.depth) bulk.depth = depth;
    }
    return bulk;
}

static bool check_limits(JsonBulk bulk, const char *source, Error *error) {
    if (bulk.depth > CJSON_NESTING_LIMIT)
        return refuse(error, "%s is nested more than the limit of %d deep", source, CJSON_NESTING_LIMIT);
    return bulk.values <= MAX_JSON_VALUES ||
           refuse(error, "%s has more than the limit of %d values", source, MAX_JSON_VALUES);
}

cJSON *json_parse_object(const char *bytes, size_t size, const char *source, Error *error) {
    if (!text_check(bytes, size, source, error) || !check_limits(json_bulk(bytes, size), source, error)) return NULL;
    const char *end = bytes;
    OWNED_JSON cJSON *json = cJSON_ParseWithLengthOpts(bytes, size, &end, false);
    while (json && end < bytes + size && strchr(" \t\r\n", *end)) end++;
    if (!json || end != bytes + size)
        refuse(error, "%s is not valid JSON at line %d", source, line_of(bytes, end));
    else if (!cJSON_IsObject(json))
        refuse(error, "%s must hold one JSON object, {...}", source);
    else
        return json_move(&json);
    return NULL;
}

cJSON *json_read_object(const char *path, size_t size_limit, Error *error) {
    size_t size;
    OWNED_TEXT char *bytes = file_read(path, size_limit, &size, error);
    return bytes && encoding_convert(&bytes, &size, NULL, path, error) ? json_parse_object(bytes, size, path, error)
                                                                       : NULL;
}

bool json_spells_nul(const char *bytes, size_t size) {
    for (size_t at = 0; at + 6 <= size; at++)
        if (bytes[at] == '\\' && memcmp(bytes + ++at, "u0000", 5) == 0) return true;
    return false;
}

const cJSON *json_get(const cJSON *object, const char *key) {
    return cJSON_IsObject(object) ? cJSON_GetObjectItemCaseSensitive(object, key) : NULL;
}

const char *json_text(const cJSON *object, const char *key, const char *default_value) {
    const cJSON *value = json_get(object, key);
    return cJSON_IsString(value) ? value->valuestring : default_value;
}

double json_number(const cJSON *object, const char *key, double default_value) {
    const cJSON *value = json_get(object, key);
    return cJSON_IsNumber(value) ? value->valuedouble : default_value;
}

int json_int(const cJSON *object, const char *key, int default_value) {
    const cJSON *value = json_get(object, key);
    return json_is_int(value) ? (int)value->valuedouble : default_value;
}

int64_t json_whole(const cJSON *object, const char *key) {
    double number = json_number(object, key, 0);
    return fabs(number) < 0x1p53 ? (int64_t)number : 0;
}

bool json_flag(const cJSON *object, const char *key) {
    return cJSON_IsTrue(json_get(object, key));
}

bool json_text_is(const cJSON *object, const char *key, const char *expected) {
    const char *text = json_text(object, key, NULL);
    return text && strcmp(text, expected) == 0;
}

bool json_is_int(const cJSON *value) {
    return cJSON_IsNumber(value) && fabs(value->valuedouble) <= INT_MAX &&
           value->valuedouble == floor(value->valuedouble);
}

bool json_lists(const cJSON *array, const char *text) {
    const cJSON *item;
    cJSON_ArrayForEach (item, array)
        if (cJSON_IsString(item) && strcmp(item->valuestring, text) == 0) return true;
    return false;
}

void json_set(cJSON *object, const char *key, cJSON *value) {
    cJSON_DeleteItemFromObjectCaseSensitive(object, key);
    cJSON_AddItemToObject(object, key, value);
}

void json_set_copy(cJSON *object, const char *key, const cJSON *value) {
    if (value) json_set(object, key, cJSON_Duplicate(value, true));
}

void json_set_text(cJSON *object, const char *key, const char *text) {
    if (text) json_set(object, key, cJSON_CreateString(text));
}

void json_set_number(cJSON *object, const char *key, double number) {
    json_set(object, key, cJSON_CreateNumber(number));
}

void json_merge(cJSON *object, const cJSON *from) {
    const cJSON *member;
    cJSON_ArrayForEach (member, from) json_set_copy(object, member->string, member);
}

char *json_join(const cJSON *container) {
    char *list = NULL;
    const cJSON *item;
    cJSON_ArrayForEach (item, container) {
        const char *name = cJSON_IsObject(container) ? item->string : cJSON_GetStringValue(item);
        if (name) text_list_add(&list, name);
    }
    return list ? list : must_copy("");
}

bool json_set_base64(cJSON *object, const char *key, const void *bytes, size_t size, Error *error) {
    size_t length = sodium_base64_ENCODED_LEN(size, sodium_base64_VARIANT_ORIGINAL);
    char *text = malloc(length);
    if (!text) return fault(error, "out of memory for the result");
    json_set_text(object, key, sodium_bin2base64(text, length, bytes, size, sodium_base64_VARIANT_ORIGINAL));
    free(text);
    return true;
}
