// `latent df`: shows what is kept on the disks.
#include "client/commands/commands.h"
#include "client/commands/disk/survey.h"
#include "client/terminal/screen.h"
#include "client/terminal/tables.h"

static char *size_of(const cJSON *row, const char *key) {
    return json_number(row, key, 0) > 0 ? size_text(json_number(row, key, 0)) : must_copy("-");
}

static void add_models(StringList *lines, const cJSON *models) {
    static const char COLUMNS[] = "%-*s  %8s  %9s";
    int width = column_width(models, "name", "MODEL");
    lines_add(lines, "%s", "");
    lines_add(lines, COLUMNS, width, "MODEL", "SIZE", "CONVERTED");
    const cJSON *model;
    cJSON_ArrayForEach (model, models) {
        OWNED_TEXT char *name = survey_text(model, "name"), *size = size_of(model, "bytes"),
                        *converted = size_of(model, "converted");
        lines_add(lines, COLUMNS, width, name, size, converted);
    }
}

static void print_usage(const cJSON *usage) {
    static const char COLUMNS[] = "%-*s  %-11s  %8s  %8s  %9s  %s";
    int width = column_width(usage, "node", "NODE");
    StringList lines = {0};
    lines_add(&lines, COLUMNS, width, "NODE", "KIND", "SIZE", "PRUNABLE", "DISK FREE", "PATH");
    const cJSON *row, *models = NULL;
    double collected = 0;
    cJSON_ArrayForEach (row, usage) {
        if (!json_get(row, "kind")) continue;
        OWNED_TEXT char *node = survey_text(row, "node"), *kind = survey_text(row, "kind"),
                        *path = survey_text(row, "path");
        OWNED_TEXT char *size = size_of(row, "bytes"), *prunable = size_of(row, "prunable"),
                        *room = size_of(row, "free");
        lines_add(&lines, COLUMNS, width, node, kind, size, prunable, room, path);
        if (cJSON_GetArraySize(json_get(row, "models")) > 0) models = json_get(row, "models");
        collected += json_number(row, "collected", 0);
    }
    if (models) add_models(&lines, models);
    OWNED_TEXT char *size = size_text(collected);
    if (collected > 0)
        lines_add(&lines, "\n`latent prune results` frees the %s of results that have been collected.", size);
    lines_print(&lines, stdout);
}

bool command_df(const Arguments *arguments, Error *error) {
    OWNED_JSON cJSON *usage = survey_disks(arguments, NULL, error);
    if (!usage) return false;
    if (arguments->options[OPTION_JSON])
        print_json(usage);
    else
        print_usage(usage);
    return survey_check(usage, NULL, error);
}
