#include "client/output/batch/folder.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/output/batch/claims.h"
#include "client/output/batch/folder_files.h"
#include "client/output/batch/job_values.h"
#include "client/output/batch/manifest.h"
#include "client/output/batch/name_template.h"
#include "client/output/markdown_page.h"
#include "client/output/results.h"
#include "proto/job/job.h"
#include "proto/util/file.h"
#include "proto/util/units.h"

// By default, a batch's files sort in the order in which its jobs run.
#define DEFAULT_TEMPLATE "{batch}-{row:05}-{sample:04}.{ext}"
#define INTERLEAVED_TEMPLATE "{batch}-s{sample:06}-{row:05}.{ext}"
#define TILED_TEMPLATE "{batch}-{row:05}.{ext}"
enum { MAX_TILES_ALONG = 100, CONFIRMED_AT_ONCE = 1000 };

typedef struct {
    Collection *collection;
    const char *folder, *template, *row_template;
    int tile_columns;   // 0 without --tile
    cJSON **tiled_jobs; // [rows]: the jobs so far of each row whose picture is still to be joined
    Claims claims;
    Manifest manifest;
    int fetched, present;
} BatchFolder;

// The name of a further result, beside the first: a page's picture, a thought or tensors.
static char *name_beside(const char *first, const cJSON *job, int number) {
    const char *kind = json_text(job_result(job, number), "kind", "");
    if (strcmp(kind, "png") == 0) return page_picture_path(first, number);
    return must_format("%.*s.%s", (int)(strlen(first) - strlen(path_extension(first))), first, result_extension(kind));
}

// Claims a name for each of the job's results, and adds them to `names`. The name of a job that is not done is checked
// as far as it is known.
static bool claim_results(BatchFolder *batch, const cJSON *job, StringList *names, Error *error) {
    const char *kind = json_text(job_result(job, 0), "kind", NULL);
    OWNED_TEXT char *first = template_expand(batch->template, job, kind ? result_extension(kind) : "{ext}", error),
                    *path = first ? path_from(batch->folder, first) : NULL;
    if (!path || (kind && !results_check_name(path, kind, error))) return false;
    for (int number = 0; number == 0 || job_result(job, number); number++) {
        OWNED_TEXT char *name = number == 0 ? must_copy(first) : name_beside(first, job, number),
                        *contents = must_format("result %d of %.0f", number, json_number(job, "id", 0));
        if (!claims_add(&batch->claims, name, contents, job, error)) return false;
        string_list_add(names, name);
    }
    return true;
}

// A joined picture is named after its first sample.
static char *claim_tiled(BatchFolder *batch, const cJSON *job, Error *error) {
    OWNED_TEXT char *name = template_expand(batch->template, job, "png", error),
                    *contents = must_format("row %d", json_int(job, "row", 0));
    return name && results_check_name(name, "png", error) && claims_add(&batch->claims, name, contents, job, error)
               ? must_copy(name)
               : NULL;
}

static char *row_line(const cJSON *job) {
    OWNED_JSON cJSON *bare = cJSON_CreateObject(); // a batch made by --count alone has no source rows
    json_set_copy(bare, "prompt", json_get(job, "prompt"));
    OWNED_TEXT char *default_text = cJSON_PrintUnformatted(bare);
    return must_format("%s\n", json_text(job, "source", default_text));
}

// Jobs that come from the same row may share its file.
static char *claim_row(BatchFolder *batch, const cJSON *job, Error *error) {
    OWNED_TEXT char *name = template_expand(batch->row_template, job, "jsonl", error), *line = row_line(job);
    return name && claims_add(&batch->claims, name, digest_of(line, strlen(line)).hex, job, error) ? must_copy(name)
                                                                                                   : NULL;
}

static bool claim_names(void *context, const cJSON *job, Error *error) {
    BatchFolder *batch = context;
    OWNED_STRINGS StringList names = {0};
    if (!batch->tile_columns)
        claim_results(batch, job, &names, error);
    else if (json_int(job, "sample", 0) == 0)
        free(claim_tiled(batch, job, error));
    if (batch->row_template) free(claim_row(batch, job, error));
    return error->kind == ERROR_NONE;
}

