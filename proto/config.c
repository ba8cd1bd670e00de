#include "proto/config.h"

#include <ini.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <uv.h>

#include "proto/environment.h"
#include "proto/field.h"
#include "proto/file.h"
#include "proto/text.h"
#include "proto/units.h"

enum { MAX_CONFIG_FILE_BYTES = 1 << 20, MAX_JOBS_AT_ONCE = 256 };

const char *const ROLES[ROLE_COUNT] = {"vision", "text", "head", "vae"};

int role_named(const char *name, Error *error) {
    for (int i = 0; i < ROLE_COUNT; i++)
        if (name_matches(name, ROLES[i])) return i;
    refuse(error, "there is no role \"%.60s\"; the roles are vision, text, head and vae", name);
    return -1;
}

typedef struct {
    Config *config;
    cJSON *seen;
    Error error;
} Reading;

static bool set_models(Config *config, const char *value, Error *error) {
    const char *home = environment_setting("HOME");
    OWNED_TEXT char *base = folder_of(config->path);
    free(config->models);
    config->models =
        home && text_starts_with(value, "~/") ? must_format("%s%s", home, value + 1) : path_from(base, value);
    return (*value && folder_exists(config->models)) || refuse(error, "models: \"%s\" is not a folder", value);
}

static bool set_main(Config *config, const char *name, const char *value, Error *error) {
    if (name_matches(name, "models")) return set_models(config, value, error);
    if (name_matches(name, "threads")) return parse_whole(value, name, 1, MAX_CORES, &config->threads, error);
    if (name_matches(name, "jobs_at_once"))
        return parse_whole(value, name, 1, MAX_JOBS_AT_ONCE, &config->jobs_at_once, error);
    if (name_matches(name, "memory")) return parse_bytes(value, name, &config->memory, error);
    if (name_matches(name, "lease"))
        return parse_seconds(value, name, &config->lease, error) &&
               (config->lease >= 1 || refuse(error, "lease must be at least 1 s"));
    if (name_matches(name, "unload_after")) return parse_seconds(value, name, &config->unload_after, error);
    if (name_matches(name, "remove_after")) return parse_seconds(value, name, &config->remove_after, error);
    if (name_matches(name, "keep_size")) return parse_bytes(value, name, &config->keep_size, error);
    return refuse(error,
                  "there is no setting \"%.60s\"; there are models, threads, jobs_at_once, memory, lease, "
                  "unload_after, remove_after and keep_size, and the roles under [workers]",
                  name);
}

static bool set_replicas(Config *config, const char *name, const char *value, Error *error) {
    int role = role_named(name, error);
    return role >= 0 && parse_whole(value, name, 1, MAX_REPLICAS, &config->replicas[role], error);
}

static int on_setting(void *context, const char *section, const char *name, const char *given) {
    Reading *reading = context;
    Error *error = &reading->error;
    const cJSON *earlier;
    cJSON_ArrayForEach (earlier, reading->seen)
        if (strcasecmp(earlier->valuestring, name) == 0) return refuse(error, "%s is set twice; keep one", name);
    cJSON_AddItemToArray(reading->seen, cJSON_CreateString(name));
    int length = (int)strlen(given), quoted = length >= 2 && strchr("\"'", *given) && given[length - 1] == *given;
    OWNED_TEXT char *value = must_format("%.*s", length - 2 * quoted, given + quoted);
    if (name_matches(section, "workers")) return set_replicas(reading->config, name, value, error);
    if (*section) return refuse(error, "there is no section [%.60s]; the only one is [workers]", section);
    return set_main(reading->config, name, value, error);
}

static bool read_file(Config *config, Error *error) {
    size_t size;
    OWNED_TEXT char *text = file_read(config->path, MAX_CONFIG_FILE_BYTES, &size, error);
    if (!text || !text_check(text, size, config->path, error)) return false;
    OWNED_JSON cJSON *seen = cJSON_CreateArray();
    Reading reading = {.config = config, .seen = seen};
    ini_allow_multiline = false;
    ini_stop_on_first_error = true;
    ini_inline_comment_prefixes = "#;";
    ini_max_line = 8192;
    int line = ini_parse_string(text, on_setting, &reading);
    return line == 0 || refuse(error, "%s, line %d: %s", config->path, line,
                               reading.error.kind ? reading.error.text : "write NAME = VALUE, or # before a comment");
}

// Most of what the machine, or the process's control group, has.
static double default_memory(void) {
    double total = (double)uv_get_total_memory(), limit = (double)uv_get_constrained_memory();
    return 0.9 * (limit > 0 ? fmin(limit, total) : total);
}

bool config_load(Config *config, ConfigFlags flags, Error *error) {
    *config = (Config){
        .models = default_models_folder(),
        .threads = min_int((int)uv_available_parallelism(), MAX_CORES),
        .replicas = {1, 1, 1, 1},
        .memory = default_memory(),
        .keep_size = 10e9,
        .lease = 20,
        .unload_after = 300,
        .remove_after = 30 * 86400,
    };
    OWNED_TEXT char *path = config_file(flags.file);
    if (path && (flags.file || environment_setting("LATENT_CONFIG") || file_exists(path))) {
        config->path = must_copy(path);
        if (!read_file(config, error)) return false;
    }
    const char *models = flags.models ? flags.models : environment_setting("LATENT_MODELS");
    if (models) {
        free(config->models);
        config->models = must_copy(models);
    }
    if (flags.models && !folder_exists(models)) return refuse(error, "--models: %s is not a folder", models);
    const char *threads = flags.threads ? flags.threads : environment_setting("LATENT_THREADS");
    return !threads ||
           parse_whole(threads, flags.threads ? "--threads" : "LATENT_THREADS", 1, MAX_CORES, &config->threads, error);
}

void config_release(Config *config) {
    free(config->path);
    free(config->models);
    *config = (Config){0};
}
