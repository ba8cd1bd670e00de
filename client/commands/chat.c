// `latent chat`: reads messages and slash commands, and passes them to the session.
#include <ctype.h>
#include <errno.h>
#include <signal.h>
#include <string.h>

#include "client/chat/line_editor.h"
#include "client/chat/session.h"
#include "client/commands/commands.h"
#include "client/job/blank_text.h"
#include "proto/util/file.h"
#include "proto/util/spelling.h"

enum { SHOWN_TURNS = 6 }; // of a conversation that is continued

static ChatAction show_help, leave;

static const struct {
    const char *name, *operand;
    ChatAction *act;
    const char *help; // NULL for another name of the command before
} SLASH_COMMANDS[] = {
    {"image", "FILE...", chat_attach, "attach pictures to your next message"},
    {"imagine", "PROMPT", chat_imagine, "draw, save and attach a picture; fields may follow, as in --seed 7 -o a.png"},
    {"retry", NULL, chat_retry, "answer your last message again"},
    {"undo", NULL, chat_undo, "take back the attached pictures, or else your last message and its answer"},
    {"new", NULL, chat_restart, "begin a new conversation with the same settings"},
    {"clear", NULL, chat_restart, NULL},
    {"help", NULL, show_help, "show this"},
    {"?", NULL, show_help, NULL},
    {"bye", NULL, leave, "leave, as Ctrl-D does; `latent chat --continue` goes on"},
    {"exit", NULL, leave, NULL},
    {"quit", NULL, leave, NULL},
};

static bool show_help(Chat *chat, const char *text, Error *error) {
    (void)chat, (void)text, (void)error;
    for (int i = 0; i < COUNT_OF(SLASH_COMMANDS); i++) {
        const char *operand = SLASH_COMMANDS[i].operand;
        OWNED_TEXT char *form = must_format("/%s %s", SLASH_COMMANDS[i].name, operand ? operand : "");
        if (SLASH_COMMANDS[i].help) fprintf(stderr, "  %-16s %s\n", form, SLASH_COMMANDS[i].help);
    }
    fputs("Ctrl-C stops an answer. Put \"\"\" around a message of several lines.\n", stderr);
    return true;
}

static bool leave(Chat *chat, const char *text, Error *error) {
    (void)text, (void)error;
    chat->is_over = true;
    return true;
}

// A line such as "/etc/hosts is what?" is a message.
static bool obey(Chat *chat, const char *line, Error *error) {
    int length = *line == '/' ? (int)strspn(line + 1, "abcdefghijklmnopqrstuvwxyz?") : 0;
    if (length == 0 || (line[1 + length] && !isspace((unsigned char)line[1 + length])))
        return chat_send(chat, line, error);
    OWNED_TEXT char *name = must_format("%.*s", length, line + 1);
    OWNED_TEXT char *rest = text_trimmed(line + 1 + length, strlen(line + 1 + length));
    Suggestion suggestion = {.typed = name};
    for (int i = 0; i < COUNT_OF(SLASH_COMMANDS); i++) {
        const char *operand = SLASH_COMMANDS[i].operand;
        suggestion_consider(&suggestion, SLASH_COMMANDS[i].name);
        if (strcmp(name, SLASH_COMMANDS[i].name) != 0) continue;
        if (!operand != !*rest) return refuse(error, "the form is /%s %s", name, operand ? operand : "alone");
        return SLASH_COMMANDS[i].act(chat, rest, error);
    }
    if (suggestion.name) return refuse(error, "there is no command /%.60s; did you mean /%s?", name, suggestion.name);
    return refuse(error, "there is no command /%.60s; /help lists them, and a space before it makes it a message",
                  name);
}

static void show_turn(const cJSON *turn) {
    OWNED_TEXT char *text = text_escape(turn_text(turn), strlen(turn_text(turn)), ESCAPE_BUT_LAYOUT);
    bool is_users = json_text_is(turn, "role", "user");
    fputs(is_users ? ">>> " : "", stderr);
    for (int i = turn_picture_count(turn); i > 0; i--) fputs("[picture] ", stderr);
    fprintf(stderr, "%s\n%s", text, is_users ? "" : "\n");
}

static void greet(const Chat *chat) {
    OWNED_TEXT char *model = text_escape(chat->spec.model, strlen(chat->spec.model), ESCAPE_ALL);
    fprintf(stderr, "Chatting with %s. %s%s/help lists commands, and Ctrl-D leaves.\n\n", model,
            chat_can(chat, "ask", "images") ? "/image attaches a picture, " : "",
            chat_can(chat, "imagine", NULL) ? "/imagine draws one, " : "");
    const cJSON *turns = json_get(chat->conversation.job, "messages");
    int earlier = max_int(cJSON_GetArraySize(turns) - SHOWN_TURNS, 0);
    if (earlier > 0) fprintf(stderr, "(%d earlier message%s)\n\n", earlier, plural(earlier));
    for (const cJSON *turn = cJSON_GetArrayItem(turns, earlier); turn; turn = turn->next) show_turn(turn);
}

// A person reads an error and goes on. A script must not, since its later lines rest on the earlier ones.
static bool settle(const Chat *chat, const Error *problem, bool is_interactive, Error *error) {
    if (chat->is_over || !is_interactive) {
        error_forward(error, problem);
        return !chat->is_over && error->kind == ERROR_NONE;
    }
    bool is_too_long = strstr(problem->text, "model's context") || strcmp(problem->field, "messages") == 0;
    if (problem->kind != ERROR_NONE && problem->kind != ERROR_INTERRUPTED)
        log_line("%s%s", problem->text, is_too_long ? " (/undo or /new makes room)" : "");
    fputc('\n', stderr);
    return true;
}

static void converse(Chat *chat, LineEditor *editor, Error *error) {
    bool is_interactive = line_editor_is_interactive(editor);
    if (is_interactive && !chat->arguments.options[OPTION_QUIET]) greet(chat);
    Error problem = {0};
    if (chat->first_message) {
        chat_send(chat, chat->first_message, &problem);
        if (!settle(chat, &problem, is_interactive, error)) return;
    }
    for (;;) {
        OWNED_TEXT char *line = line_editor_read(editor, error);
        if (!line) return;
        if (text_is_blank(line)) continue;
        problem = (Error){0};
        obey(chat, line, &problem);
        if (!settle(chat, &problem, is_interactive, error)) return;
    }
}

bool command_chat(const Arguments *arguments, Error *error) {
    if (signal(SIGPIPE, SIG_IGN) == SIG_ERR) return fault(error, "cannot set up signals: %s", strerror(errno));
    Chat chat;
    LineEditor *editor = NULL;
    if (chat_open(&chat, arguments, error)) {
        OWNED_TEXT char *history = path_from(chat.chats, "history.jsonl");
        if (line_editor_open(&editor, history, error)) converse(&chat, editor, error);
    }
    line_editor_close(editor);
    chat_close(&chat);
    return error->kind == ERROR_NONE;
}
