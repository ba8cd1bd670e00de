// Prints --help and the manual page. A task's fields come from the same description that validates them.
#include <stdio.h>
#include <string.h>

#include "client/base/subprocess.h"
#include "client/commands/commands.h"
#include "client/models/installed.h"
#include "proto/job/field.h"
#include "proto/job/job.h"
#include "proto/util/text.h"
#include "proto/wire/message.h"

enum { HELP_COLUMNS = 100, TERM_COLUMNS = 27 };

static const char EXAMPLES[] = "  latent imagine \"a red circle above a blue square\" -o out.png\n"
                               "  latent ask \"Describe the picture.\" --image out.png\n"
                               "  latent pull harmon-0.5b\n"
                               "  latent submit --batch prompts.txt --count 4     # prints b1\n"
                               "  latent wait b1 && latent get b1 -o pictures/\n";
static const char EXIT_STATUS[] = "0 done, 1 the job or the connection failed, 2 bad usage or input, 130 interrupted.";

// Prints a term with its definition, or a plain paragraph if the term is empty.
typedef void EntryPrinter(const char *term, const char *text);

static void print_plain_entry(const char *term, const char *text) {
    int indent = *term ? TERM_COLUMNS : 0, column = *term ? printf("  %-*s", TERM_COLUMNS - 3, term) : 0;
    while (*text) {
        int length = (int)strcspn(text, " ");
        if (column > indent && column + 1 + length > HELP_COLUMNS)
            column = printf("\n%*s", max_int(indent - 1, 0), "") - 1;
        column += printf("%s%.*s", column ? " " : "", length, text);
        text += length + strspn(text + length, " ");
    }
    fputs(*term ? "\n" : "\n\n", stdout);
}

static void print_roff_text(const char *text) {
    fputs("\\&", stdout);
    for (; *text; text++) {
        switch (*text) {
        case '-': fputs("\\-", stdout); break;
        case '\\': fputs("\\e", stdout); break;
        case '~': fputs("\\(ti", stdout); break;
        default: putchar(*text);
        }
    }
    putchar('\n');
}

static void print_roff_entry(const char *term, const char *text) {
    fputs(*term ? ".TP\n.B " : ".PP\n", stdout);
    if (*term) print_roff_text(term);
    print_roff_text(text);
}

static void print_option(EntryPrinter *print, const Option *option) {
    OWNED_TEXT char *flag = flag_spelling(option->name);
    OWNED_TEXT char *letter = option->letter ? must_format("-%c, ", option->letter) : must_copy("");
    OWNED_TEXT char *term =
        must_format("%s%s%s%s", letter, flag, option->value ? " " : "", option->value ? option->value : "");
    print(term, option->help);
}

static void print_field(EntryPrinter *print, const cJSON *field) {
    OWNED_TEXT char *flag = flag_spelling(json_text(field, "flag", field->string));
    OWNED_TEXT char *range = field_range_text(field);
    OWNED_TEXT char *default_text =
        json_get(field, "default") ? cJSON_PrintUnformatted(json_get(field, "default")) : must_copy("");
    OWNED_TEXT char *safe_default = text_escape(default_text, strlen(default_text), ESCAPE_ALL);
    const char *label = json_flag(field, "required") ? "; required" : "";
    if (*default_text) label = "; default: ";
    const cJSON *other = json_get(field, CONVERSATION_DEFAULT);
    OWNED_TEXT char *in_conversation = other ? must_format("; with --messages: %g", other->valuedouble) : must_copy("");
    OWNED_TEXT char *text =
        must_format("%s (%s%s%s%s)", json_text(field, "help", ""), range, label, safe_default, in_conversation);
    print(flag, text);
}

// `only` names one task, or is NULL for all.
static void print_tasks(EntryPrinter *print, const cJSON *description, const char *only) {
    const cJSON *tasks = json_get(description, "tasks"), *task;
    cJSON_ArrayForEach (task, tasks) {
        if (only && strcmp(only, task->string) != 0) continue;
        OWNED_TEXT char *title = must_format("Task %s, family %s. %s", task->string,
                                             json_text(description, "family", ""), json_text(task, "help", ""));
        print("", title);
        const cJSON *fields = json_get(task, "fields"), *field;
        cJSON_ArrayForEach (field, fields) print_field(print, field);
        if (print == print_plain_entry) putchar('\n');
    }
    const char *note = json_text(description, "note", "");
    OWNED_TEXT char *safe_note = text_escape(note, strlen(note), ESCAPE_BUT_LAYOUT);
    if (*note) printf("%s\n\n", safe_note);
}

void print_overview(void) {
    fputs("Usage: latent COMMAND [ARGUMENTS] [OPTIONS]\n\n", stdout);
    for (const Command *command = COMMANDS; command->name; command++)
        printf("  %-13s %s\n", command->name, command->summary);
    printf("\n%s\nThe commands down to run, and those from pull on, need no daemon; the others talk to latentd.\n"
           "`latent COMMAND --help` lists a command's options; `latent --version` prints the version.\n"
           "Exit status: %s\n",
           EXAMPLES, EXIT_STATUS);
}

