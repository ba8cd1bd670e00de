#include "workers/formats/weights/training/sets.h"

#include <fnmatch.h>
#include <string.h>

static void add_once(cJSON *names, const char *name) {
    if (!json_lists(names, name)) cJSON_AddItemToArray(names, cJSON_CreateString(name));
}

WeightSets weight_sets_new(const char *choice) {
    WeightSets sets = {cJSON_CreateArray(), cJSON_CreateArray(), cJSON_CreateArray(), false};
    OWNED_TEXT char *names = choice ? must_copy(choice) : NULL;
    for (char *rest = names, *name; (name = strsep(&rest, ","));) add_once(sets.wanted, name);
    return sets;
}

void weight_sets_release(WeightSets *sets) {
    json_free(&sets->wanted);
    json_free(&sets->used);
    json_free(&sets->others);
}

bool weight_sets_wants(const WeightSets *sets, const char *name) {
    return json_lists(sets->wanted, name);
}

void weight_sets_use(WeightSets *sets, const char *name) {
    add_once(sets->used, name);
}

bool is_ema_name(const char *name) {
    return fnmatch("?(*[._-])ema?([._0-9-]*)", name, FNM_EXTMATCH | FNM_CASEFOLD) == 0;
}

static int find_default(const cJSON *names) {
    int position = 0, found = 0, count = 0;
    for (const cJSON *name = names->child; name; name = name->next, position++) {
        if (is_ema_name(name->valuestring)) continue;
        found = position;
        count++;
    }
    return count == 1 || position == 1 ? found : -1;
}

int weight_sets_choose(WeightSets *sets, const cJSON *names, int usual, const char *path, Error *error) {
    int count = 0, chosen = -1, matches = 0;
    for (const cJSON *name = names->child; name; name = name->next, count++) {
        if (!weight_sets_wants(sets, name->valuestring)) continue;
        chosen = count;
        matches++;
    }
    if (matches == 0) chosen = usual >= 0 ? usual : find_default(names);
    if (chosen < 0 || matches > 1) {
        OWNED_TEXT char *listed = json_join(names);
        refuse(error, "%s holds several sets of weights (%.400s); choose one with `latent models add --weights NAME`",
               path, listed);
        return -1;
    }
    if (count == 1 && matches == 0) return chosen;
    sets->is_defaulted |= matches == 0;
    int position = 0;
    for (const cJSON *name = names->child; name; name = name->next)
        add_once(position++ == chosen ? sets->used : sets->others, name->valuestring);
    return chosen;
}

bool weight_sets_check(const WeightSets *sets, const char *path, Error *error) {
    const cJSON *name;
    cJSON_ArrayForEach (name, sets->wanted) {
        if (json_lists(sets->used, name->valuestring)) continue;
        if (!sets->others->child)
            return refuse(error, "%s holds only one set of weights, and none called \"%.100s\"; leave out --weights",
                          path, name->valuestring);
        OWNED_TEXT char *used = json_join(sets->used), *others = json_join(sets->others);
        return refuse(error, "%s has no set of weights called \"%.100s\"; give --weights one of %.200s, %.400s", path,
                      name->valuestring, used, others);
    }
    return true;
}