static bool save_row(BatchFolder *batch, const cJSON *job, Error *error) {
    if (!batch->row_template) return true;
    OWNED_TEXT char *name = claim_row(batch, job, error), *path = name ? path_from(batch->folder, name) : NULL,
                    *line = row_line(job);
    return path &&
           folder_save_bytes(batch->collection, (struct iovec){line, strlen(line)}, path, &(FolderFile){0}, error);
}

// Counts a job whose files are in the folder, and lists it in the manifest.
static bool note_held(BatchFolder *batch, const cJSON *job, bool is_new, SavedFiles saved, Error *error) {
    if (is_new)
        batch->fetched++;
    else
        batch->present++;
    return save_row(batch, job, error) && manifest_add(&batch->manifest, job, saved, error);
}

static bool note_unfinished(BatchFolder *batch, const cJSON *job, Error *error) {
    OWNED_TEXT char *status = job_status_text(job);
    collection_note_missing(batch->collection, job, status);
    return manifest_add(&batch->manifest, job, (SavedFiles){0}, error);
}

// The first result is saved last, so that a page never lacks its pictures.
static bool save_job(void *context, const cJSON *job, Error *error) {
    BatchFolder *batch = context;
    Collection *collection = batch->collection;
    if (!job_result(job, 0)) return note_unfinished(batch, job, error);
    OWNED_STRINGS StringList names = {0};
    if (!claim_results(batch, job, &names, error)) return false;
    FolderFile file = {0};
    SavedFiles saved = {names.items[0], file.digest.hex, NULL};
    bool is_new = false;
    for (int number = names.count - 1; number >= 0; number--) {
        OWNED_TEXT char *path = path_from(batch->folder, names.items[number]);
        if (!folder_save_result(collection, job, number, path, &file, error)) return false;
        if (file.outcome == FILE_MISSING) return manifest_add(&batch->manifest, job, (SavedFiles){0}, error);
        if (file.outcome == FILE_SAVED) is_new = true;
        if (json_text_is(job_result(job, number), "kind", "tensors")) saved.tensors = names.items[number];
    }
    return note_held(batch, job, is_new, saved, error) && collection_note_saved(collection, job, error) &&
           (collection->saved_ids.size < CONFIRMED_AT_ONCE * sizeof(double) || collection_confirm(collection, error));
}

// Lists the jobs of a row that has no joined picture.
static bool note_unjoined(BatchFolder *batch, const cJSON *jobs, Error *error) {
    const cJSON *job;
    cJSON_ArrayForEach (job, jobs) {
        if (!job_result(job, 0)) {
            if (!note_unfinished(batch, job, error)) return false;
            continue;
        }
        collection_note_missing(batch->collection, job, "--tile needs every sample of its row");
        if (!manifest_add(&batch->manifest, job, (SavedFiles){0}, error)) return false;
    }
    return true;
}

// A joined picture lacks the records of its parts, so it does not collect them.
static bool save_tiled_row(BatchFolder *batch, const cJSON *jobs, Error *error) {
    const cJSON *job;
    cJSON_ArrayForEach (job, jobs)
        if (!job_result(job, 0)) return note_unjoined(batch, jobs, error);
    OWNED_TEXT char *name = claim_tiled(batch, jobs->child, error),
                    *path = name ? path_from(batch->folder, name) : NULL;
    FolderFile file;
    int missing_before = batch->collection->missing;
    if (!path || !folder_save_tiled(batch->collection, jobs, batch->tile_columns, path, &file, error)) return false;
    if (file.outcome == FILE_MISSING) {
        batch->collection->missing = missing_before; // the lost ones are counted with the rest
        return note_unjoined(batch, jobs, error);
    }
    cJSON_ArrayForEach (job, jobs)
        if (!note_held(batch, job, file.outcome == FILE_SAVED, (SavedFiles){name, file.digest.hex, NULL}, error))
            return false;
    return true;
}

