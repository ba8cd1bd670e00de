// Not getopt: which flags exist depends on the model, which is itself named by a flag.
#include "client/arguments.h"

#include <string.h>

#include "proto/field.h"
#include "proto/text.h"

static const char **own_option(Arguments *arguments, const char *name) {
    const struct {
        const char *name;
        const char **value;
    } options[] = {{"model", &arguments->model},     {"job", &arguments->job_file},
                   {"output", &arguments->output},   {"precision", &arguments->precision},
                   {"kernels", &arguments->kernels}, {"threads", &arguments->threads},
                   {"state", &arguments->state},     {"noise", &arguments->noise},
                   {"trace", &arguments->trace},     {"report", &arguments->report}};
    for (int i = 0; i < COUNT_OF(options); i++)
        if (name_matches(name, options[i].name)) return options[i].value;
    return NULL;
}

static bool *own_switch(Arguments *arguments, const char *name) {
    if (name_matches(name, "help")) return &arguments->help;
    if (name_matches(name, "quiet")) return &arguments->quiet;
    return name_matches(name, "json") ? &arguments->json : NULL;
}

static const char *long_form(const char *word) {
    static const char *const forms[][2] = {{"-o", "--output"}, {"-m", "--model"}, {"-q", "--quiet"}, {"-h", "--help"}};
    for (int i = 0; i < COUNT_OF(forms); i++)
        if (strcmp(word, forms[i][0]) == 0) return forms[i][1];
    return word;
}

// `*used` becomes true if the flag took `next`, which may be NULL, as its value.
static bool read_flag(Arguments *arguments, const char *flag, const char *next, bool *used, Error *error) {
    if (!text_starts_with(flag, "--"))
        return refuse(error,
                      "unknown option %.60s; see latent %s --help, or put -- before a prompt that starts with a dash",
                      flag, arguments->command);
    const char *equals = strchrnul(flag, '=');
    OWNED_TEXT char *name = must_format("%.*s", (int)(equals - flag) - 2, flag + 2);
    bool *is_on = own_switch(arguments, name);
    if (is_on) {
        *is_on = true;
        return !*equals || refuse(error, "--%s takes no value", name);
    }
    *used = !*equals;
    const char *value = *equals ? equals + 1 : next;
    if (!value || (*used && text_starts_with(value, "--")))
        return refuse(error, "--%.60s needs a value, or is not an option; see latent %s --help", name,
                      arguments->command);
    const char **option = own_option(arguments, name);
    if (option && !*value) return refuse(error, "--%s needs a value, and was given an empty one", name);
    if (option && *option) return refuse(error, "--%s is given twice; keep one", name);
    if (option)
        *option = value;
    else
        cJSON_AddStringToObject(arguments->fields, name, value);
    return true;
}

bool arguments_parse(Arguments *arguments, int argc, char **argv, Error *error) {
    *arguments = (Arguments){.command = argv[0], .fields = cJSON_CreateObject()};
    bool flags_ended = false;
    for (int i = 1; i < argc; i++) {
        const char *word = argv[i];
        bool used_next = false;
        if (!flags_ended && strcmp(word, "--") == 0) {
            flags_ended = true;
        } else if (!flags_ended && word[0] == '-') {
            if (!read_flag(arguments, long_form(word), argv[i + 1], &used_next, error)) return false;
        } else if (arguments->operand) {
            return refuse(error,
                          "unexpected argument \"%.60s\"; put quotes around a prompt of several words, and give "
                          "pictures with --image",
                          word);
        } else {
            arguments->operand = word;
        }
        i += used_next;
    }
    return true;
}

void arguments_release(Arguments *arguments) {
    json_free(&arguments->fields);
}
