#include "client/chat/session.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <wordexp.h>

#include "client/commands/run.h"
#include "client/job/request.h"
#include "client/terminal/thumbnail.h"
#include "proto/job/adapters.h"
#include "proto/job/field.h"
#include "proto/job/job.h"
#include "proto/util/file.h"

static const cJSON *task_named(const Chat *chat, const char *name) {
    return json_get(json_get(chat->spec.description, "tasks"), name);
}

bool chat_can(const Chat *chat, const char *task, const char *field) {
    return task_named(chat, task) && (!field || json_get(json_get(task_named(chat, task), "fields"), field));
}

static void remark(const Chat *chat, const char *text) {
    if (!chat->arguments.options[OPTION_QUIET]) fprintf(stderr, "%s\n", text);
}

static bool attach_file(Chat *chat, const char *path, bool is_shown, Error *error) {
    if (!chat_can(chat, "ask", "images"))
        return refuse(error, "%s reads no pictures; `latent pull` lists models that do, such as smolvlm",
                      chat->spec.model);
    struct iovec picture;
    OWNED_TEXT char *bytes = picture.iov_base = file_read(path, MAX_INPUT_BYTES, &picture.iov_len, error);
    if (!bytes) return false;
    Screen screen = screen_open(stderr);
    const char *const *options = chat->arguments.options;
    bool is_hidden = !is_shown || options[OPTION_QUIET] || options[OPTION_NO_PREVIEW] || !screen_has_pictures(&screen);
    if (!thumbnail_show(&screen, picture, is_hidden, error)) {
        error_prefix(error, path);
        return false;
    }
    if (!conversation_attach(&chat->conversation, path, picture, error)) return false;
    OWNED_TEXT char *name = text_escape(path, strlen(path), ESCAPE_ALL);
    OWNED_TEXT char *text = must_format("%s goes with your next message", name);
    remark(chat, text);
    return true;
}

// Moves the pictures out of the flags, since they belong to a message and not to the settings.
static bool attach_flags(Chat *chat, Error *error) {
    for (cJSON *flag = chat->arguments.fields->child, *next; flag; flag = next) {
        next = flag->next;
        if (!name_matches(flag->string, "image") && !name_matches(flag->string, "images")) continue;
        OWNED_JSON cJSON *taken = cJSON_DetachItemViaPointer(chat->arguments.fields, flag);
        if (!taken->valuestring) return refuse(error, "--image needs a value; see --help");
        if (!attach_file(chat, taken->valuestring, true, error)) return false;
    }
    return true;
}

// The flags are checked as a job's are. Only those that were given are kept, so that the model's defaults still apply.
static bool take_settings(Chat *chat, Error *error) {
    JobSpec *spec = &chat->spec;
    const cJSON *task = job_find_task(spec->description, "ask", error), *flag;
    bool has_prompt = cJSON_GetObjectItem(chat->arguments.fields, "prompt");
    OWNED_JSON cJSON *row = cJSON_CreateObject();
    if (!has_prompt) json_set_text(row, "prompt", "?");
    OWNED_JSON cJSON *built =
        task ? request_build_job(spec, &(JobParts){spec->description, task, .row = row}, error) : NULL;
    if (!built) return false;
    cJSON *job = chat->conversation.job;
    cJSON_ArrayForEach (flag, chat->arguments.fields) {
        const char *name = job_find_field(task, flag->string, error)->string;
        if (strcmp(name, "prompt") != 0) json_set_copy(job, name, json_get(json_get(built, "job"), name));
    }
    if (has_prompt) chat->first_message = must_copy(json_text(json_get(built, "job"), "prompt", ""));
    json_set_text(job, "task", "ask");
    json_set_text(job, "model", spec->model);
    cJSON_DeleteItemFromObjectCaseSensitive(job, "precision"); // a new preset replaces it
    json_set_text(job, "precision", spec->precision);
    json_free(&chat->arguments.fields);
    chat->arguments.fields = cJSON_CreateObject();
    return true;
}

// A saved conversation is a job file, so flags override it as they do with --job.
static bool read_spec(Chat *chat, Error *error) {
    const char **options = chat->arguments.options;
    if (!options[OPTION_CONTINUE]) return job_spec_read(&chat->spec, &chat->arguments, error);
    if (cJSON_GetObjectItem(chat->arguments.fields, "messages"))
        return refuse(error, "--continue and --messages each give a conversation; keep one");
    conversation_close(&chat->conversation);
    if (!conversation_open_latest(&chat->conversation, chat->chats, error)) return false;
    options[OPTION_JOB] = chat->continued_file = conversation_file(&chat->conversation);
    return job_spec_read(&chat->spec, &chat->arguments, error);
}

