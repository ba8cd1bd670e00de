#include "client/commands/model_operand.h"

#include <string.h>
#include <unistd.h>

#include "client/commands/commands.h"
#include "client/hub/catalogue.h"
#include "client/models/installed.h"
#include "proto/job/job.h"
#include "proto/util/file.h"

// With any of these, a lone operand is the prompt, whatever it says.
static bool says_what_to_run(const Arguments *arguments) {
    return arguments->options[OPTION_JOB] || arguments->options[OPTION_FROM] ||
           cJSON_GetObjectItem(arguments->fields, "task");
}

static bool is_for_chat(const Arguments *arguments) {
    for (int i = 0; i < OPTION_TOTAL; i++)
        if (arguments->options[i] && !command_takes(command_named("chat"), i)) return false;
    return arguments->operand_count == 0 && isatty(STDIN_FILENO) && !cJSON_GetObjectItem(arguments->fields, "prompt") &&
           !cJSON_GetObjectItem(arguments->fields, "messages");
}

static void move_to_option(Arguments *arguments, const cJSON *outline) {
    arguments->options[OPTION_MODEL] = arguments->operands[0];
    arguments->operands[0] = arguments->operands[1];
    arguments->operands[--arguments->operand_count] = NULL;
    const cJSON *task = job_find_task(outline, NULL, &(Error){0});
    if (task && strcmp(task->string, "ask") == 0 && !says_what_to_run(arguments))
        arguments->command = command_named(is_for_chat(arguments) ? "chat" : "ask");
}

// An installed model counts even if it is damaged, but a file or a folder only if it holds a model.
static bool names_model(const char *name, const cJSON *outline) {
    if (file_exists(name)) return json_get(outline, "tasks") != NULL;
    return outline || catalogue_named(name) || (strchr(name, ':') && catalogue_near(name));
}

bool model_operand_take(Arguments *arguments, Error *error) {
    const char *name = arguments->operands[0];
    bool has_two = arguments->operand_count == 2;
    bool may_be_model = name && *name && !strchr(name, ' ') && !arguments->options[OPTION_MODEL] &&
                        (has_two || !says_what_to_run(arguments));
    Error missing = {0};
    OWNED_JSON cJSON *outline = may_be_model ? installed_describe(arguments, name, "outline", &missing) : NULL;
    if (missing.kind != ERROR_NONE && missing.kind != ERROR_INPUT) {
        error_forward(error, &missing);
        return false;
    }
    if (may_be_model && names_model(name, outline)) {
        move_to_option(arguments, outline);
        return true;
    }
    return !has_two || refuse(error, "unexpected argument \"%.60s\"; put quotes around a prompt of several words%s%s",
                              arguments->operands[1], missing.kind ? ". If a model was meant, " : "", missing.text);
}
