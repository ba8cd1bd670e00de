#include "client/commands/model_operand.h"

#include <string.h>
#include <unistd.h>

#include "client/commands/commands.h"
#include "client/hub/catalogue.h"
#include "client/models/installed.h"
#include "proto/job/job.h"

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

bool model_operand_take(Arguments *arguments, Error *error) {
    const char *name = arguments->operands[0];
    bool has_two = arguments->operand_count == 2;
    bool may_be_model =
        name && !strchr(name, ' ') && !arguments->options[OPTION_MODEL] && (has_two || !says_what_to_run(arguments));
    Error missing = {0};
    OWNED_JSON cJSON *outline = may_be_model ? installed_describe(arguments, name, "outline", &missing) : NULL;
    if (json_get(outline, "tasks") || (may_be_model && catalogue_named(name))) {
        move_to_option(arguments, outline);
        return true;
    }
    return !has_two || refuse(error, "unexpected argument \"%.60s\"; put quotes around a prompt of several words%s%s",
                              arguments->operands[1], missing.kind ? ". If a model was meant, " : "", missing.text);
}
