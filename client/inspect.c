// `latent inspect`: what a model holds, and what is wrong with it.
#include <stdio.h>

#include "client/child.h"
#include "client/commands.h"
#include "client/installed.h"
#include "client/summary.h"
#include "proto/message.h"

bool command_inspect(const Arguments *arguments, Error *error) {
    const char *operand = arguments->operands[0], *flag = arguments->options[OPTION_MODEL];
    if (!operand == !flag) return refuse(error, "inspect takes one model; see latent inspect --help");
    OWNED_TEXT char *path = installed_find(arguments, operand ? operand : flag, error);
    OWNED_JSON cJSON *description = path ? ask_worker("inspect", path, error) : NULL;
    if (json_get(description, "family") && arguments->options[OPTION_JSON]) {
        OWNED_JSON cJSON *summary = summary_json(description);
        OWNED_TEXT char *text = cJSON_Print(summary);
        puts(text);
    } else if (json_get(description, "family")) {
        summary_print(description);
    }
    return description && !error_from_json(description, error);
}
