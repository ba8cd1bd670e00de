#include "client/job/batch/builder.h"

#include <stdlib.h>
#include <string.h>

#include "client/job/blank_text.h"
#include "client/job/fields.h"
#include "client/job/request.h"
#include "client/job/sweep_option.h"
#include "client/models/installed.h"
#include "proto/job/field.h"
#include "proto/job/job.h"
#include "proto/job/sweep.h"

enum { MAX_ROWS_MB = 512 };

static void tally_add(Tally *tally, const char *name) {
    if (string_list_add_unique(&tally->names, name)) {
        tally->counts = must_resize(tally->counts, (size_t)tally->names.count, sizeof(int));
        tally->counts[tally->names.count - 1] = 0;
    }
    tally->counts[string_list_find(&tally->names, name)]++;
}

static void tally_clear(Tally *tally) {
    string_list_clear(&tally->names);
    free(tally->counts);
}

static bool count_fields(BatchBuilder *builder, const cJSON *task, const cJSON *members, Error *error) {
    const cJSON *member;
    cJSON_ArrayForEach (member, members) {
        const cJSON *field = job_find_field(task, member->string, error);
        if (!field) return false;
        if (name_matches(field->string, "prompt") && cJSON_IsString(member) && text_is_blank(member->valuestring))
            return refuse(error, "the row's prompt is blank; fill it in, or remove the row");
        if (!cJSON_IsNull(member)) tally_add(&builder->field_counts, field->string);
    }
    return true;
}

// A batch has one kernel set, and a row may only repeat it.
static bool check_kernels(BatchBuilder *builder, cJSON *members, Error *error) {
    char **kernels = &builder->spec->kernels;
    OWNED_TEXT char *own = fields_take_text(members, "kernels", error);
    if (own && !*kernels && builder->count == 0) *kernels = must_copy(own);
    if (!own || (*kernels && strcasecmp(own, *kernels) == 0)) return error->kind == ERROR_NONE;
    return refuse(
        error, "the row's kernels are \"%.60s\", but a batch has one kernel set and this one's is %s; split the batch",
        own, *kernels ? *kernels : "auto");
}

// Letting either win would leave a value unused, or a result under a setting that it was not made with.
static bool check_is_not_swept(const cJSON *task, const cJSON *members, const cJSON *setting, Error *error) {
    const cJSON *swept, *member;
    cJSON_ArrayForEach (swept, setting) {
        const cJSON *field = job_find_field(task, swept->string, &(Error){0});
        cJSON_ArrayForEach (member, members) {
            bool is_same = field ? job_find_field(task, member->string, &(Error){0}) == field
                                 : name_matches(member->string, swept->string);
            if (is_same && !cJSON_IsNull(member))
                return refuse(error, "the row has its own %s; give --carry %s to let the sweep replace it",
                              member->string, member->string);
        }
    }
    return true;
}

// Takes the model, the task or the precision from the flags or else from the row. The caller frees it.
static char *take_setting(cJSON *flags, cJSON *members, const char *name, Error *error) {
    return fields_take_text(json_get(flags, name) ? flags : members, name, error);
}

// Returns the name or the absolute path of the row's model, for the caller to free.
static char *take_model(const BatchBuilder *builder, cJSON *flags, cJSON *members, Error *error) {
    bool is_swept = json_get(flags, "model") != NULL;
    OWNED_TEXT char *own = take_setting(flags, members, "model", error);
    // A record, and so a table of results, names a model by the last part of its path.
    if (!own || (!is_swept && strcmp(own, basename(builder->spec->model)) == 0)) return must_copy(builder->spec->model);
    return model_reference(own, is_swept ? NULL : builder->folder, error);
}

static const cJSON *describe(BatchBuilder *builder, const char *model, Error *error) {
    if (strcmp(model, builder->spec->model) == 0) return builder->spec->description;
    if (!builder->descriptions) builder->descriptions = cJSON_CreateObject();
    const cJSON *known = json_get(builder->descriptions, model);
    if (known) return known;
    if (cJSON_GetArraySize(builder->descriptions) + 1 == MAX_BATCH_MODELS) {
        refuse(error, "the batch passes the limit of %d models; split it", MAX_BATCH_MODELS);
        return NULL;
    }
    OWNED_MESSAGE Message *answer = connection_describe(builder->connection, model, error);
    const cJSON *description = answer ? json_get(answer->header, "description") : NULL;
    if (!answer || error_from_json(description, error)) return NULL;
    if (json_get(description, "note") && !builder->spec->arguments->options[OPTION_QUIET])
        log_line("%s: %s", model, json_text(description, "note", ""));
    json_set_copy(builder->descriptions, model, description);
    return json_get(builder->descriptions, model);
}

