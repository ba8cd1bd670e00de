#include "client/output/batch/name_template.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "client/output/batch/job_values.h"
#include "proto/util/buffer.h"
#include "proto/util/file.h"

enum { MAX_PADDING = 20 };

typedef struct {
    const cJSON *values, *own_keys, *fields; // in the order in which a key is looked up
    Buffer name;
} Expansion;

// {key:05} has a `width`, and {key:.40} a `precision`, as in Python.
typedef struct {
    long width, precision;
} Format;

static cJSON *template_values(const cJSON *job, const char *extension) {
    cJSON *values = job_values(job);
    json_set_text(values, "ext", extension);
    OWNED_TEXT char *file = job_input_file(job);
    if (!file) return values;
    const char *name = basename(file);
    OWNED_TEXT char *stem = must_format("%.*s", (int)(strlen(name) - strlen(path_extension(name))), name);
    json_set_text(values, "stem", stem);
    return values;
}

static const cJSON *find_value(const Expansion *expansion, const char *key) {
    const cJSON *value = json_get(expansion->values, key);
    if (!value && text_starts_with(key, OWN_KEY_PREFIX))
        value = json_get(expansion->own_keys, key + strlen(OWN_KEY_PREFIX));
    if (!value) value = json_get(expansion->own_keys, key);
    if (!value) value = json_get(expansion->fields, key);
    return cJSON_IsRaw(value) && strcmp(value->valuestring, "null") == 0 ? NULL : value;
}

// Parses what follows a placeholder's key, and moves past its closing brace.
static bool parse_format(const char **at, Format *format) {
    char *end = (char *)*at;
    *format = (Format){0, LONG_MAX};
    if (text_starts_with(end, ":."))
        format->precision = strtol(end + 2, &end, 10);
    else if (*end == ':')
        format->width = strtol(end + 1, &end, 10);
    if (format->width > 0 && *end == 'd') end++;
    if (*end != '}') return false;
    *at = end + 1;
    return format->width >= 0 && format->width <= MAX_PADDING && format->precision > 0;
}

static bool is_continuation_byte(char byte) {
    return (byte & 0xC0) == 0x80;
}

// The length in bytes of the character at `at` if a name must not have it: a separator or a control character.
static int unsafe_length(const char *at) {
    unsigned char byte = (unsigned char)*at;
    if (byte == 0xC2 && (unsigned char)at[1] >= 0x80 && (unsigned char)at[1] < 0xA0) return 2;
    return byte < ' ' || byte == 0x7F || byte == '/' || byte == '\\';
}

// A name that starts with a dot would be hidden or lead upwards, and one that starts with a dash reads as an option.
static bool append_value(Buffer *name, const char *value, Format format, Error *error) {
    if (!*value) value = "_";
    bool added = true;
    for (long length = (long)strlen(value); added && length < format.width; length++)
        added = buffer_append(name, "0", 1, error);
    for (long characters = 0; added && *value;) {
        if (!is_continuation_byte(*value) && characters++ == format.precision) break;
        bool is_first = name->size == 0 || name->bytes[name->size - 1] == '/';
        int replaced = is_first && strchr(".-", *value) ? 1 : unsafe_length(value);
        added = buffer_append(name, replaced ? "_" : value, 1, error);
        value += max_int(replaced, 1);
    }
    return added;
}

// Appends the value of the placeholder at `*at`, and moves past it.
static bool expand_placeholder(Expansion *expansion, const char **at, Error *error) {
    OWNED_TEXT char *typed = must_format("%.*s", min_int((int)strcspn(*at, "}") + 1, 60), *at),
                    *key = must_format("%.*s", (int)strcspn(*at + 1, ":}"), *at + 1);
    *at += 1 + strlen(key);
    Format format;
    if (!parse_format(at, &format))
        return refuse(error, "a name template has \"%s\"; write {row}, or {row:05} to pad, or {prompt:.40} to cut",
                      typed);
    const cJSON *value = find_value(expansion, key);
    if (value) {
        OWNED_TEXT char *spelling = value_spelling(value);
        return append_value(&expansion->name, spelling, format, error);
    }
    OWNED_TEXT char *ours = json_join(expansion->values), *own = json_join(expansion->own_keys);
    return refuse(error, "a name template has \"%s\", for which row %d has no value; it has %s%s%s%.400s", typed,
                  json_int(expansion->values, "row", 0), ours, expansion->fields ? ", the job's fields" : "",
                  *own ? ", and of its own " : "", own);
}

// Returns the path without its empty and "." components, so that equal paths are equal texts.
static char *normalise(char *path, const cJSON *job, Error *error) {
    OWNED_TEXT char *normal = must_copy("");
    for (char *rest = path, *component; (component = strtok_r(rest, "/", &rest));) {
        if (strlen(component) > NAME_MAX) {
            refuse(error, "row %d gets a name of over %d bytes, \"%.60s...\"; cut its long value, as in {prompt:.40}",
                   json_int(job, "row", 0), NAME_MAX, component);
            return NULL;
        }
        if (strcmp(component, ".") == 0) continue;
        OWNED_TEXT char *shorter = normal;
        normal = must_format("%s%s%s", shorter, *shorter ? "/" : "", component);
    }
    return must_copy(normal);
}

static bool leads_outside(const char *path) {
    OWNED_TEXT char *delimited = must_format("/%s/", path);
    return !*path || *path == '/' || strstr(delimited, "/../") || !*basename(path) || strcmp(basename(path), ".") == 0;
}

char *template_expand(const char *template, const cJSON *job, const char *extension, Error *error) {
    OWNED_JSON cJSON *values = template_values(job, extension), *own_keys = job_own_keys(job);
    Expansion expansion = {values, own_keys, json_get(json_get(job, "record"), "job"), .name = {0}};
    bool is_valid = true;
    for (const char *at = template; is_valid && *at;)
        is_valid =
            *at == '{' ? expand_placeholder(&expansion, &at, error) : buffer_append(&expansion.name, at++, 1, error);
    is_valid = is_valid && buffer_append(&expansion.name, "", 1, error);
    OWNED_TEXT char *name = expansion.name.bytes;
    if (is_valid && leads_outside(name))
        is_valid = refuse(error, "a name template must name a file inside the folder of -o, and \"%.200s\" does not",
                          template);
    return is_valid ? normalise(name, job, error) : NULL;
}
