#include "proto/job/adapters.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

// NULL if the text ends in no strength.
static const char *find_strength(const char *typed, double *strength) {
    const char *colon = strrchr(typed, ':');
    char *end = NULL;
    *strength = colon ? strtod(colon + 1, &end) : 1;
    if (colon && end > colon + 1 && *end == '\0') return colon;
    *strength = 1;
    return NULL;
}

char *adapter_split(const char *typed, double *strength) {
    const char *colon = find_strength(typed, strength);
    return colon ? must_format("%.*s", (int)(colon - typed), typed) : must_copy(typed);
}

char *adapter_join(const char *name, double strength) {
    double own;
    return strength == 1 && !find_strength(name, &own) ? must_copy(name) : must_format("%s:%.15g", name, strength);
}

static bool add_checked(cJSON *list, const cJSON *value) {
    const char *typed = cJSON_GetStringValue(value);
    if (!typed || strlen(typed) > MAX_ADAPTER_NAME_BYTES || !utf8_is_valid(typed, strlen(typed))) return false;
    if (!*typed) return true;
    double strength;
    OWNED_TEXT char *name = adapter_split(typed, &strength), *canonical = adapter_join(name, strength);
    return *name && fabs(strength) <= MAX_ADAPTER_STRENGTH && cJSON_GetArraySize(list) < MAX_ADAPTERS &&
           cJSON_AddItemToArray(list, cJSON_CreateString(canonical));
}

cJSON *adapters_check(const cJSON *value) {
    OWNED_JSON cJSON *list = cJSON_CreateArray();
    if (!cJSON_IsArray(value)) return add_checked(list, value) ? json_move(&list) : NULL;
    const cJSON *each;
    cJSON_ArrayForEach (each, value)
        if (!add_checked(list, each)) return NULL;
    return json_move(&list);
}