static bool append_row(BatchBuilder *builder, const cJSON *row, Error *error) {
    if (builder->count == MAX_BATCH_JOBS || builder->lines.size >> 20 >= MAX_ROWS_MB)
        return refuse(error, "the batch passes the limit of %d jobs, or of %d MB of fields; split it", MAX_BATCH_JOBS,
                      MAX_ROWS_MB);
    OWNED_TEXT char *line = cJSON_PrintUnformatted(row);
    builder->count++;
    return buffer_append(&builder->lines, line, strlen(line), error) && buffer_append(&builder->lines, "\n", 1, error);
}

// Chooses the task, and leaves `members` with only its fields.
static const cJSON *take_task(BatchBuilder *builder, const cJSON *description, cJSON *flags, cJSON *members,
                              Error *error) {
    OWNED_TEXT char *own = take_setting(flags, members, "task", error);
    const char *name = own ? own : builder->spec->task;
    const cJSON *task = job_find_task(description, name, error);
    bool is_taken = task && check_is_not_swept(task, members, builder->spec->sweep, error) &&
                    (!json_get(json_get(task, "fields"), "reference_audio") ||
                     (fields_expand_voice(members, error) && fields_expand_voice(flags, error))) &&
                    column_map_take_extras(&builder->column_map, task, name != NULL, members, error) &&
                    count_fields(builder, task, members, error);
    return is_taken ? task : NULL;
}

// `flags` starts as the setting, and `members` as the row. Both are changed.
static bool add_setting(BatchBuilder *builder, const SourceRow *source, cJSON *flags, cJSON *members, Error *error) {
    JobSpec *spec = builder->spec;
    OWNED_TEXT char *model = take_model(builder, flags, members, error);
    OWNED_TEXT char *precision = take_setting(flags, members, "precision", error);
    const cJSON *description = model && error->kind == ERROR_NONE ? describe(builder, model, error) : NULL;
    const cJSON *task = description ? take_task(builder, description, flags, members, error) : NULL, *flag;
    if (!task) return false;
    cJSON_ArrayForEach (flag, source->flags) cJSON_AddItemToObject(flags, flag->string, cJSON_Duplicate(flag, true));
    JobParts parts = {description, task, members, builder->folder, flags, json_get(source->flags, "prompt") != NULL};
    OWNED_JSON cJSON *row = request_build_job(spec, &parts, error);
    if (!row) return false;
    json_set_text(row, "source", source->source);
    if (description != spec->description) json_set_text(row, "model", model);
    if (precision && !(spec->precision && strcasecmp(precision, spec->precision) == 0))
        json_set_text(row, "precision", precision);
    tally_add(&builder->task_counts, task->string);
    tally_add(&builder->model_counts, model);
    return append_row(builder, row, error);
}

bool batch_builder_add(BatchBuilder *builder, const SourceRow *row, Error *error) {
    const cJSON *sweep = builder->spec->sweep;
    column_map_rename(&builder->column_map, row->members);
    if (!check_kernels(builder, row->members, error)) return false;
    for (int number = 0, count = sweep_setting_count(sweep); number < count; number++) {
        OWNED_JSON cJSON *flags = sweep ? sweep_setting(sweep, number) : cJSON_CreateObject();
        OWNED_JSON cJSON *copy = number + 1 < count ? cJSON_Duplicate(row->members, true) : NULL;
        if (add_setting(builder, row, flags, copy ? copy : row->members, error)) continue;
        batch_builder_locate_error(builder, number, error);
        return false;
    }
    return true;
}

void batch_builder_locate_error(const BatchBuilder *builder, int row, Error *error) {
    const cJSON *sweep = builder->spec->sweep;
    if (!sweep || error->kind != ERROR_INPUT) return;
    OWNED_JSON cJSON *setting = sweep_setting(sweep, row % sweep_setting_count(sweep));
    OWNED_TEXT char *text = sweep_setting_text(setting), *place = must_format("with %.400s", text);
    error_prefix(error, place);
}

void batch_builder_release(BatchBuilder *builder) {
    column_map_release(&builder->column_map);
    buffer_clear(&builder->lines);
    tally_clear(&builder->field_counts);
    tally_clear(&builder->task_counts);
    tally_clear(&builder->model_counts);
    json_free(&builder->descriptions);
}
