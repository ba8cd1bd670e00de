#include "proto/job/types/contents.h"

#include <ctype.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

static cJSON *check_entry(const cJSON *entry, int previous_start) {
    const char *title = json_text(entry, "title", NULL);
    if (!title || cJSON_GetArraySize(entry) != 2 || !json_is_int(json_get(entry, "start"))) return NULL;
    int start = json_int(entry, "start", 0);
    if (previous_start < 0 ? start != 0 : start <= previous_start) return NULL;
    if (strlen(title) > MAX_TITLE_BYTES || !utf8_is_valid(title, strlen(title))) return NULL;
    cJSON *checked = cJSON_CreateObject();
    json_set_text(checked, "title", title);
    json_set_number(checked, "start", start);
    return checked;
}

cJSON *contents_check(const cJSON *list) {
    OWNED_JSON cJSON *contents = cJSON_CreateArray();
    int previous_start = -1;
    const cJSON *entry;
    cJSON_ArrayForEach (entry, list) {
        if (!cJSON_AddItemToArray(contents, check_entry(entry, previous_start))) return NULL;
        previous_start = json_int(entry, "start", 0);
    }
    return json_move(&contents);
}

// Returns 0 unless there is a number that a chapter could have.
static int take_number(const char **at) {
    *at += strspn(*at, " ");
    if (!isdigit((unsigned char)**at)) return 0;
    char *end;
    long number = strtol(*at, &end, 10);
    *at = end + strspn(end, " ");
    return number < INT_MAX ? (int)number : 0;
}

static bool parse_range(const char *text, Range *range) {
    range->first = range->last = take_number(&text);
    if (*text == '-') range->last = *++text ? take_number(&text) : INT_MAX;
    return !*text && range->first > 0 && range->last >= range->first;
}

cJSON *range_check(const cJSON *value) {
    OWNED_TEXT char *typed = cJSON_IsString(value) ? must_copy(value->valuestring) : cJSON_PrintUnformatted(value);
    Range range;
    if (!typed || !parse_range(typed, &range)) return NULL;
    OWNED_TEXT char *text = range.last == range.first ? must_format("%d", range.first)
                            : range.last == INT_MAX   ? must_format("%d-", range.first)
                                                      : must_format("%d-%d", range.first, range.last);
    return cJSON_CreateString(text);
}

Range range_read(const cJSON *value) {
    Range range;
    return cJSON_IsString(value) && parse_range(value->valuestring, &range) ? range : (Range){1, INT_MAX};
}

int contents_chosen_bytes(const cJSON *job) {
    const cJSON *contents = json_get(job, "contents");
    Range range = range_read(json_get(job, "chapters"));
    int size = (int)strlen(json_text(job, "prompt", ""));
    return json_int(cJSON_GetArrayItem(contents, range.last), "start", size) -
           json_int(cJSON_GetArrayItem(contents, range.first - 1), "start", 0);
}

static bool check_starts(const char *name, const cJSON *contents, const cJSON *text, Error *error) {
    size_t size = strlen(text->valuestring);
    const cJSON *entry;
    cJSON_ArrayForEach (entry, contents) {
        size_t start = (size_t)json_int(entry, "start", 0);
        if (start >= size || (text->valuestring[start] & 0xC0) == 0x80)
            return refuse_field(error, name, "%s: \"%s\" starts at byte %zu, which is %s %s; count bytes of UTF-8",
                                name, json_text(entry, "title", ""), start,
                                start >= size ? "past the end of" : "inside a character of", text->string);
    }
    return true;
}

bool contents_check_against(const cJSON *field, const cJSON *value, const cJSON *needed, Error *error) {
    if (json_text_is(field, "type", "contents") && cJSON_IsString(needed))
        return check_starts(field->string, value, needed, error);
    if (!json_text_is(field, "type", "range")) return true;
    Range range = range_read(value);
    int count = cJSON_GetArraySize(needed);
    return (range.last == INT_MAX ? range.first : range.last) <= count ||
           refuse_field(error, field->string, "%s is %s, but the book has %d; --dry-run lists them", field->string,
                        value->valuestring, count);
}
