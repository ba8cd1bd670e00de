// Shell completion. The scripts in deploy/completion only call this, and offer files when it prints nothing.
#include <stdio.h>
#include <string.h>

#include "client/base/subprocess.h"
#include "client/commands/commands.h"
#include "client/hub/catalogue.h"
#include "proto/job/field.h"
#include "proto/settings/config.h"
#include "proto/settings/models.h"
#include "proto/settings/voices.h"
#include "proto/util/text.h"

typedef struct {
    const char *prefix;
    StringList offered; // to skip duplicates, because families share many fields
} Completion;

static void offer(const char *candidate, Completion *completion) {
    if (text_starts_with(candidate, completion->prefix) && string_list_add_unique(&completion->offered, candidate))
        puts(candidate);
}

static void offer_words(const char *words, Completion *completion) {
    OWNED_TEXT char *copy = must_copy(words);
    for (char *rest = copy, *word; (word = strtok_r(rest, " ", &rest));) offer(word, completion);
}

static void offer_flag(const char *name, Completion *completion) {
    OWNED_TEXT char *flag = flag_spelling(name);
    offer(flag, completion);
}

// A name that the shell would have to quote is left for the user to type.
static void offer_models(Completion *completion) {
    Config config;
    Error ignored = {0};
    OWNED_JSON cJSON *names = config_load(&config, (ConfigFlags){.is_private = true}, &ignored)
                                  ? models_installed(config.models, &ignored)
                                  : NULL;
    const cJSON *name;
    cJSON_ArrayForEach (name, names)
        if (is_plain_name(name->valuestring)) offer(name->valuestring, completion);
    if (!json_lists(names, STARTER_MODEL)) offer(STARTER_MODEL, completion);
    config_release(&config);
}

static void offer_voices(Completion *completion) {
    OWNED_JSON cJSON *names = voice_names(&(Error){0});
    const cJSON *name;
    cJSON_ArrayForEach (name, names)
        if (is_plain_name(name->valuestring)) offer(name->valuestring, completion);
}

static void offer_catalogue(Completion *completion) {
    OWNED_JSON cJSON *families = worker_run_json("families", NULL, &(Error){0});
    for (const CatalogueEntry *model = CATALOGUE; model->name; model++)
        if (json_get(families, model->family)) offer(model->name, completion);
}

static void offer_from_task(const cJSON *task, const char *previous, Completion *completion) {
    if (strcmp(previous, "--task") == 0) offer(task->string, completion);
    const cJSON *fields = json_get(task, "fields"), *field;
    cJSON_ArrayForEach (field, fields) {
        if (completion->prefix[0] == '-') offer_flag(json_text(field, "flag", field->string), completion);
        if (!text_starts_with(previous, "--") || !name_matches(previous + 2, field->string)) continue;
        const cJSON *choices = json_text_is(field, "type", "messages") ? NULL : json_get(field, "choices"), *choice;
        cJSON_ArrayForEach (choice, choices) offer(choice->valuestring, completion);
    }
}

static void offer_fields(const Command *command, const char *previous, Completion *completion) {
    OWNED_JSON cJSON *families = worker_run_json("families", NULL, &(Error){0});
    if (!command_task(command) && completion->prefix[0] == '-') offer("--task", completion);
    const cJSON *family;
    cJSON_ArrayForEach (family, families) {
        const cJSON *tasks = json_get(family, "tasks"), *task;
        cJSON_ArrayForEach (task, tasks)
            if (!command_task(command) || strcmp(task->string, command_task(command)) == 0)
                offer_from_task(task, previous, completion);
    }
}

static void offer_operands(const Command *command, int count, char **words, Completion *completion) {
    if (command->run == command_inspect || command->run == command_chat) offer_models(completion);
    if (command->run == command_pull) offer_catalogue(completion);
    if ((command->run == command_models || command->run == command_voices) && count == 2)
        offer_words("add remove", completion);
    if (command->run == command_voices && count == 3 && strcmp(words[1], "remove") == 0) offer_voices(completion);
    if (command->run == command_models && count > 2 && strcmp(words[1], "remove") == 0) offer_models(completion);
    if (command->run == command_invite && count == 2) offer_words("node client api", completion);
    if (command->run == command_scale) offer_words("vision= text= head= vae=", completion);
}

static void complete(int count, char **words, Completion *completion) {
    const Command *command = count > 1 ? command_named(words[0]) : NULL;
    if (!command) {
        for (command = COMMANDS; command->name; command++) offer(command->name, completion);
        return;
    }
    int awaiting = option_named(command, words[count - 2]);
    if (awaiting >= 0 && OPTIONS[awaiting].value) {
        if (awaiting == OPTION_MODEL || awaiting == OPTION_BASE) offer_models(completion);
        if (awaiting == OPTION_VOICE) offer_voices(completion);
        if (OPTIONS[awaiting].choices) offer_words(OPTIONS[awaiting].choices, completion);
        return;
    }
    for (int i = 0; i < OPTION_TOTAL && completion->prefix[0] == '-'; i++)
        if (command_takes(command, i)) offer_flag(OPTIONS[i].name, completion);
    if (command->takes_job) offer_fields(command, words[count - 2], completion);
    offer_operands(command, count, words, completion);
}

void print_completions(int count, char **words) {
    Completion completion = {.prefix = count > 0 ? words[count - 1] : ""};
    complete(count, words, &completion);
    string_list_clear(&completion.offered);
}
