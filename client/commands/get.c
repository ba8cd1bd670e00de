// `latent get`: saves a job's result, or a batch's results in the form that the name of -o asks for.
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "client/commands/commands.h"
#include "client/output/batch/folder.h"
#include "client/output/batch/grid.h"
#include "client/output/batch/job_values.h"
#include "client/output/batch/npz.h"
#include "client/output/batch/table.h"
#include "client/output/results.h"
#include "client/output/sound/options.h"
#include "proto/util/file.h"
#include "proto/util/save.h"

static bool check_tensors_file(const cJSON *job, const char *const *options, Error *error) {
    const char *path = options[OPTION_TENSORS];
    if (options[OPTION_PARTIAL])
        return refuse(error, "a job has no tensors until it is done; drop --partial or --tensors");
    if (strcmp(path, "-") == 0 || (options[OPTION_OUTPUT] && strcmp(path, options[OPTION_OUTPUT]) == 0))
        return refuse(error, "--tensors needs a file of its own");
    if (job_result(job, 0) && results_tensors_number(job) < 0)
        return refuse(error, "job %.0f kept no tensors; submit it with --keep-tensors", json_number(job, "id", 0));
    return results_check_name(path, "tensors", error) && save_check(path, error);
}

static void announce(const char *const *options, const char *path, const char *remark) {
    OWNED_TEXT char *safe_path = text_escape(path, strlen(path), ESCAPE_ALL);
    if (!options[OPTION_QUIET]) fprintf(stderr, "saved %s%s\n", safe_path, remark);
}

static bool save_main_result(Connection *connection, const char *const *options, const cJSON *job, Error *error) {
    const cJSON *stored = job_result(job, 0);
    bool is_sound = stored ? json_text_is(stored, "kind", "sound") : options[OPTION_PARTIAL] != NULL;
    OWNED_MESSAGE Message *result = results_request(connection, json_whole(job, "id"), is_sound, error);
    if (!result) return false;
    Results results;
    OWNED_TEXT char *path = NULL;
    bool saved = results_open(&results, options[OPTION_OUTPUT], json_text(result->header, "kind", ""), false, error) &&
                 results_take_sound_options(&results, options, NULL, error) &&
                 results_save(&results, connection, result, &path, error);
    results_close(&results);
    if (!saved) return false;
    const cJSON *notices = json_get(job, "notices"), *notice;
    cJSON_ArrayForEach (notice, notices) log_line("%s", notice->valuestring);
    if (path) announce(options, path, stored ? "" : ", as far as it goes");
    return true;
}

// The job is not collected by this, since its sound has not been saved.
static bool save_times_alone(Connection *connection, const char *const *options, int64_t id, Error *error) {
    if (!sound_options_check(options, true, NULL, error)) return false;
    OWNED_MESSAGE Message *sound = sound_request(connection, id, error);
    return sound && sound_options_save_times(options, connection, sound, error);
}

static bool check_times(const cJSON *job, const char *const *options, Error *error) {
    if (job_result(job, 0) && !json_text_is(job_result(job, 0), "kind", "sound"))
        return sound_options_check(options, false, NULL, error);
    if (!job_result(job, 0) && !options[OPTION_PARTIAL])
        return fault(error, "job %.0f is not done; --partial gets the times so far", json_number(job, "id", 0));
    return sound_options_check_job(options, job, error);
}

static bool get_job(Connection *connection, const char *const *options, const cJSON *job, Error *error) {
    if (options[OPTION_NAME] || options[OPTION_ROWS] || options[OPTION_TILE])
        return refuse(error, "--name, --rows and --tile are for a batch; give one job's file with -o");
    const char *tensors_path = options[OPTION_TENSORS];
    int64_t id = json_whole(job, "id");
    int tensors = results_tensors_number(job);
    if (tensors_path && !check_tensors_file(job, options, error)) return false;
    bool wants_times = sound_options_want_times(options);
    if (wants_times && !check_times(job, options, error)) return false;
    if (wants_times && !options[OPTION_OUTPUT] && !tensors_path)
        return save_times_alone(connection, options, id, error);
    bool is_all_in_tensors = tensors_path && tensors == 0 && !options[OPTION_OUTPUT];
    if (!is_all_in_tensors && !save_main_result(connection, options, job, error)) return false;
    if (tensors_path) {
        if (tensors < 0) return fault(error, "the job has only just ended; repeat the command for its tensors");
        if (!results_fetch(connection, job, tensors, tensors_path, error)) return false;
        announce(options, tensors_path, "");
    } else if (tensors > 0) {
        if (!options[OPTION_QUIET])
            log_line("the job also kept tensors, and stays until --tensors FILE has saved them");
        return true;
    }
    return !job_result(job, 0) || connection_collect_job(connection, id, error);
}