static cJSON *describe_for_help(const Arguments *arguments, Error *error) {
    if (!arguments->command->takes_job) return cJSON_CreateArray();
    if (!arguments->options[OPTION_MODEL]) return worker_run_json("families", NULL, error);
    OWNED_JSON cJSON *description = installed_describe(arguments, arguments->options[OPTION_MODEL], "outline", error);
    if (!description || error_from_json(description, error)) return NULL;
    if (!job_find_task(description, command_task(arguments->command), error)) return NULL;
    cJSON *descriptions = cJSON_CreateArray();
    cJSON_AddItemToArray(descriptions, json_move(&description));
    return descriptions;
}

static char *summary_of(const Command *command) {
    return must_format("%c%s.%s%s", command->summary[0] - 'a' + 'A', command->summary + 1, command->details ? " " : "",
                       command->details ? command->details : "");
}

bool print_command_help(const Arguments *arguments, Error *error) {
    const Command *command = arguments->command;
    OWNED_JSON cJSON *descriptions = describe_for_help(arguments, error);
    if (!descriptions) return false;
    printf("Usage: latent %s %s%s%s[OPTIONS]\n\n", command->name, command->operands, *command->operands ? " " : "",
           command->takes_job ? "[FIELDS] " : "");
    OWNED_TEXT char *summary = summary_of(command);
    if (!command_task(command) || command->details) print_plain_entry("", summary);
    const cJSON *description;
    cJSON_ArrayForEach (description, descriptions) print_tasks(print_plain_entry, description, command_task(command));
    puts("Options:");
    for (int i = 0; i < OPTION_TOTAL; i++)
        if (command_takes(command, i)) print_option(print_plain_entry, &OPTIONS[i]);
    return true;
}

static void print_command_entry(const Command *command) {
    OWNED_TEXT char *term = must_format("%s %s", command->name, command->operands);
    OWNED_TEXT char *summary = summary_of(command), *flags = NULL;
    for (int i = 0; i < OPTION_TOTAL; i++) {
        OWNED_TEXT char *flag = flag_spelling(OPTIONS[i].name);
        if (command_takes(command, i) && i != OPTION_HELP) text_list_add(&flags, flag);
    }
    OWNED_TEXT char *text = must_format("%s Options: %s.", summary, command->is_task ? "those of run" : flags);
    print_roff_entry(term, text);
}

bool print_manual(Error *error) {
    OWNED_JSON cJSON *families = worker_run_json("families", NULL, error);
    if (!families) return false;
    fputs(".TH LATENT 1 \"\" \"latentd " LATENT_VERSION "\"\n.nh\n.ad l\n"
          ".SH NAME\nlatent \\- run and queue jobs for multimodal generative models\n"
          ".SH SYNOPSIS\n.B latent\n.IR COMMAND \" [\" ARGUMENTS \"] [\" OPTIONS ]\n"
          ".SH COMMANDS\nAn ID is a job's, such as 17, or a batch's, such as b3.\n",
          stdout);
    for (const Command *command = COMMANDS; command->name; command++) print_command_entry(command);
    puts(".SH OPTIONS");
    for (int i = 0; i < OPTION_TOTAL; i++) print_option(print_roff_entry, &OPTIONS[i]);
    puts(".SH FIELDS\nEvery field of a job is a flag, and a key in job and batch files. A model may have other "
         "defaults.");
    const cJSON *family;
    cJSON_ArrayForEach (family, families) print_tasks(print_roff_entry, family, NULL);
    puts(".SH ENVIRONMENT");
    print_roff_entry("LATENT_MODEL", "the model of a job that names none");
    print_roff_entry("HF_HOME, HF_HUB_CACHE, HF_TOKEN, HF_TOKEN_PATH, HF_ENDPOINT, HF_HUB_OFFLINE",
                     "mean to pull what they mean to Hugging Face's own clients");
    print_roff_entry(
        "LATENT_SERVER",
        "the invitation of a daemon on another machine, or a file that holds it; it goes before LATENT_STATE");
    print_roff_entry("LATENT_SERVICE", "the state folder of the system's service (default: /var/lib/latentd)");
    print_roff_entry("LATENT_RECONNECT",
                     "how long to wait for a daemon that has gone, or does not answer, to come back (default: 30 s)");
    print_roff_entry("NO_COLOR", "shows no pictures on the terminal");
    printf(".SH EXIT STATUS\n%s\n.SH EXAMPLES\n.nf\n", EXIT_STATUS);
    print_roff_text(EXAMPLES);
    puts(".fi\n.SH SEE ALSO\n.BR latentd (1)");
    return true;
}
