#include "workers/job/field.h"

#include <assert.h>
#include <stdlib.h>

#include "proto/job/field.h"

static const struct {
    const char *name;
    size_t size;
} TYPES[] = {
    [FIELD_TEXT] = {"text", sizeof(const char *)},
    [FIELD_INTEGER] = {"integer", sizeof(int)},
    [FIELD_LABEL] = {"label", sizeof(int)},
    [FIELD_NUMBER] = {"number", sizeof(double)},
    [FIELD_BOOLEAN] = {"boolean", sizeof(bool)},
    [FIELD_OPTIONAL_BOOLEAN] = {"boolean", sizeof(OptionalBoolean)},
    [FIELD_CHOICE] = {"choice", sizeof(int)},
    [FIELD_SEED] = {"seed", sizeof(uint64_t)},
    [FIELD_ASCENDING] = {"ascending", sizeof(Numbers)},
    [FIELD_INTERVAL] = {"interval", sizeof(Numbers)},
    [FIELD_MESSAGES] = {"messages", sizeof(const cJSON *)},
    [FIELD_CONTENTS] = {"contents", sizeof(const cJSON *)},
    [FIELD_RANGE] = {"range", sizeof(Range)},
    [FIELD_PICTURES] = {"pictures", sizeof(InputFiles)},
    [FIELD_SOUND] = {"sound", sizeof(InputFiles)},
    [FIELD_TENSORS] = {"tensors", sizeof(InputFiles)},
    [FIELD_ADAPTERS] = {"adapters", 0},
};

bool field_set_default(cJSON *entry, const cJSON *value, Error *error) {
    cJSON *checked = field_check(entry, value, error);
    if (checked) json_set(entry, "default", checked);
    return checked != NULL;
}

cJSON *field_describe(cJSON *fields, const Field *field) {
    assert(field->member.size == 0 || field->member.size == TYPES[field->type].size);
    cJSON *entry = cJSON_AddObjectToObject(fields, field->name);
    json_set_text(entry, "type", TYPES[field->type].name);
    json_set_text(entry, "help", field->help);
    json_set_text(entry, "flag", field->flag);
    if (field->required) cJSON_AddTrueToObject(entry, "required");
    if (field->max != 0) {
        json_set_number(entry, "min", field->min);
        json_set_number(entry, "max", field->max);
    }
    if (field->multiple) json_set_number(entry, "multiple", field->multiple);
    if (field->max_count) {
        json_set_number(entry, "min_count", field->min_count);
        json_set_number(entry, "max_count", field->max_count);
    }
    if (field->choices) {
        cJSON *choices = cJSON_AddArrayToObject(entry, "choices");
        for (const char *const *choice = field->choices; *choice; choice++)
            cJSON_AddItemToArray(choices, cJSON_CreateString(*choice));
    }
    json_set_text(entry, "role", field->role);
    if (field->off) json_set_number(entry, "off", strtod(field->off, NULL));
    json_set_text(entry, "unless", field->unless);
    json_set_text(entry, "needs", field->needs);
    json_set_text(entry, "replaces", field->replaces);
    json_set_text(entry, "applies_to", field->applies_to);
    json_set_text(entry, "if_unrecorded", field->if_unrecorded);
    if (field->default_value) {
        OWNED_JSON cJSON *typed = cJSON_CreateString(field->default_value);
        bool is_valid = field_set_default(entry, typed, &(Error){0});
        assert(is_valid);
    }
    return entry;
}