static bool get_batch_as_file(Collection *collection, const char *path, Error *error) {
    const char *const *options = collection->options;
    bool is_npz = strcasecmp(path_extension(path), ".npz") == 0;
    if (options[OPTION_NAME] || options[OPTION_ROWS] || options[OPTION_TILE])
        return refuse(error, "--name, --rows and --tile are for the files of a folder; give -o DIR/");
    if (options[OPTION_FORCE] && !is_table_name(path))
        return refuse(error, "--force is for a folder or a table; a grid or an .npz replaces its file without it");
    if (is_npz) return npz_save(collection, path, error);
    if (strchr(path, '{')) return refuse(error, "-o is no template; for a file of each job, give -o DIR/ and --name");
    return is_table_name(path) ? table_save(collection, path, error) : grid_save(collection, path, error);
}

// Whoever types one of these names wants a file, and would be surprised by a folder.
static bool names_other_format(const char *path) {
    static const char *const EXTENSIONS[] = {".txt",  ".md",          ".json", ".ndjson", ".xlsx",
                                             ".ods",  ".parquet",     ".npy",  ".pdf",    ".gif",
                                             ".html", ".safetensors", ".zip",  ".tar",    ".gz"};
    for (int i = 0; i < COUNT_OF(EXTENSIONS); i++)
        if (strcasecmp(path_extension(path), EXTENSIONS[i]) == 0) return true;
    return sound_format(path) != NULL;
}

static bool get_batch(Collection *collection, Error *error) {
    const char *const *options = collection->options;
    const char *path = options[OPTION_OUTPUT] ? options[OPTION_OUTPUT] : ".", *extension = path_extension(path);
    if (options[OPTION_PARTIAL]) return refuse(error, "--partial is for one job; a batch gives those that are done");
    if (options[OPTION_TENSORS])
        return refuse(error, "--tensors is for one job; a batch's folder gets each job's tensors beside its result");
    if (options[OPTION_FORMAT] || sound_options_want_times(options))
        return refuse(error, "--format, --subtitles and --segments are for one job; a batch's files go by --name");
    bool is_folder = folder_exists(path);
    if (!is_folder && (results_format(path) || is_table_name(path) || strcasecmp(extension, ".npz") == 0))
        return get_batch_as_file(collection, path, error);
    bool is_file = file_exists(path) || names_other_format(path);
    if (strcmp(path, "-") == 0 || strchr(path, '{') || (is_file && !is_folder))
        return refuse(error, "a batch needs a folder, or a .png, .csv, .tsv, .jsonl or .npz file; give -o DIR/, and "
                             "--name for the files in it");
    return batch_folder_save(collection, path, error);
}

static bool get(Connection *connection, const Arguments *arguments, Error *error) {
    JobPager pager = {connection, .request = request_for_id(MESSAGE_LIST, arguments->operands[0])};
    cJSON_AddTrueToObject(pager.request->header, "full");
    bool done = job_pager_next(&pager, error);
    if (done && json_get(pager.answer->header, "row_count")) {
        Collection collection = collection_new(&pager, arguments->options);
        done = get_batch(&collection, error);
        if (done && collection.notice && !arguments->options[OPTION_QUIET])
            log_line("%s (jobs with notices: %d; a table or a manifest has them all)", collection.notice,
                     collection.noticed);
        collection_release(&collection);
    } else if (done) {
        done = get_job(connection, arguments->options, pager.jobs->child, error);
    }
    job_pager_release(&pager);
    return done;
}

bool command_get(const Arguments *arguments, Error *error) {
    return with_connection(get, arguments, error);
}
