// getopt cannot be used, because which flags exist depends on the model, which is itself named by a flag.
#include "client/base/arguments.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "proto/job/field.h"
#include "proto/util/file.h"
#include "proto/util/text.h"

static char *flag_name(const char *word) {
    return must_format("%.*s", (int)strcspn(word + 2, "="), word + 2);
}

int option_named(const Command *command, const char *word) {
    OWNED_TEXT char *name = text_starts_with(word, "--") ? flag_name(word) : NULL;
    for (int i = 0; i < OPTION_TOTAL; i++) {
        bool is_short = word[0] == '-' && word[1] && word[1] == OPTIONS[i].letter && !word[2];
        if (command_takes(command, i) && (name ? name_matches(name, OPTIONS[i].name) : is_short)) return i;
    }
    return -1;
}

bool option_check_typo(const Command *command, const char *flag, Suggestion nearest, Error *error) {
    const char *rival = nearest.name;
    for (int i = 0; i < OPTION_TOTAL; i++)
        if (command_takes(command, i)) suggestion_consider(&nearest, OPTIONS[i].name);
    if (nearest.name == rival) return true;
    OWNED_TEXT char *meant = flag_spelling(nearest.name);
    return refuse(error, "unknown option %.60s; did you mean %s?", flag, meant);
}

static bool refuse_unknown(const Command *command, const char *flag, Error *error) {
    const char *start = flag + strspn(flag, "-");
    OWNED_TEXT char *name = must_format("%.*s", (int)strcspn(start, "="), start);
    option_check_typo(command, flag, (Suggestion){.typed = name}, error);
    return refuse(error, "unknown option %.60s; see latent %s --help%s", flag, command->name,
                  command->takes_job ? ", or put -- before a prompt that starts with a dash" : "");
}

static bool may_repeat(int option) {
    return option == OPTION_COLUMN || option == OPTION_CARRY || option == OPTION_EACH || option == OPTION_SWEEP;
}

// These would otherwise be taken for fields, and refused as such.
static bool check_is_not_for_submit(const Command *command, const char *name, Error *error) {
    static const OptionId options[] = {OPTION_BATCH, OPTION_EACH, OPTION_SWEEP, OPTION_SUFFIX, OPTION_LABEL};
    const char *task = command_task(command);
    for (int i = 0; i < COUNT_OF(options); i++)
        if (name_matches(name, OPTIONS[options[i]].name))
            return refuse(error,
                          "--%s is for jobs that are queued; use `latent submit%s%s` with the same options, and then "
                          "`latent get`",
                          OPTIONS[options[i]].name, task ? " --task " : "", task ? task : "");
    return true;
}

// Sets `*used` if the flag took `next`, which may be NULL, as its value.
static bool read_flag(Arguments *arguments, const char *flag, const char *next, bool *used, Error *error) {
    const Command *command = arguments->command;
    int option = option_named(command, flag);
    if (option < 0 && !(command->takes_job && text_starts_with(flag, "--")))
        return refuse_unknown(command, flag, error);
    const char *equals = strchrnul(flag, '=');
    int shown = min_int((int)(equals - flag), 60);
    if (option >= 0 && !OPTIONS[option].value) {
        arguments->options[option] = "";
        return !*equals || refuse(error, "%.*s takes no value", shown, flag);
    }
    *used = !*equals && next && !text_starts_with(next, "--") && (option >= 0 || option_named(command, next) < 0);
    const char *value = *used ? next : NULL;
    if (*equals) value = equals + 1;
    if (option < 0) {
        OWNED_TEXT char *name = flag_name(flag);
        cJSON_AddItemToObject(arguments->fields, name, value ? cJSON_CreateString(value) : cJSON_CreateNull());
        return check_is_not_for_submit(command, name, error);
    }
    if (!value) return refuse(error, "%.*s needs a value; see latent %s --help", shown, flag, command->name);
    if (!*value) return refuse(error, "%.*s needs a value, and was given an empty one", shown, flag);
    if (arguments->options[option] && !may_repeat(option))
        return refuse(error, "%.*s is given twice; keep one", shown, flag);
    arguments->options[option] = value;
    if (may_repeat(option)) string_list_add(&arguments->values[option], value);
    return true;
}

static bool check_operands(const Arguments *arguments, Error *error) {
    const Command *command = arguments->command;
    if (arguments->operand_count > command->max_operands)
        return refuse(
            error, "unexpected argument \"%.60s\"; %s", arguments->operands[command->max_operands],
            command->takes_job
                ? "put quotes around a prompt of several words, and give pictures with --image and a model with --model"
                : "see --help");
    return arguments->options[OPTION_HELP] || arguments->operand_count >= command->min_operands ||
           refuse(error, "too few arguments; the form is latent %s %s", command->name, command->operands);
}

// A shell turns `--each *.jpg` into `--each a.jpg b.jpg`, and the second file must not become the prompt.
static bool continues_each(const Arguments *arguments, const char *previous, const char *word) {
    const StringList *patterns = &arguments->values[OPTION_EACH];
    return patterns->count > 0 && strcmp(previous, patterns->items[patterns->count - 1]) == 0 &&
           file_exists(previous) && file_exists(word);
}

bool arguments_parse(Arguments *arguments, const Command *command, int argc, char **argv, Error *error) {
    *arguments = (Arguments){command, must_alloc(sizeof(char *) * ((size_t)argc + 1)), .fields = cJSON_CreateObject()};
    bool flags_ended = false;
    for (int i = 0; i < argc; i++) {
        const char *word = argv[i];
        bool used_next = false;
        if (!flags_ended && strcmp(word, "--") == 0)
            flags_ended = true;
        else if (i > 0 && continues_each(arguments, argv[i - 1], word))
            string_list_add(&arguments->values[OPTION_EACH], word);
        else if (flags_ended || word[0] != '-' || (!word[1] && !command->takes_job) || isdigit((unsigned char)word[1]))
            arguments->operands[arguments->operand_count++] = word;
        else if (!read_flag(arguments, word, argv[i + 1], &used_next, error))
            return false;
        if (used_next) i++;
    }
    return check_operands(arguments, error);
}

void arguments_release(Arguments *arguments) {
    json_free(&arguments->fields);
    for (int i = 0; i < OPTION_TOTAL; i++) string_list_clear(&arguments->values[i]);
    free(arguments->operands);
}
