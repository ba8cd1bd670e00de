// `latent pull`: fetches a published model into the hub's cache, and installs links to it.
#include <ctype.h>
#include <string.h>

#include "client/child.h"
#include "client/commands.h"
#include "client/hub/catalogue.h"
#include "client/hub/fetch.h"
#include "client/hub/selection.h"
#include "client/installed.h"
#include "client/screen.h"
#include "client/summary.h"
#include "proto/file.h"
#include "proto/models.h"
#include "proto/text.h"

typedef struct {
    Hub hub;
    const Arguments *arguments;
    const char *models_folder;
    bool is_quiet;
} Puller;

typedef struct {
    const char *name, *repository, *revision;
    const char *licence, *files, *base; // each may be NULL; the base is a path
    const Published *published;         // may be NULL too
} Order;

static bool list_catalogue(const cJSON *families, bool as_json) {
    static const char COLUMNS[] = "%-14s  %6s  %-25s  %-25s  %s";
    OWNED_JSON cJSON *entries = cJSON_CreateArray();
    cJSON *lines = cJSON_CreateArray();
    if (!as_json) lines_add(lines, COLUMNS, "NAME", "SIZE", "WHAT IT DOES", "LICENCE", "REPOSITORY");
    for (const Published *model = CATALOGUE; model->name; model++) {
        if (!json_get(families, model->family)) continue;
        if (!as_json)
            lines_add(lines, COLUMNS, model->name, model->size, model->summary, model->licence, model->repository);
        cJSON *entry = cJSON_CreateObject();
        json_set_text(entry, "name", model->name);
        json_set_text(entry, "repository", model->repository);
        json_set_text(entry, "family", model->family);
        json_set_text(entry, "licence", model->licence);
        cJSON_AddItemToArray(entries, entry);
    }
    OWNED_TEXT char *text = cJSON_Print(entries);
    if (as_json) lines_add(lines, "%s", text);
    lines_print(lines, stdout);
    return true;
}

static bool fetch_and_link(Puller *puller, const Repository *repository, cJSON *selection, cJSON *links, Error *error) {
    OWNED_JSON cJSON *paths = selection;
    if (!paths || !fetch_files(&puller->hub, repository, paths, puller->is_quiet, error)) return false;
    const cJSON *path;
    cJSON_ArrayForEach (path, paths) {
        OWNED_TEXT char *target = repository_snapshot(repository, path->valuestring);
        json_set_text(links, path->valuestring, target);
    }
    return true;
}

// A repository's own settings count, but they may not lead to other files of this machine.
static cJSON *take_settings(cJSON *links, const char *base, Error *error) {
    const char *path = json_text(links, MODEL_SETTINGS_FILE, NULL);
    cJSON *settings = path ? json_read_object(path, MAX_SETTINGS_BYTES, error) : cJSON_CreateObject();
    if (cJSON_GetObjectItem(settings, "base") && !base)
        refuse(error, "%s names a base; install that model, and give it with --base", path);
    while (cJSON_GetObjectItem(settings, "base")) cJSON_DeleteItemFromObject(settings, "base");
    if (settings) json_set_text(settings, "base", base);
    cJSON_DeleteItemFromObjectCaseSensitive(links, MODEL_SETTINGS_FILE);
    cJSON_DeleteItemFromObjectCaseSensitive(links, MODEL_ORIGIN_FILE);
    return settings;
}

static bool fetch_model(Puller *puller, const Repository *repository, const char *licence, const char *files,
                        cJSON *links, Error *error) {
    fprintf(stderr, "%s, licence: %s\n", repository->name, licence ? licence : "not stated; see the repository's page");
    puller->hub.subject = repository->name;
    if (!fetch_and_link(puller, repository, selection_of_small_files(repository), links, error)) return false;
    cJSON *weights = files ? selection_by_patterns(repository, files, error) : selection_of_weights(repository, error);
    return fetch_and_link(puller, repository, weights, links, error) && repository_remember(repository, error);
}

static bool fetch_part(Puller *puller, const Published *published, cJSON *links, Error *error) {
    Repository repository;
    OWNED_JSON cJSON *own = cJSON_CreateObject();
    bool done = repository_open(&repository, &puller->hub, published->part_repository, "main", error) &&
                fetch_model(puller, &repository, repository.licence, NULL, own, error);
    const cJSON *target;
    cJSON_ArrayForEach (target, own) {
        OWNED_TEXT char *path = path_from(published->part_folder, target->string);
        json_set_copy(links, path, target);
    }
    repository_release(&repository);
    return done;
}