// A batch of classes lists a row's samples far apart.
static bool add_to_tiled_row(void *context, const cJSON *job, Error *error) {
    BatchFolder *batch = context;
    int row = json_int(job, "row", -1);
    if (row < 0 || row >= batch->collection->rows) return fault(error, "the daemon listed a job of no row");
    cJSON **jobs = &batch->tiled_jobs[row];
    if (!*jobs) *jobs = cJSON_CreateArray();
    cJSON_AddItemToArray(*jobs, cJSON_Duplicate(job, true));
    if (cJSON_GetArraySize(*jobs) < batch->collection->samples) return true;
    OWNED_JSON cJSON *whole_row = json_move(jobs);
    return save_tiled_row(batch, whole_row, error);
}

static bool save_all_tiled(BatchFolder *batch, Error *error) {
    batch->tiled_jobs = must_alloc(sizeof(cJSON *) * batch->collection->rows);
    bool saved = collection_visit(batch->collection, add_to_tiled_row, batch, error);
    for (int row = 0; row < batch->collection->rows; row++) {
        OWNED_JSON cJSON *not_removed = batch->tiled_jobs[row];
        saved = saved && note_unjoined(batch, not_removed, error);
    }
    free(batch->tiled_jobs);
    return saved;
}

static bool parse_tile(BatchFolder *batch, const char *typed, Error *error) {
    OWNED_TEXT char *across = must_format("%.*s", (int)strcspn(typed, "x"), typed);
    int rows, samples = batch->collection->samples;
    if (!strchr(typed, 'x')) return refuse(error, "--tile takes columns and rows, such as 2x2, not \"%.60s\"", typed);
    if (!parse_whole(across, "the columns of --tile", 1, MAX_TILES_ALONG, &batch->tile_columns, error) ||
        !parse_whole(strchr(typed, 'x') + 1, "the rows of --tile", 1, MAX_TILES_ALONG, &rows, error))
        return false;
    return batch->tile_columns * rows == samples ||
           refuse(error, "--tile %s joins %d samples, but each row of this batch has %d", typed,
                  batch->tile_columns * rows, samples);
}

static const char *default_template(const BatchFolder *batch) {
    if (batch->tile_columns) return TILED_TEMPLATE;
    return json_flag(batch->collection->batch, "interleaved") ? INTERLEAVED_TEMPLATE : DEFAULT_TEMPLATE;
}

// A user's templates are tried on every job before anything is written.
static bool check_names(BatchFolder *batch, Error *error) {
    const char *const *options = batch->collection->options;
    if (options[OPTION_TILE] && !parse_tile(batch, options[OPTION_TILE], error)) return false;
    batch->template = options[OPTION_NAME] ? options[OPTION_NAME] : default_template(batch);
    batch->row_template = options[OPTION_ROWS];
    return claims_add(&batch->claims, MANIFEST_NAME, "the manifest", NULL, error) &&
           ((!options[OPTION_NAME] && !options[OPTION_ROWS]) ||
            collection_visit(batch->collection, claim_names, batch, error));
}

static bool report_totals(const BatchFolder *batch, Error *error) {
    int held = batch->fetched + batch->present + batch->manifest.kept_count;
    OWNED_TEXT char *path = path_from(batch->folder, MANIFEST_NAME),
                    *safe_path = text_escape(path, strlen(path), ESCAPE_ALL);
    if (!batch->collection->options[OPTION_QUIET])
        fprintf(stderr, "saved %d result%s, besides %d already there; see %s\n", batch->fetched, plural(batch->fetched),
                held - batch->fetched, safe_path);
    return collection_check_complete(batch->collection, held, error);
}

bool batch_folder_save(Collection *collection, const char *path, Error *error) {
    int length = (int)strlen(path);
    if (length > 1 && path[length - 1] == '/') length--;
    OWNED_TEXT char *folder = must_format("%.*s", length, path);
    BatchFolder batch = {collection, folder, .claims.folder = folder};
    batch.manifest = manifest_new(json_text(collection->batch, "id", ""), collection->rows, collection->samples);
    bool done =
        check_names(&batch, error) && folder_make(folder, 0777, error) &&
        (batch.tile_columns ? save_all_tiled(&batch, error) : collection_visit(collection, save_job, &batch, error)) &&
        manifest_save(&batch.manifest, folder, collection->options[OPTION_FORCE], error) &&
        collection_confirm(collection, error) && report_totals(&batch, error);
    manifest_release(&batch.manifest);
    claims_release(&batch.claims);
    return done;
}
