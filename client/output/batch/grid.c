#include "client/output/batch/grid.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "client/output/batch/job_values.h"
#include "client/output/batch/writer.h"
#include "client/output/results.h"
#include "proto/util/save.h"

enum { MAX_GRID_PICTURES = 10000, MAX_SAMPLES_ACROSS = 8, MAX_SETTINGS_ACROSS = 24, MAX_LABEL_PART_BYTES = 1000 };

typedef struct {
    Collection *collection;
    const char *column_field; // the swept field whose values are the columns, or NULL
    int group_cells, drawn;
    char *model; // the first job's
    bool has_other_models;
    Subprocess writer;
} Grid;

// Adds "name = value" to a label, or the value alone if `name` is NULL. The label starts as NULL.
static void add_part(char **label, const char *name, const cJSON *value) {
    if (!value) return;
    OWNED_TEXT char *text = value_spelling(value);
    for (char *at = text; (at = strpbrk(at, "\n\t"));) *at = ' ';
    bool is_long = strlen(text) > MAX_LABEL_PART_BYTES;
    OWNED_TEXT char *start = text_escape(
                        text, is_long ? utf8_complete_length(text, MAX_LABEL_PART_BYTES) : strlen(text), ESCAPE_ALL),
                    *earlier = *label;
    *label = must_format("%s%s%s%s%s%s", earlier ? earlier : "", earlier ? "  ·  " : "", name ? name : "",
                         name ? " = " : "", *start ? start : "(none)", is_long ? "…" : "");
}

static bool note_model(void *context, const cJSON *job, Error *error) {
    (void)error;
    Grid *grid = context;
    const char *model = json_text(json_get(job, "record"), "model", "");
    if (!grid->model) grid->model = must_copy(model);
    if (strcmp(model, grid->model) != 0) grid->has_other_models = true;
    return true;
}

// Adds the settings that the job's row has keys for. Their values are the record's, because a row's key may only have
// been carried along. A class keeps the name that the row gave it.
static void add_row_settings(char **heading, const cJSON *job) {
    const cJSON *sweep = json_get(job, "sweep"), *record = json_get(job, "record"), *fields = json_get(record, "job"),
                *member;
    OWNED_JSON cJSON *own_keys = job_own_keys(job);
    if (json_get(fields, "class") && !json_get(sweep, "class"))
        add_part(heading, "class", json_get(json_get(own_keys, "class") ? own_keys : fields, "class"));
    cJSON_ArrayForEach (member, own_keys) {
        const char *key = member->string;
        if (json_get(sweep, key) || text_lists(" class prompt seed task images ", key)) continue;
        add_part(heading, key, json_get(strcmp(key, "precision") == 0 ? record : fields, key));
    }
}

// The prompt comes last, because a long one is cut.
static char *heading_of(const Grid *grid, const cJSON *job) {
    const cJSON *sweep = json_get(job, "sweep"), *member;
    char *heading = NULL;
    cJSON_ArrayForEach (member, sweep)
        if (!grid->column_field || strcmp(member->string, grid->column_field) != 0)
            add_part(&heading, member->string, member);
    if (grid->has_other_models && !json_get(sweep, "model"))
        add_part(&heading, "model", json_get(json_get(job, "record"), "model"));
    add_row_settings(&heading, job);
    if (grid->column_field) add_part(&heading, "seed", json_get(job, "seed"));
    OWNED_TEXT char *file = job_input_file(job);
    OWNED_JSON cJSON *file_name = file ? cJSON_CreateString(file) : NULL;
    add_part(&heading, NULL, file_name);
    if (!json_get(sweep, "prompt")) add_part(&heading, NULL, json_get(job, "prompt"));
    return heading;
}

