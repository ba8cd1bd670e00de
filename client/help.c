// --help. A task's fields come from the same description that checks them.
#include <stdio.h>
#include <string.h>

#include "client/child.h"
#include "client/commands.h"
#include "proto/field.h"
#include "proto/job.h"
#include "proto/message.h"
#include "proto/text.h"

static const char OVERVIEW[] =
    "Usage: latent COMMAND [PROMPT] [OPTIONS]\n"
    "\n"
    "  imagine       draw a picture from text\n"
    "  ask           answer a question, about pictures or not\n"
    "  reconstruct   pass a picture through a model's autoencoder and back\n"
    "  run           any of these, from --job FILE or with --task\n"
    "  inspect       show what a model folder holds\n"
    "\n"
    "  latent imagine \"a dog on the left and a cat on the right\" --model DIR -o out.png\n"
    "  latent ask \"What is in the picture?\" --image out.png --model DIR\n"
    "\n"
    "A job runs on your latentd if there is one, and otherwise on a private one that ends with it.\n"
    "`latent COMMAND --help` lists a command's options; `latent --version` prints the version.\n"
    "Exit status: 0 done, 1 the job or the connection failed, 2 bad usage or input, 130 interrupted.\n";

static const char RUN_OPTIONS[] =
    "Options:\n"
    "  -m, --model NAME|DIR     a model's folder, or the name of one in the daemon's --models\n"
    "  -o, --output FILE|DIR/   where to save the result; - is standard output. Without it, text and\n"
    "                           piped pictures go to standard output, and other pictures are saved here\n"
    "  --job FILE               fields as JSON; its paths are relative to it, and flags override it\n"
    "  --precision NAME         auto, bf16 or f32 (default: auto, which is bf16)\n"
    "  --kernels NAME           auto, avx512bf16, avx2 or portable (default: $LATENT_KERNELS, or auto)\n"
    "  --threads N              cores for a private daemon (default: $LATENT_THREADS, or all)\n"
    "  --state DIR              the daemon's state folder (default: $LATENT_STATE, or ~/.local/state/latentd)\n"
    "  --report FILE            save the job's settings and its time per stage, as JSON\n"
    "  --trace FILE             save intermediate tensors, as safetensors\n"
    "  --noise FILE             take the random draws from a safetensors file\n"
    "  -q, --quiet              show no progress\n"
    "  -h, --help               show this; with --model, that model's own defaults\n";

static const char INSPECT_HELP[] =
    "Usage: latent inspect NAME|DIR [--json]\n"
    "\n"
    "Shows a model's family, tasks, weights by role, and the tensors that it lacks or that nothing reads.\n"
    "Exits with 2 if the model cannot run.\n";

void print_overview(void) {
    fputs(OVERVIEW, stdout);
}

static void print_field(const cJSON *field) {
    OWNED_TEXT char *flag = must_copy(json_text(field, "flag", field->string));
    for (char *underscore = flag; (underscore = strchr(underscore, '_'));) *underscore = '-';
    OWNED_TEXT char *range = field_range_text(field);
    OWNED_TEXT char *fallback =
        json_get(field, "default") ? cJSON_PrintUnformatted(json_get(field, "default")) : must_copy("");
    OWNED_TEXT char *safe_fallback = text_escape(fallback, strlen(fallback), ESCAPE_ALL);
    const char *label = *fallback ? "; default: " : json_flag(field, "required") ? "; required" : "";
    printf("  --%-22s %s\n%27s(%s%s%s)\n", flag, json_text(field, "help", ""), "", range, label, safe_fallback);
}

static void print_tasks(const cJSON *description, const char *command) {
    const cJSON *tasks = json_get(description, "tasks"), *task;
    cJSON_ArrayForEach (task, tasks) {
        if (strcmp(command, "run") != 0 && strcmp(command, task->string) != 0) continue;
        printf("Task %s, family %s. %s\n", task->string, json_text(description, "family", ""),
               json_text(task, "help", ""));
        const cJSON *fields = json_get(task, "fields"), *field;
        cJSON_ArrayForEach (field, fields) print_field(field);
        putchar('\n');
    }
    const char *note = json_text(description, "note", "");
    OWNED_TEXT char *safe_note = text_escape(note, strlen(note), ESCAPE_BUT_LAYOUT);
    if (*note) printf("%s\n\n", safe_note);
}

static cJSON *describe_for_help(const Arguments *arguments, Error *error) {
    if (!arguments->model) return ask_worker("families", NULL, error);
    OWNED_JSON cJSON *description = describe_locally(arguments->model, error);
    if (!description || error_from_json(description, error)) return NULL;
    if (strcmp(arguments->command, "run") != 0 && !job_find_task(description, arguments->command, error)) return NULL;
    cJSON *descriptions = cJSON_CreateArray();
    cJSON_AddItemToArray(descriptions, json_move(&description));
    return descriptions;
}

bool print_command_help(const Arguments *arguments, Error *error) {
    const char *command = arguments->command;
    if (strcmp(command, "inspect") == 0) {
        fputs(INSPECT_HELP, stdout);
        return true;
    }
    OWNED_JSON cJSON *descriptions = describe_for_help(arguments, error);
    if (!descriptions) return false;
    const char *operand = strcmp(command, "run") == 0           ? "[PROMPT] --task TASK|--job FILE"
                          : strcmp(command, "reconstruct") == 0 ? "PICTURE"
                                                                : "PROMPT";
    printf("Usage: latent %s %s --model NAME|DIR [FIELDS] [OPTIONS]\n\n", command, operand);
    const cJSON *description;
    cJSON_ArrayForEach (description, descriptions) print_tasks(description, command);
    fputs(RUN_OPTIONS, stdout);
    return true;
}
