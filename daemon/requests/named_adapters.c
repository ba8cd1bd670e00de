#include "daemon/requests/named_adapters.h"

#include <string.h>

#include "proto/job/adapters.h"
#include "proto/job/field.h"
#include "proto/settings/models.h"

static bool add_adapter(cJSON *adapters, const char *name, const Config *config, const Peer *client, Error *error) {
    if (json_get(adapters, name)) return true;
    if (cJSON_GetArraySize(adapters) == MAX_BATCH_ADAPTERS)
        return refuse(error, "the batch passes the limit of %d adapters for a model; split it", MAX_BATCH_ADAPTERS);
    // A path would let other clients reach files with the daemon's rights.
    if (*name == '/' && !client->is_owner)
        return refuse_field(error, ADAPTERS_FIELD,
                            "this daemon takes an adapter by its name, not by a path; `latent models add NAME FOLDER`, "
                            "on its machine, gives it one");
    OWNED_TEXT char *path = adapter_find(config->models, name, error);
    if (path) json_set_text(cJSON_AddObjectToObject(adapters, name), "path", path);
    return path != NULL;
}

bool named_adapters_add(cJSON *adapters, const cJSON *job, const Config *config, const Peer *client, Error *error) {
    const cJSON *member, *typed;
    cJSON_ArrayForEach (member, job) {
        if (!member->string || !name_matches(member->string, ADAPTERS_FIELD)) continue;
        OWNED_JSON cJSON *list = adapters_check(member);
        cJSON_ArrayForEach (typed, list) {
            OWNED_TEXT char *name = adapter_split(typed->valuestring, &(double){0});
            if (!add_adapter(adapters, name, config, client, error)) return false;
        }
    }
    return true;
}

bool row_may_name_adapters(const char *row, size_t size) {
    static const char KEY[] = "\"" ADAPTERS_FIELD "\"";
    for (const char *quote = row, *end = row + size; (quote = memchr(quote, '"', (size_t)(end - quote))); quote++)
        if ((size_t)(end - quote) >= strlen(KEY) && strncasecmp(quote, KEY, strlen(KEY)) == 0) return true;
    return false;
}

cJSON *named_adapters_resolve(const cJSON *adapters, cJSON *job) {
    OWNED_JSON cJSON *resolved = cJSON_CreateArray(), *shown = cJSON_CreateArray();
    const cJSON *given = json_get(job, ADAPTERS_FIELD), *typed;
    cJSON_ArrayForEach (typed, given) {
        double strength;
        OWNED_TEXT char *name = adapter_split(typed->valuestring, &strength);
        cJSON *entry = cJSON_CreateObject();
        const char *bare = basename(json_text(json_get(adapters, name), "path", ""));
        json_set_text(entry, "name", bare);
        json_set_number(entry, "strength", strength);
        json_merge(entry, json_get(adapters, name));
        cJSON_AddItemToArray(resolved, entry);
        OWNED_TEXT char *text = adapter_join(bare, strength);
        cJSON_AddItemToArray(shown, cJSON_CreateString(text));
    }
    if (!resolved->child) {
        cJSON_DeleteItemFromObjectCaseSensitive(job, ADAPTERS_FIELD);
        return NULL;
    }
    json_set(job, ADAPTERS_FIELD, json_move(&shown));
    return json_move(&resolved);
}
