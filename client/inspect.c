// `latent inspect`: what a model folder holds, and what is wrong with it.
#include <stdio.h>
#include <string.h>

#include "client/child.h"
#include "client/commands.h"
#include "client/draft.h"
#include "proto/config.h"
#include "proto/file.h"
#include "proto/text.h"

cJSON *describe_locally(const char *model, Error *error) {
    OWNED_TEXT char *reference = model_reference(model, NULL, error);
    if (!reference) return NULL;
    Config config;
    OWNED_TEXT char *folder =
        config_load(&config, (ConfigFlags){0}, error) ? path_from(config.models, reference) : NULL;
    config_release(&config);
    return folder ? ask_worker("describe", folder, error) : NULL;
}

static cJSON *keys_of(const cJSON *object) {
    cJSON *keys = cJSON_CreateArray();
    const cJSON *member;
    cJSON_ArrayForEach (member, object) cJSON_AddItemToArray(keys, cJSON_CreateString(member->string));
    return keys;
}

static void print_json(const cJSON *description) {
    OWNED_JSON cJSON *summary = cJSON_CreateObject();
    json_set_copy(summary, "family", json_get(description, "family"));
    json_set(summary, "tasks", keys_of(json_get(description, "tasks")));
    const cJSON *roles = json_get(description, "roles"), *role;
    json_set(summary, "roles", keys_of(roles));
    cJSON *bytes = cJSON_AddObjectToObject(summary, "weight_bytes");
    cJSON_ArrayForEach (role, roles) json_set_copy(bytes, role->string, json_get(role, "weight_bytes"));
    static const char *const copied[] = {"parameters", "fingerprint", "missing", "unexpected", "note", "error"};
    for (int i = 0; i < COUNT_OF(copied); i++) json_set_copy(summary, copied[i], json_get(description, copied[i]));
    OWNED_TEXT char *text = cJSON_Print(summary);
    puts(text);
}

static void print_line(const char *label, const char *text) {
    OWNED_TEXT char *safe = text_escape(text, strlen(text), ESCAPE_ALL);
    printf("%-12s %s\n", label, safe);
}

static void print_names(const cJSON *description, const char *key) {
    const cJSON *names = json_get(description, key), *name;
    if (cJSON_GetArraySize(names) == 0) print_line(key, "none");
    cJSON_ArrayForEach (name, names) print_line(name == names->child ? key : "", name->valuestring);
}

static void print_table(const cJSON *description) {
    OWNED_TEXT char *tasks = json_join(json_get(description, "tasks"));
    print_line("family", json_text(description, "family", ""));
    print_line("tasks", tasks);
    printf("%-12s %.1f million\n", "parameters", json_number(description, "parameters", 0) / 1e6);
    const cJSON *roles = json_get(description, "roles"), *role;
    cJSON_ArrayForEach (role, roles)
        printf("%-12s %-7s %8.1f MB\n", role == roles->child ? "weights" : "", role->string,
               json_number(role, "weight_bytes", 0) / 1e6);
    print_line("fingerprint", json_text(description, "fingerprint", ""));
    print_names(description, "missing");
    print_names(description, "unexpected");
    if (json_get(description, "note")) print_line("note", json_text(description, "note", ""));
}

bool command_inspect(const Arguments *arguments, Error *error) {
    const char *operand = arguments->operands[0], *flag = arguments->options[OPTION_MODEL];
    if (!operand == !flag) return refuse(error, "inspect takes one model; see latent inspect --help");
    OWNED_JSON cJSON *description = describe_locally(operand ? operand : flag, error);
    if (json_get(description, "family")) (arguments->options[OPTION_JSON] ? print_json : print_table)(description);
    return description && !error_from_json(description, error);
}
