#include "client/models/summary.h"

#include <stdio.h>
#include <string.h>

#include "proto/util/text.h"

static cJSON *keys_of(const cJSON *object) {
    cJSON *keys = cJSON_CreateArray();
    const cJSON *member;
    cJSON_ArrayForEach (member, object) cJSON_AddItemToArray(keys, cJSON_CreateString(member->string));
    return keys;
}

cJSON *summary_json(const cJSON *description) {
    cJSON *summary = cJSON_CreateObject();
    json_set_copy(summary, "family", json_get(description, "family"));
    json_set(summary, "tasks", keys_of(json_get(description, "tasks")));
    const cJSON *roles = json_get(description, "roles"), *role;
    json_set(summary, "roles", keys_of(roles));
    cJSON *bytes = cJSON_AddObjectToObject(summary, "weight_bytes");
    cJSON *parameters = cJSON_AddObjectToObject(summary, "role_parameters");
    cJSON_ArrayForEach (role, roles) {
        json_set_copy(bytes, role->string, json_get(role, "weight_bytes"));
        json_set_copy(parameters, role->string, json_get(role, "parameters"));
    }
    static const char *const copied[] = {"parameters", "bytes",      "fingerprint", "listing",     "adapter", "base",
                                         "missing",    "unexpected", "note",        "weight_sets", "error"};
    for (int i = 0; i < COUNT_OF(copied); i++) json_set_copy(summary, copied[i], json_get(description, copied[i]));
    return summary;
}

static void print_line(FILE *out, const char *label, const char *text) {
    OWNED_TEXT char *safe = text_escape(text, strlen(text), ESCAPE_ALL);
    fprintf(out, "%-12s %s\n", label, safe);
}

static void print_names(FILE *out, const cJSON *description, const char *key, int most) {
    const cJSON *names = json_get(description, key), *name = names ? names->child : NULL;
    int count = cJSON_GetArraySize(names);
    if (count == 0) print_line(out, key, "none");
    for (int i = 0; name && i < most; i++, name = name->next) print_line(out, i == 0 ? key : "", name->valuestring);
    if (count > most) fprintf(out, "%-12s and %d more, which `latent inspect --json` lists\n", "", count - most);
}

// Formats counts as "llm (290 tensors), vae (248 tensors)". Returns NULL if there are none.
static char *parts_text(const cJSON *counts) {
    char *text = NULL;
    const cJSON *count;
    cJSON_ArrayForEach (count, counts) {
        OWNED_TEXT char *part =
            must_format("%s (%d tensor%s)", count->string, count->valueint, plural(count->valueint));
        text_list_add(&text, part);
    }
    return text;
}

static void print_base(FILE *out, const cJSON *base) {
    OWNED_TEXT char *own = parts_text(json_get(base, "own")), *borrowed = parts_text(json_get(base, "borrowed"));
    if (json_flag(base, "config")) text_list_add(&borrowed, "config");
    if (json_flag(base, "tokenizer")) text_list_add(&borrowed, "tokenizer");
    print_line(out, "base", json_text(base, "path", ""));
    print_line(out, "its own", own ? own : "nothing");
    print_line(out, "borrowed", borrowed ? borrowed : "nothing");
}

static void print_sets(FILE *out, const cJSON *sets) {
    if (!sets) return;
    OWNED_TEXT char *used = json_join(json_get(sets, "used")), *others = json_join(json_get(sets, "others"));
    print_line(out, "set in use", used);
    if (*others) print_line(out, "other sets", others);
}

static void print_size(const char *label, const char *part, const cJSON *parameters, const cJSON *bytes) {
    if (!parameters && !bytes) return;
    printf("%-12s %-7s", label, part);
    if (bytes) printf(" %9.1f MB", bytes->valuedouble / 1e6);
    if (parameters) printf(" %9.1f million parameters", parameters->valuedouble / 1e6);
    putchar('\n');
}

static void print_adapter(const cJSON *description) {
    const cJSON *adapter = json_get(description, "adapter");
    int layers = json_int(adapter, "layers", 0), saved = json_int(adapter, "saved_tensors", 0);
    printf("%-12s LoRA of rank up to %d on %d layer%s, and %d whole tensor%s\n", "adapter",
           json_int(adapter, "rank", 0), layers, plural(layers), saved, plural(saved));
    print_size("weights", "all", json_get(description, "parameters"), json_get(description, "bytes"));
    print_line(stdout, "fingerprint", json_text(description, "fingerprint", "none"));
    print_line(stdout, "trained on", json_text(adapter, "trained_on", "its config does not say"));
}

void summary_print(const cJSON *description) {
    enum { MOST_NAMES = 40 };
    if (json_get(description, "adapter")) {
        print_adapter(description);
        return;
    }
    OWNED_TEXT char *tasks = json_join(json_get(description, "tasks"));
    print_line(stdout, "family", json_text(description, "family", ""));
    print_line(stdout, "tasks", tasks);
    print_size("weights", "all", json_get(description, "parameters"), json_get(description, "bytes"));
    const cJSON *roles = json_get(description, "roles"), *role;
    cJSON_ArrayForEach (role, roles)
        print_size("", role->string, json_get(role, "parameters"), json_get(role, "weight_bytes"));
    const char *lack = json_flag(description, "listing") ? "none: this is only a listing" : "none: it cannot run";
    print_line(stdout, "fingerprint", json_text(description, "fingerprint", lack));
    if (json_get(description, "base")) print_base(stdout, json_get(description, "base"));
    print_sets(stdout, json_get(description, "weight_sets"));
    print_names(stdout, description, "missing", MOST_NAMES);
    print_names(stdout, description, "unexpected", MOST_NAMES);
    if (json_get(description, "note")) print_line(stdout, "note", json_text(description, "note", ""));
}

void summary_announce(const char *name, const cJSON *description) {
    enum { MOST_NAMES = 5 };
    if (json_get(description, "adapter")) {
        fprintf(stderr, "installed the adapter %s; apply it with --lora %s\n", name, name);
        return;
    }
    OWNED_TEXT char *tasks = json_join(json_get(description, "tasks"));
    fprintf(stderr, "installed %s, of the %s family, for %s; choose it with --model %s\n", name,
            json_text(description, "family", ""), tasks, name);
    print_sets(stderr, json_get(description, "weight_sets"));
    if (json_get(description, "note")) print_line(stderr, "note", json_text(description, "note", ""));
    if (!json_get(description, "base")) return;
    print_base(stderr, json_get(description, "base"));
    if (json_get(description, "unexpected")->child) print_names(stderr, description, "unexpected", MOST_NAMES);
}
