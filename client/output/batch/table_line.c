#include "client/output/batch/table_line.h"

#include <csv.h>
#include <stdlib.h>
#include <string.h>

#include "proto/util/file.h"

static bool append(TableLine *line, const char *text, Error *error) {
    return buffer_append(&line->bytes, text, strlen(text), error);
}

// cJSON ends a text at a NUL, so each stretch between them is printed apart.
static bool append_json_text(TableLine *line, const char *text, size_t size, Error *error) {
    bool added = append(line, "\"", error);
    for (size_t at = 0; added && at < size; at++) {
        OWNED_JSON cJSON *stretch = cJSON_CreateStringReference(text + at);
        OWNED_TEXT char *quoted = cJSON_PrintUnformatted(stretch);
        at += strlen(text + at);
        added = buffer_append(&line->bytes, quoted + 1, strlen(quoted) - 2, error) &&
                (at == size || append(line, "\\u0000", error));
    }
    return added && append(line, "\"", error);
}

// Every cell is followed by a separator, and line_write replaces the last.
static bool begin_cell(TableLine *line, const char *column, Error *error) {
    return line->separator || ((line->bytes.size > 0 || append(line, "{", error)) &&
                               append_json_text(line, column, strlen(column), error) && append(line, ":", error));
}

static bool end_cell(TableLine *line, Error *error) {
    return buffer_append(&line->bytes, line->separator ? &line->separator : ",", 1, error);
}

static bool is_decimal_number(const char *text) {
    char *end;
    (void)strtod(text, &end);
    return end > text && !*end && !text[strspn(text, "+-.0123456789eE")];
}

// A spreadsheet runs a cell that starts with one of these as a formula, in quotes too. East Asian editions also take
// their full-width forms.
static bool starts_like_formula(const char *text) {
    static const char *const SIGNS[] = {"=", "+", "-", "@", "＝", "＋", "－", "＠"};
    const char *start = text + strspn(text, " \t\n");
    for (int i = 0; i < COUNT_OF(SIGNS); i++)
        if (text_starts_with(start, SIGNS[i])) return !is_decimal_number(start);
    return false;
}

static bool append_csv_text(TableLine *line, const char *text, size_t size, bool *is_exact, Error *error) {
    OWNED_TEXT char *escaped = text_escape(text, size, ESCAPE_BUT_LAYOUT),
                    *cell = must_format("%s%s", starts_like_formula(escaped) ? "'" : "", escaped);
    *is_exact = strlen(cell) == size && memcmp(cell, text, size) == 0;
    size_t quoted_size = csv_write(NULL, 0, cell, strlen(cell));
    OWNED_TEXT char *quoted = must_alloc(quoted_size);
    csv_write(quoted, quoted_size, cell, strlen(cell));
    return buffer_append(&line->bytes, quoted, quoted_size, error);
}

bool line_add_text(TableLine *line, const char *column, const char *text, size_t size, bool *is_exact, Error *error) {
    size_t length;
    OWNED_TEXT char *valid = utf8_repair(text, size, &length);
    *is_exact = true;
    bool added =
        begin_cell(line, column, error) && (line->separator ? append_csv_text(line, valid, length, is_exact, error)
                                                            : append_json_text(line, valid, length, error));
    *is_exact = *is_exact && utf8_is_valid(text, size);
    return added && end_cell(line, error);
}

bool line_add_value(TableLine *line, const char *column, const cJSON *value, Error *error) {
    if (cJSON_IsString(value))
        return line_add_text(line, column, value->valuestring, strlen(value->valuestring), &(bool){0}, error);
    OWNED_TEXT char *json = value ? cJSON_PrintUnformatted(value) : must_copy("null");
    if (line->separator && strchr("[{", *json))
        return line_add_text(line, column, json, strlen(json), &(bool){0}, error);
    bool is_empty = line->separator && strcmp(json, "null") == 0;
    return begin_cell(line, column, error) && append(line, is_empty ? "" : json, error) && end_cell(line, error);
}

bool line_write(TableLine *line, int descriptor, const char *path, Error *error) {
    if (line->bytes.size > 0) line->bytes.size--;
    bool written = append(line, line->separator ? "\r\n" : "}\n", error) &&
                   descriptor_write(descriptor, line->bytes.bytes, line->bytes.size, path, error);
    line->bytes.size = 0;
    return written;
}
