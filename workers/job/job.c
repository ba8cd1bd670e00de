#include "workers/job/job.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "proto/job/field.h"
#include "workers/kernels/random.h"

const Field CONTROL_TOKENS_FIELD = {JOB(control_tokens, BOOLEAN), .default_value = "false",
                                    .help =
                                        "take spellings such as <|im_end|> in the text for the model's control tokens"};

static int read_choice(const Field *field, const cJSON *value) {
    for (int i = 0; field->choices[i]; i++)
        if (cJSON_IsString(value) && strcmp(value->valuestring, field->choices[i]) == 0) return i;
    return 0;
}

static Numbers read_numbers(const cJSON *list, Arena *arena) {
    Numbers numbers = {.values = arena_alloc(arena, cJSON_GetArraySize(list), sizeof(double))};
    const cJSON *number;
    cJSON_ArrayForEach (number, list) numbers.values[numbers.count++] = number->valuedouble;
    return numbers;
}

static InputFiles read_files(const Field *field, const cJSON *names, const Message *prepare, Arena *arena) {
    InputFiles files = {.files = arena_alloc(arena, cJSON_GetArraySize(names), sizeof(InputFile))};
    const cJSON *name;
    cJSON_ArrayForEach (name, names) {
        OWNED_TEXT char *blob_name = input_blob_name(field->name, files.count);
        const Blob *blob = message_blob(prepare, blob_name);
        files.files[files.count++] = (InputFile){blob ? blob->data : NULL, blob ? blob->size : 0,
                                                 cJSON_IsString(name) ? name->valuestring : "the file"};
    }
    return files;
}

// `value` may be NULL.
static void read_value(void *member, const Field *field, const cJSON *value, const Message *prepare, Arena *arena) {
    switch (field->type) {
    case FIELD_TEXT: *(const char **)member = cJSON_GetStringValue(value); break;
    case FIELD_INTEGER:
    case FIELD_LABEL: *(int *)member = value ? value->valueint : 0; break;
    case FIELD_NUMBER: *(double *)member = value ? value->valuedouble : NAN; break;
    case FIELD_BOOLEAN: *(bool *)member = cJSON_IsTrue(value); break;
    case FIELD_OPTIONAL_BOOLEAN: *(OptionalBoolean *)member = (OptionalBoolean){value, cJSON_IsTrue(value)}; break;
    case FIELD_CHOICE: *(unsigned *)member = read_choice(field, value); break;
    case FIELD_SEED:
        if (!seed_from_json(value, member)) *(uint64_t *)member = 0;
        break;
    case FIELD_ASCENDING:
    case FIELD_INTERVAL: *(Numbers *)member = read_numbers(value, arena); break;
    case FIELD_MESSAGES:
    case FIELD_CONTENTS: *(const cJSON **)member = value; break;
    case FIELD_RANGE: *(Range *)member = range_read(value); break;
    case FIELD_PICTURES:
    case FIELD_SOUND:
    case FIELD_TENSORS: *(InputFiles *)member = read_files(field, value, prepare, arena); break;
    case FIELD_ADAPTERS: break;
    }
}

// A job that an earlier release accepted lacks the fields that have been added since.
static const cJSON *find_value(const Field *field, const Message *prepare, Arena *arena) {
    const cJSON *value = json_get(json_get(prepare->header, "job"), field->name);
    if (value || !field->default_value) return value;
    return json_get(field_describe(arena_keep_json(arena, cJSON_CreateObject()), field), "default");
}

Job job_read(const Message *prepare, const Field *const *fields, size_t params_size, Arena *arena) {
    char *params = arena_alloc(arena, 1, params_size);
    Job job = {.strength = NAN, .cfg = 1, .top_p = 1, .repetition_penalty = 1, .params = params};
    const cJSON *given = json_get(prepare->header, "job");
    job.control_tokens = json_flag(given, CONTROL_TOKENS_FIELD.name);
    for (; *fields; fields++) {
        FieldMember member = (*fields)->member;
        char *base = member.is_param ? params : (char *)&job;
        if ((*fields)->if_unrecorded && !json_get(given, (*fields)->name)) job.predates_a_field = true;
        if (member.size > 0)
            read_value(base + member.offset, *fields, find_value(*fields, prepare, arena), prepare, arena);
    }
    return job;
}

Sampling job_sampling(const Job *job, int position) {
    return (Sampling){
        .temperature = (float)job->temperature,
        .repetition_penalty = (float)job->repetition_penalty,
        .top_k = job->top_k,
        .top_p = fmaxf((float)job->top_p, FLT_MIN), // to the operation, 0 is all
        .min_p = (float)job->min_p,
        .presence_penalty = (float)job->presence_penalty,
        .frequency_penalty = (float)job->frequency_penalty,
        .stream = random_stream(job->seed, RANDOM_TOKEN),
        .position = position,
    };
}