bool chat_open(Chat *chat, const Arguments *arguments, Error *error) {
    static const char *no_operands[] = {NULL};
    *chat = (Chat){.arguments = {arguments->command, no_operands, .fields = cJSON_Duplicate(arguments->fields, true)}};
    memcpy(chat->arguments.options, arguments->options, sizeof arguments->options);
    if (!(chat->chats = chats_folder_open(error))) return false;
    chat->conversation = conversation_new(chat->chats);
    if (arguments->operand_count > 0 && arguments->options[OPTION_MODEL])
        return refuse(error, "the model is given twice; keep one, and give a first message with --prompt");
    if (arguments->operand_count > 0) chat->arguments.options[OPTION_MODEL] = arguments->operands[0];
    if (!read_spec(chat, error)) return false;
    chat->is_connecting = true;
    return connection_open(&chat->connection, &chat->arguments, &(PrivateStore){.name = digest_random()}, error) &&
           job_spec_describe(&chat->spec, &chat->connection, error) && attach_flags(chat, error) &&
           take_settings(chat, error);
}

void chat_close(Chat *chat) {
    if (chat->is_connecting) connection_close(&chat->connection);
    if (chat->chats) conversation_close(&chat->conversation);
    job_spec_release(&chat->spec);
    json_free(&chat->arguments.fields);
    free(chat->chats);
    free(chat->continued_file);
    free(chat->first_message);
}

// Uploads expire, so each job sends its files again.
static bool run(Chat *chat, const Arguments *arguments, const char *task, const cJSON *fields, RunOutcome *outcome,
                Error *error) {
    JobSpec spec = chat->spec;
    OWNED_TEXT char *task_name = spec.task = must_copy(task);
    OWNED_JSON cJSON *file = spec.file = cJSON_Duplicate(fields, true);
    static const char *const settings[] = {"task", "model", "precision", "kernels"};
    for (int i = 0; i < COUNT_OF(settings); i++) cJSON_DeleteItemFromObject(file, settings[i]);
    spec.arguments = arguments;
    spec.file_name = "the conversation";
    spec.file_folder = chat->conversation.folder;
    spec.uploads = (Uploads){.connection = &chat->connection};
    run_in_chat(&chat->connection, &spec, outcome, error);
    uploads_release(&spec.uploads);
    chat->is_over = chat->connection.last_signal == SIGTERM || !connection_renew(&chat->connection, error);
    return error->kind == ERROR_NONE;
}

static void commit(Chat *chat, cJSON **job) {
    Error problem = {0};
    if (!conversation_commit(&chat->conversation, job, &problem))
        log_line("the conversation is not saved: %s", problem.text);
}

// Returns whether the conversation has gained an answer, which it may have in spite of an error.
static bool answer(Chat *chat, cJSON **job, Error *error) {
    RunOutcome outcome = {0};
    bool is_done = run(chat, &chat->arguments, "ask", *job, &outcome, error);
    OWNED_TEXT char *text = outcome.text;
    free(outcome.saved_path);
    if (!text || !(is_done || error->kind == ERROR_INTERRUPTED)) return false;
    if (!isatty(STDOUT_FILENO)) descriptor_write(STDOUT_FILENO, "\n", 1, "to standard output", error);
    turns_add(*job, "assistant", text, NULL);
    commit(chat, job);
    return true;
}

static void detach_all(Chat *chat) {
    json_free(&chat->conversation.attached);
    chat->conversation.attached = cJSON_CreateArray();
}

bool chat_send(Chat *chat, const char *text, Error *error) {
    OWNED_JSON cJSON *job = cJSON_Duplicate(chat->conversation.job, true);
    turns_add(job, "user", text, chat->conversation.attached);
    if (answer(chat, &job, error)) detach_all(chat);
    return error->kind == ERROR_NONE;
}

bool chat_retry(Chat *chat, const char *text, Error *error) {
    (void)text;
    OWNED_JSON cJSON *job = cJSON_Duplicate(chat->conversation.job, true);
    if (!turns_drop_answer(job)) return refuse(error, "there is no message to answer again");
    answer(chat, &job, error);
    return error->kind == ERROR_NONE;
}

