#include "client/job/sweep_option.h"

#include <ctype.h>
#include <string.h>

#include "proto/job/field.h"
#include "proto/job/sweep.h"

// Spells the name as job files and tables do: max_tokens for --sweep Max-Tokens=1,2. The caller frees it.
static char *read_name(const char *typed) {
    char *name = must_format("%.*s", (int)strcspn(typed, "="), typed);
    for (char *at = name; *at; at++) *at = *at == '-' ? '_' : (char)tolower((unsigned char)*at);
    return name;
}

// An item that is not a text, such as the interval [0,1], stands for the text that spells it.
static void add_json_values(cJSON *values, const cJSON *list) {
    const cJSON *item;
    cJSON_ArrayForEach (item, list) {
        OWNED_TEXT char *text = cJSON_IsString(item) ? must_copy(item->valuestring) : cJSON_PrintUnformatted(item);
        cJSON_AddItemToArray(values, cJSON_CreateString(text));
    }
}

static bool add_values(cJSON *values, const char *typed, Error *error) {
    const char *name = values->string;
    OWNED_JSON cJSON *list = json_spells_nul(typed, strlen(typed)) ? NULL : cJSON_ParseWithOpts(typed, NULL, true);
    if (cJSON_IsArray(list)) {
        add_json_values(values, list);
        return true;
    }
    if (typed[0] == '[' && typed[1] && strchr("\"'[", typed[1]))
        return refuse(
            error, "--sweep %.60s: the values start like a JSON list, but are not one; write them as [\"a, b\", \"c\"]",
            name);
    if (strstr(typed, ", "))
        return refuse(error,
                      "--sweep %.60s: a comma before a space may separate two values or be part of one; "
                      "leave out the space, or give a JSON list, as in '%.60s=[\"a, b\", \"c\"]'",
                      name, name);
    OWNED_TEXT char *copy = must_copy(typed);
    for (char *rest = copy; rest;) cJSON_AddItemToArray(values, cJSON_CreateString(strsep(&rest, ",")));
    return true;
}

static bool is_also_given(const Arguments *arguments, const char *name) {
    static const OptionId options[] = {OPTION_MODEL, OPTION_PRECISION, OPTION_VOICE};
    for (int i = 0; i < COUNT_OF(options); i++)
        if (arguments->options[options[i]] && strcmp(name, OPTIONS[options[i]].name) == 0) return true;
    return text_lists(" task seed ", name) && cJSON_GetObjectItem(arguments->fields, name);
}

// A field that is both swept and given is refused later, as any flag that is given twice.
static bool check_values(const Arguments *arguments, const cJSON *values, Error *error) {
    const char *name = values->string;
    if (is_also_given(arguments, name))
        return refuse(error, "--%s and --sweep %s each give the %s; keep one", name, name, name);
    const cJSON *value;
    cJSON_ArrayForEach (value, values) {
        if (!*value->valuestring && text_lists(" model precision task prompt ", name))
            return refuse(error, "--sweep %s has an empty value; remove the comma beside it", name);
        if (strcmp(name, "seed") == 0 && seed_is_random(value))
            return refuse(error, "--sweep seed takes the seeds themselves, not -1; --count draws them");
        for (const cJSON *later = value->next; later; later = later->next)
            if (strcmp(value->valuestring, later->valuestring) == 0)
                return refuse(error,
                              "--sweep %.60s has the value \"%.60s\" twice, which would make the same results twice; "
                              "keep one, and give --count for more samples",
                              name, value->valuestring);
    }
    return true;
}

static bool add_sweep(cJSON *sweep, const char *typed, Error *error) {
    const char *equals = strchr(typed, '=');
    if (!equals || equals == typed || !equals[1])
        return refuse(error, "--sweep takes a name and its values, as in cfg=1,3,5, not \"%.60s\"", typed);
    if (!utf8_is_valid(typed, strlen(typed))) return refuse(error, "--sweep must be UTF-8 text");
    OWNED_TEXT char *name = read_name(typed);
    if (strcmp(name, "kernels") == 0) return refuse(error, "a batch has one kernel set; submit a batch for each");
    return add_values(cJSON_AddArrayToObject(sweep, name), equals + 1, error);
}

cJSON *sweep_option_read(const Arguments *arguments, Error *error) {
    const StringList *typed = &arguments->values[OPTION_SWEEP];
    if (typed->count == 0) return NULL;
    OWNED_JSON cJSON *sweep = cJSON_CreateObject();
    for (int i = 0; i < typed->count; i++)
        if (!add_sweep(sweep, typed->items[i], error)) return NULL;
    if (!sweep_check(sweep, error)) return NULL;
    const cJSON *values;
    cJSON_ArrayForEach (values, sweep)
        if (!check_values(arguments, values, error)) return NULL;
    return json_move(&sweep);
}

char *sweep_setting_text(const cJSON *setting) {
    char *text = NULL;
    const cJSON *value;
    cJSON_ArrayForEach (value, setting) {
        OWNED_TEXT char *pair = must_format("%.40s=%.80s", value->string, value->valuestring);
        text_list_add(&text, pair);
    }
    return text;
}
