// `latent pull`: checks a published model, fetches it into the hub's cache, and installs links to it.
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "client/base/subprocess.h"
#include "client/commands/commands.h"
#include "client/hub/plan.h"
#include "client/models/install.h"
#include "client/models/summary.h"
#include "client/terminal/screen.h"
#include "proto/settings/environment.h"
#include "proto/settings/models.h"
#include "proto/util/file.h"
#include "proto/util/text.h"

typedef struct {
    PullContext context;
    const Arguments *arguments;
    const ModelsFolder *models_folder;
    Plan model, base; // `base` is empty unless the catalogue gives the model a base
} Pull;

static bool list_catalogue(const cJSON *families, bool as_json) {
    static const char COLUMNS[] = "%-15s  %7s  %-25s  %-25s  %s";
    OWNED_JSON cJSON *entries = cJSON_CreateArray();
    StringList lines = {0};
    if (!as_json) lines_add(&lines, COLUMNS, "NAME", "SIZE", "WHAT IT DOES", "LICENCE", "REPOSITORY");
    for (const CatalogueEntry *model = CATALOGUE; model->name; model++) {
        if (!json_get(families, model->family)) continue;
        if (!as_json)
            lines_add(&lines, COLUMNS, model->name, model->size, model->summary, model->licence, model->repository);
        cJSON *entry = cJSON_CreateObject();
        json_set_text(entry, "name", model->name);
        json_set_text(entry, "repository", model->repository);
        json_set_text(entry, "family", model->family);
        json_set_text(entry, "size", model->size);
        json_set_text(entry, "licence", model->licence);
        cJSON_AddItemToArray(entries, entry);
    }
    OWNED_TEXT char *text = cJSON_Print(entries);
    if (as_json) lines_add(&lines, "%s", text);
    lines_print(&lines, stdout);
    return true;
}

static bool open_plan(Pull *pull, Plan *plan, Error *error) {
    if (!plan_open(plan, &pull->context, error) ||
        !install_check_name(pull->models_folder->path, plan->spec.name, plan->spec.repository, error))
        return false;
    // An update is checked with the set of weights that it will go on using.
    OWNED_TEXT char *path = must_format("%s/%s/" MODEL_SETTINGS_FILE, pull->models_folder->path, plan->spec.name);
    OWNED_JSON cJSON *earlier = json_read_object(path, MAX_SETTINGS_BYTES, &(Error){0});
    const char *given = plan == &pull->model ? pull->arguments->options[OPTION_WEIGHTS] : NULL;
    const char *choice = given ? given : json_text(earlier, "weight_set", NULL);
    plan->weight_set = choice ? must_copy(choice) : NULL;
    return true;
}

// The base is checked only after the hub has confirmed that it has the model.
static bool check_all(Pull *pull, const char *given_base, Error *error) {
    PullContext *context = &pull->context;
    if (!open_plan(pull, &pull->model, error)) return false;
    if (pull->model.spec.base && !given_base) {
        pull->base.spec = pull_spec_make(pull->model.spec.base->name, context->hub.endpoint, NULL, NULL);
        if (!open_plan(pull, &pull->base, error) || !plan_check(&pull->base, context, NULL, error)) return false;
    }
    return plan_check(&pull->model, context, given_base ? given_base : pull->base.dry_run_folder, error);
}

// The staging folder is removed before the long downloads begin, so that killing a pull leaves nothing behind.
static bool prepare(Pull *pull, const char *given_base, Error *error) {
    PullContext *context = &pull->context;
    if (!(context->staging = temporary_folder_make(error))) return false;
    Error problem = {0};
    check_all(pull, given_base, &problem);
    // Ctrl-C kills the worker too, so its failure is then not reported.
    if (!hub_is_interrupted(error)) *error = problem;
    bool is_kept = error->kind == ERROR_NONE && plan_cache_staged(&pull->base, pull->models_folder->path, error) &&
                   plan_cache_staged(&pull->model, pull->models_folder->path, error);
    return folder_remove(context->staging, error) && is_kept;
}

static bool install(Pull *pull, const Plan *plan, const char *base, Error *error) {
    OWNED_STRING_MAP StringMap links = {0};
    OWNED_JSON cJSON *settings = NULL, *origin = cJSON_CreateObject();
    if (!plan_fetch(plan, &pull->context, base, &links, &settings, error)) return false;
    json_set_text(origin, "repository", plan->spec.repository);
    json_set_text(origin, "commit", plan->sources[0].repository.commit);
    json_set_text(origin, "licence", plan_licence(plan));
    OWNED_JSON cJSON *description =
        install_model(pull->arguments, pull->models_folder,
                      &(Installation){plan->spec.name, &links, settings, .origin = origin}, error);
    if (description && !pull->context.is_quiet) summary_announce(plan->spec.name, description);
    return description != NULL;
}

static bool pull_model(Pull *pull, const cJSON *families, Error *error) {
    const char *const *options = pull->arguments->options;
    PullSpec *spec = &pull->model.spec;
    *spec = pull_spec_make(pull->arguments->operands[0], pull->context.hub.endpoint, options[OPTION_FILES],
                           options[OPTION_AS]);
    const CatalogueEntry *meant = strchr(spec->repository, '/') ? NULL : catalogue_near(spec->repository);
    if (meant)
        return refuse(error, "\"%.200s\" is neither a name that `latent pull` lists nor a repository; did you mean %s?",
                      spec->repository, meant->name);
    if (spec->known && !json_get(families, spec->known->family))
        return refuse(error, "%s is of the %s family, which this release cannot run; `latent pull` lists what it can",
                      spec->known->name, spec->known->family);
    OWNED_TEXT char *base = options[OPTION_BASE] ? installed_find(pull->arguments, options[OPTION_BASE], error) : NULL;
    if (error->kind != ERROR_NONE || !prepare(pull, base, error)) return false;
    OWNED_TEXT char *size = size_text(pull->context.needed);
    if (!pull->context.is_quiet && pull->context.needed > 0)
        fprintf(stderr, "%s can run; %s to fetch in all\n", spec->name, size);
    if (pull->base.dry_run_folder && install(pull, &pull->base, NULL, error))
        base = model_find(pull->models_folder->path, pull->base.spec.name, error);
    return error->kind == ERROR_NONE && install(pull, &pull->model, base, error) && puts(spec->name) >= 0;
}

bool command_pull(const Arguments *arguments, Error *error) {
    const char *const *options = arguments->options;
    OWNED_JSON cJSON *families = worker_run_json("families", NULL, error);
    if (!families) return false;
    if (arguments->operand_count == 0 &&
        (options[OPTION_AS] || options[OPTION_BASE] || options[OPTION_FILES] || options[OPTION_WEIGHTS]))
        return refuse(error, "name the model to pull; `latent pull` alone lists some");
    if (arguments->operand_count == 0) return list_catalogue(families, options[OPTION_JSON]);
    if (options[OPTION_JSON]) return refuse(error, "--json is for the list that `latent pull` alone prints");
    OWNED_MODELS_FOLDER ModelsFolder folder = {0};
    if (!models_folder_find(&folder, arguments, error)) return false;
    Pull pull = {.context.is_quiet = options[OPTION_QUIET], .arguments = arguments, .models_folder = &folder};
    bool done = hub_open(&pull.context.hub, error) && pull_model(&pull, families, error);
    plan_release(&pull.model);
    plan_release(&pull.base);
    hub_close(&pull.context.hub);
    free(pull.context.staging);
    return done;
}