bool chat_undo(Chat *chat, const char *text, Error *error) {
    (void)text;
    if (chat->conversation.attached->child) {
        detach_all(chat);
        remark(chat, "no picture goes with your next message");
        return true;
    }
    OWNED_JSON cJSON *job = cJSON_Duplicate(chat->conversation.job, true);
    if (!turns_drop_answer(job)) return refuse(error, "there is no message to take back");
    turns_drop_last(job);
    commit(chat, &job);
    remark(chat, "took back your last message and its answer");
    return true;
}

bool chat_restart(Chat *chat, const char *text, Error *error) {
    (void)text, (void)error;
    Conversation fresh = conversation_new(chat->chats);
    json_merge(fresh.job, chat->conversation.job);
    cJSON_DeleteItemFromObjectCaseSensitive(fresh.job, "messages");
    cJSON_DeleteItemFromObjectCaseSensitive(fresh.job, "images");
    conversation_close(&chat->conversation);
    chat->conversation = fresh;
    remark(chat, "this is a new conversation");
    return true;
}

// Splits as a shell would, with quotes, ~ and patterns, but runs nothing. Free the words only after a success.
static bool split_words(const char *text, wordexp_t *words, Error *error) {
    return wordexp(text, words, WRDE_NOCMD) == 0 ||
           refuse(error, "cannot split %.200s into words; put single quotes around each that has spaces or punctuation",
                  text);
}

bool chat_attach(Chat *chat, const char *text, Error *error) {
    if (file_exists(text)) return attach_file(chat, text, true, error);
    wordexp_t words;
    if (!split_words(text, &words, error)) return false;
    if (words.we_wordc == 0) refuse(error, "there is no file %.200s", text);
    for (size_t i = 0; i < words.we_wordc && error->kind == ERROR_NONE; i++)
        attach_file(chat, words.we_wordv[i], true, error);
    wordfree(&words);
    return error->kind == ERROR_NONE;
}

static bool draw(Chat *chat, Arguments *arguments, const char *prompt, Error *error) {
    const char *output = arguments->options[OPTION_OUTPUT];
    memcpy(arguments->options, chat->arguments.options, sizeof arguments->options);
    arguments->options[OPTION_OUTPUT] = output ? output : "./";
    arguments->operands[arguments->operand_count++] = prompt;
    OWNED_JSON cJSON *fields = cJSON_CreateObject();
    static const char *const shared[] = {ADAPTERS_FIELD, "preset"};
    for (int i = 0; i < COUNT_OF(shared); i++)
        if (chat_can(chat, "imagine", shared[i]))
            json_set_copy(fields, shared[i], json_get(chat->conversation.job, shared[i]));
    RunOutcome outcome = {0};
    bool is_done = run(chat, arguments, "imagine", fields, &outcome, error);
    OWNED_TEXT char *path = outcome.saved_path;
    free(outcome.text);
    return is_done && (!path || !chat_can(chat, "ask", "images") || attach_file(chat, path, false, error));
}

// The prompt needs no quotes. It ends where the first flag begins.
static const char *find_flags(const char *text) {
    for (const char *at = text; (at = strstr(at, " -")); at++)
        if (text_starts_with(at, " -o ") || (at[2] == '-' && at[3] >= 'a' && at[3] <= 'z')) return at;
    return text + strlen(text);
}

bool chat_imagine(Chat *chat, const char *text, Error *error) {
    static const Command command = {"imagine", "PROMPT", .options = UINT64_C(1) << OPTION_OUTPUT, .takes_job = true,
                                    .is_task = true};
    if (!chat_can(chat, "imagine", NULL))
        return refuse(error, "%s does not draw; chat with a model that does, such as starter or harmon-0.5b",
                      chat->spec.model);
    if (text_starts_with(text, "--") || text_starts_with(text, "-o "))
        return refuse(error, "the prompt goes first, as in /imagine a fox --seed 7");
    const char *flags = find_flags(text);
    OWNED_TEXT char *prompt = must_format("%.*s", (int)(flags - text), text);
    wordexp_t words;
    if (!split_words(flags, &words, error)) return false;
    Arguments arguments;
    if (arguments_parse(&arguments, &command, (int)words.we_wordc, words.we_wordv, error) &&
        (!arguments.options[OPTION_HELP] || refuse(error, "`latent imagine --help` lists the fields")))
        draw(chat, &arguments, prompt, error);
    arguments_release(&arguments);
    wordfree(&words);
    return error->kind == ERROR_NONE;
}