static bool install(Puller *puller, const Order *order, const Repository *repository, Error *error) {
    const char *licence = order->licence ? order->licence : repository->licence;
    OWNED_JSON cJSON *links = cJSON_CreateObject(), *origin = cJSON_CreateObject();
    if (!fetch_model(puller, repository, licence, order->files, links, error)) return false;
    if (order->published && order->published->part_repository && !fetch_part(puller, order->published, links, error))
        return false;
    OWNED_JSON cJSON *settings = take_settings(links, order->base, error);
    if (!links->child) refuse(error, "--files names no weights");
    json_set_text(origin, "repository", repository->name);
    json_set_text(origin, "commit", repository->commit);
    json_set_text(origin, "licence", licence);
    OWNED_JSON cJSON *description = error->kind
                                        ? NULL
                                        : installed_add(puller->arguments, puller->models_folder,
                                                        &(Installation){order->name, links, settings, origin}, error);
    if (description && !puller->is_quiet) summary_announce(order->name, description);
    return description != NULL;
}

// The base is fetched once the hub has shown that it has the model.
static bool pull(Puller *puller, Order order, Error *error) {
    const Published *published = order.published;
    Repository repository;
    bool done = repository_open(&repository, &puller->hub, order.repository, order.revision, error) &&
                installed_check_name(puller->models_folder, order.name, order.repository, error);
    const Published *base = published && published->base && !order.base ? catalogue_find(published->base) : NULL;
    if (done && base)
        done =
            pull(puller, (Order){base->name, base->repository, "main", base->licence, base->files, NULL, base}, error);
    OWNED_TEXT char *base_path = done && base ? model_find(puller->models_folder, base->name, error) : NULL;
    if (base_path) order.base = base_path;
    done = error->kind == ERROR_NONE && install(puller, &order, &repository, error);
    repository_release(&repository);
    return done;
}

// People paste a model's address from their browser.
static char *without_site(const char *typed) {
    static const char *const SITES[] = {"https://", "http://", "www.", "huggingface.co/", "hf.co/"};
    for (int i = 0; i < COUNT_OF(SITES); i++)
        if (text_starts_with(typed, SITES[i])) typed += strlen(SITES[i]);
    int length = (int)strlen(typed);
    OWNED_TEXT char *bare = must_format("%.*s", length - (length > 0 && typed[length - 1] == '/'), typed);
    return text_replace(bare, "/tree/", "@");
}

static bool pull_typed(Puller *puller, const Arguments *arguments, const cJSON *families, Error *error) {
    const char *const *options = arguments->options;
    OWNED_TEXT char *typed = without_site(arguments->operands[0]), *name = NULL;
    char *at = strchr(typed, '@');
    if (at) *at = '\0';
    const Published *published = catalogue_find(typed);
    if (published && !json_get(families, published->family))
        return refuse(error, "%s is of the %s family, which this release cannot run; `latent pull` lists what it can",
                      published->name, published->family);
    name = must_copy(published ? published->name : basename(typed));
    for (char *letter = name; *letter; letter++) *letter = (char)tolower((unsigned char)*letter);
    OWNED_TEXT char *base = options[OPTION_BASE] ? installed_find(arguments, options[OPTION_BASE], error) : NULL;
    Order order = {options[OPTION_AS] ? options[OPTION_AS] : name,
                   typed,
                   at ? at + 1 : "main",
                   NULL,
                   options[OPTION_FILES],
                   base,
                   published};
    if (published) {
        order.repository = published->repository;
        order.licence = published->licence;
        if (!order.files) order.files = published->files;
    }
    bool done = error->kind == ERROR_NONE && hub_open(&puller->hub, error) && pull(puller, order, error);
    hub_close(&puller->hub);
    return done && puts(order.name) >= 0;
}

bool command_pull(const Arguments *arguments, Error *error) {
    const char *const *options = arguments->options;
    OWNED_JSON cJSON *families = ask_worker("families", NULL, error);
    if (!families) return false;
    if (arguments->operand_count == 0 && (options[OPTION_AS] || options[OPTION_BASE] || options[OPTION_FILES]))
        return refuse(error, "name the model to pull; `latent pull` alone lists some");
    if (arguments->operand_count == 0) return list_catalogue(families, options[OPTION_JSON]);
    if (options[OPTION_JSON]) return refuse(error, "--json is for the list that `latent pull` alone prints");
    OWNED_TEXT char *folder = installed_folder(arguments, error);
    return folder &&
           pull_typed(&(Puller){.arguments = arguments, .models_folder = folder, .is_quiet = options[OPTION_QUIET]},
                      arguments, families, error);
}