static bool send_cell(void *context, const cJSON *job, Error *error) {
    Grid *grid = context;
    int row = json_int(job, "row", 0), sample = json_int(job, "sample", 0), group = row, cell = sample;
    OWNED_TEXT char *heading = heading_of(grid, job), *caption = NULL;
    if (grid->column_field) {
        group = row / grid->group_cells * grid->collection->samples + sample;
        cell = row % grid->group_cells;
        add_part(&caption, grid->column_field, json_get(json_get(job, "sweep"), grid->column_field));
    } else {
        add_part(&caption, "seed", json_get(job, "seed"));
    }
    OWNED_JSON cJSON *item = cJSON_CreateObject();
    json_set_number(item, "group", group);
    json_set_number(item, "cell", cell);
    json_set_text(item, "heading", heading);
    json_set_text(item, "caption", caption);
    if (!writer_send_job(&grid->writer, grid->collection, job, item, error)) return false;
    if (!json_get(item, "missing")) grid->drawn++;
    return true;
}

static cJSON *new_settings(const char *path, int groups, int cells, int columns) {
    cJSON *settings = cJSON_CreateObject();
    json_set_text(settings, "format", results_format(path));
    json_set_number(settings, "groups", groups);
    json_set_number(settings, "cells", cells);
    json_set_number(settings, "columns", columns);
    return settings;
}

static char *title_of(const Grid *grid) {
    const Collection *collection = grid->collection;
    char *title = NULL;
    add_part(&title, NULL, json_get(collection->batch, "id"));
    add_part(&title, NULL, json_get(collection->batch, "label"));
    OWNED_JSON cJSON *model = cJSON_CreateString(grid->model);
    if (!grid->has_other_models) add_part(&title, NULL, model);
    return title;
}

bool grid_save(Collection *collection, const char *path, Error *error) {
    int total = collection_total(collection);
    if (total > MAX_GRID_PICTURES)
        return refuse(error, "a grid holds at most %d pictures, and the batch has %d; collect it into a folder",
                      MAX_GRID_PICTURES, total);
    const cJSON *sweep = json_get(collection->batch, "sweep"),
                *last = cJSON_GetArrayItem(sweep, cJSON_GetArraySize(sweep) - 1);
    int cells = last ? max_int(cJSON_GetArraySize(last), 1) : collection->samples;
    int columns = cells <= (last ? MAX_SETTINGS_ACROSS : MAX_SAMPLES_ACROSS) ? cells : (int)ceil(sqrt(cells));
    Grid grid = {collection, last ? last->string : NULL, .group_cells = cells};
    OWNED_JSON cJSON *settings = new_settings(path, total / cells, cells, columns);
    bool is_surveyed = collection_visit(collection, note_model, &grid, error);
    OWNED_TEXT char *title = title_of(&grid);
    free(grid.model);
    json_set_text(settings, "title", title);
    bool is_whole = is_surveyed && save_check(path, error) &&
                    writer_start(&grid.writer, "grid", path, settings, error) &&
                    collection_visit(collection, send_cell, &grid, error);
    if (is_whole && grid.drawn == 0) is_whole = collection_check_complete(collection, 0, error);
    if (!writer_finish(&grid.writer, is_whole, error)) return false;
    collection_announce(collection, path);
    return collection_check_complete(collection, grid.drawn, error);
}

bool grid_save_tiled(Collection *collection, const cJSON *jobs, int columns, const char *path, Error *error) {
    OWNED_JSON cJSON *settings = new_settings(path, 1, cJSON_GetArraySize(jobs), columns);
    Subprocess writer;
    int missing_before = collection->missing;
    bool is_sent = writer_start(&writer, "grid", path, settings, error);
    for (const cJSON *job = jobs->child; is_sent && job; job = job->next) {
        OWNED_JSON cJSON *item = cJSON_CreateObject();
        json_set_number(item, "group", 0);
        json_set_copy(item, "cell", json_get(job, "sample"));
        is_sent = writer_send_job(&writer, collection, job, item, error);
    }
    if (!is_sent || collection->missing == missing_before) return writer_finish(&writer, is_sent, error);
    return writer_finish(&writer, false, &(Error){0});
}
