// libedit's own reader and signal handlers are not used, since they miss a signal that comes between two reads. Here
// the input and a signalfd are polled together.
#include "client/chat/line_editor.h"

#include <errno.h>
#include <histedit.h>
#include <locale.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "client/chat/history.h"
#include "client/terminal/screen.h"
#include "proto/util/buffer.h"
#include "proto/util/encoding.h"

#define QUOTES "\"\"\""
// In a terminal's bracketed paste mode, pasted text comes between PASTE_START and PASTE_END.
#define PASTE_MODE_ON "\033[?2004h"
#define PASTE_MODE_OFF "\033[?2004l"
#define PASTE_START "\033[200~"
#define PASTE_END "\033[201~"
enum { MAX_MESSAGE_BYTES_TYPED = 1 << 20, REPLACEMENT_CHARACTER = 0xFFFD };

struct LineEditor {
    EditLine *terminal; // NULL if there is none
    History *history;
    char *history_path; // NULL once it has failed
    const char *prompt;
    int signals;
    bool is_discarded; // by Ctrl-C
    Error *error;      // of the current read
};

static LineEditor *editor_of(EditLine *terminal) {
    void *editor = NULL;
    el_get(terminal, EL_CLIENTDATA, &editor);
    return editor;
}

// Returns whether to go on reading.
static bool handle_signal(LineEditor *editor, int number) {
    if (number == SIGINT && editor->terminal) {
        editor->is_discarded = true;
    } else if (number == SIGINT || number == SIGTERM) {
        error_set(editor->error, ERROR_INTERRUPTED, "interrupted");
    } else if (number == SIGWINCH && editor->terminal) {
        el_resize(editor->terminal);
    } else if (editor->terminal) { // after Ctrl-Z, the shell has reset the terminal
        el_set(editor->terminal, EL_PREP_TERM, 0);
        el_set(editor->terminal, EL_PREP_TERM, 1);
        fputs(PASTE_MODE_ON "\r", stderr);
        el_set(editor->terminal, EL_REFRESH);
    }
    return number != SIGINT && number != SIGTERM;
}

static bool read_byte(LineEditor *editor, char *byte) {
    while (!editor->is_discarded && editor->error->kind == ERROR_NONE) {
        struct pollfd sources[] = {{editor->signals, .events = POLLIN}, {STDIN_FILENO, .events = POLLIN}};
        if (poll(sources, COUNT_OF(sources), -1) < 0 && errno != EINTR)
            return fault(editor->error, "cannot wait for standard input: %s", strerror(errno));
        struct signalfd_siginfo received;
        if (sources[0].revents && read(editor->signals, &received, sizeof received) > 0) {
            if (!handle_signal(editor, (int)received.ssi_signo)) return false;
        } else if (sources[1].revents) {
            ssize_t count = read(STDIN_FILENO, byte, 1);
            if (count >= 0) return count == 1;
            if (errno != EINTR && errno != EAGAIN)
                fault(editor->error, "cannot read standard input: %s", strerror(errno));
        }
    }
    return false;
}

static int read_character(EditLine *terminal, wchar_t *character) {
    mbstate_t state = {0};
    for (char byte; read_byte(editor_of(terminal), &byte);) {
        size_t size = mbrtowc(character, &byte, 1, &state);
        if (size == (size_t)-1) *character = REPLACEMENT_CHARACTER;
        if (size != (size_t)-2) return 1;
    }
    *character = L'\0';
    return 0;
}

static bool ends_with(const Buffer *text, const char *end) {
    size_t size = strlen(end);
    return text->size >= size && memcmp(text->bytes + text->size - size, end, size) == 0;
}

// Reads up to `end`, and returns what came before it as the caller's to free. Returns NULL if nothing is left to read.
static char *read_until(LineEditor *editor, const char *end, size_t *size) {
    Buffer text = {0};
    for (char byte; !ends_with(&text, end) && read_byte(editor, &byte);) {
        if (text.size >= MAX_MESSAGE_BYTES_TYPED)
            refuse(editor->error, "a line or a paste is larger than the limit of %d MB", MAX_MESSAGE_BYTES_TYPED >> 20);
        buffer_append(&text, &byte, 1, editor->error);
    }
    *size = text.size - (ends_with(&text, end) ? strlen(end) : 0);
    if (text.size == 0 || editor->error->kind != ERROR_NONE || !buffer_append(&text, "", 1, editor->error)) {
        buffer_clear(&text);
        return NULL;
    }
    text.bytes[*size] = '\0';
    return text.bytes;
}

static unsigned char insert_paste(EditLine *terminal, int key) {
    (void)key;
    size_t size;
    OWNED_TEXT char *pasted = read_until(editor_of(terminal), PASTE_END, &size);
    if (!pasted) return CC_ERROR;
    encoding_tidy_lines(pasted, &size);
    OWNED_TEXT char *valid = utf8_repair(pasted, size, NULL);
    return el_insertstr(terminal, valid) == 0 ? CC_REFRESH : CC_ERROR;
}

// Tab completes a file's name in a command, and is itself in a message.
static unsigned char complete(EditLine *terminal, int key) {
    const LineInfo *line = el_line(terminal);
    if (line->cursor > line->buffer && *line->buffer == '/') return _el_fn_complete(terminal, key);
    return el_insertstr(terminal, "\t") == 0 ? CC_REFRESH : CC_ERROR;
}

static const char *prompt_of(EditLine *terminal) {
    return editor_of(terminal)->prompt;
}

static bool open_terminal(LineEditor *editor, Error *error) {
    // libedit drops what its locale cannot spell, and all text here is UTF-8.
    if (!setlocale(LC_CTYPE, "C.UTF-8") && !setlocale(LC_CTYPE, ""))
        log_line("no locale is installed; type only ASCII");
    EditLine *terminal = editor->terminal = el_init("latent", stdin, stderr, stderr);
    editor->history = history_init();
    if (!terminal || !editor->history) return fault(error, "out of memory for the line editor");
    HistEvent event;
    history(editor->history, &event, H_SETSIZE, HISTORY_ENTRIES);
    history(editor->history, &event, H_SETUNIQUE, 1);
    OWNED_STRINGS StringList entries = history_read(editor->history_path);
    for (int i = 0; i < entries.count; i++) history(editor->history, &event, H_ENTER, entries.items[i]);
    el_set(terminal, EL_CLIENTDATA, editor);
    el_set(terminal, EL_EDITOR, "emacs");
    el_set(terminal, EL_PROMPT, prompt_of);
    el_set(terminal, EL_HIST, history, editor->history);
    el_wset(terminal, EL_GETCFN, read_character);
    el_set(terminal, EL_ADDFN, "latent-paste", "Insert pasted text", insert_paste);
    el_set(terminal, EL_ADDFN, "latent-complete", "Complete a file's name", complete);
    // Where libedit's keys differ from a shell's, these are the shell's.
    static const char *const keys[][2] = {{"^R", "em-inc-search-prev"},  {"^W", "ed-delete-prev-word"},
                                          {"^U", "vi-kill-line-prev"},   {"\033[3~", "ed-delete-next-char"},
                                          {"\033[1~", "ed-move-to-beg"}, {"\033[4~", "ed-move-to-end"},
                                          {"\033[1;5C", "em-next-word"}, {"\033[1;5D", "ed-prev-word"}};
    for (int i = 0; i < COUNT_OF(keys); i++) el_set(terminal, EL_BIND, keys[i][0], keys[i][1], NULL);
    el_source(terminal, NULL); // ~/.editrc is optional, and its `bind -v` resets every key
    el_set(terminal, EL_BIND, PASTE_START, "latent-paste", NULL);
    el_set(terminal, EL_BIND, "^I", "latent-complete", NULL);
    return true;
}

bool line_editor_open(LineEditor **editor, const char *history_path, Error *error) {
    LineEditor *opened = *editor = must_alloc(sizeof *opened);
    *opened = (LineEditor){.history_path = must_copy(history_path), .signals = -1};
    static const int numbers[] = {SIGINT, SIGTERM, SIGWINCH, SIGCONT};
    sigset_t signals;
    sigemptyset(&signals);
    for (int i = 0; i < COUNT_OF(numbers); i++) sigaddset(&signals, numbers[i]);
    if (sigprocmask(SIG_BLOCK, &signals, NULL) == 0)
        opened->signals = signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC);
    if (opened->signals < 0) return fault(error, "cannot catch signals: %s", strerror(errno));
    return !isatty(STDIN_FILENO) || !isatty(STDERR_FILENO) || open_terminal(opened, error);
}

void line_editor_close(LineEditor *editor) {
    if (!editor) return;
    if (editor->terminal) el_end(editor->terminal);
    if (editor->history) history_end(editor->history);
    if (editor->signals >= 0) close(editor->signals);
    free(editor->history_path);
    free(editor);
}

bool line_editor_is_interactive(const LineEditor *editor) {
    return editor->terminal != NULL;
}

static char *read_plain_line(LineEditor *editor) {
    size_t size;
    OWNED_TEXT char *line = read_until(editor, "\n", &size);
    if (!line || !text_check(line, size, "a line of standard input", editor->error)) return NULL;
    if (size > 0 && line[size - 1] == '\r') line[--size] = '\0';
    encoding_tidy_lines(line, &size);
    return must_copy(line);
}

static char *read_line(LineEditor *editor, const char *prompt) {
    if (!editor->terminal) return read_plain_line(editor);
    editor->prompt = prompt;
    bool has_paste_mode = screen_open(stderr).is_terminal;
    // libedit would leave canonical mode only after the prompt, and a Ctrl-D in between would be lost.
    el_set(editor->terminal, EL_PREP_TERM, 1);
    if (has_paste_mode) fputs(PASTE_MODE_ON, stderr);
    int count;
    const char *line = el_gets(editor->terminal, &count);
    if (has_paste_mode) fputs(PASTE_MODE_OFF, stderr);
    size_t size = line && count > 0 ? strlen(line) : 0;
    if (size > 0 && line[size - 1] == '\n') return utf8_repair(line, size - 1, NULL);
    fputs(editor->is_discarded ? "^C\n" : "\n", stderr);
    return NULL;
}

// Reads the rest of a message whose first line, `start`, came after the opening quotes.
static char *read_quoted(LineEditor *editor, const char *start) {
    Buffer text = {0};
    bool is_read = !*start || buffer_append(&text, start, strlen(start), editor->error);
    while (is_read && !ends_with(&text, QUOTES)) {
        OWNED_TEXT char *line = read_line(editor, "... ");
        is_read = line && (text.size == 0 || buffer_append(&text, "\n", 1, editor->error)) &&
                  (!*line || buffer_append(&text, line, strlen(line), editor->error));
    }
    if (!is_read && !editor->terminal) refuse(editor->error, "standard input ends before the closing " QUOTES);
    if (is_read) text.size -= strlen(ends_with(&text, "\n" QUOTES) ? "\n" QUOTES : QUOTES);
    char *message = is_read ? must_format("%.*s", (int)text.size, text.bytes) : NULL;
    buffer_clear(&text);
    return message;
}

static void remember(LineEditor *editor, const char *message) {
    HistEvent event;
    bool is_new = history(editor->history, &event, H_ENTER, message) != 0;
    if (!is_new || !editor->history_path || history_append(editor->history_path, message)) return;
    free(editor->history_path);
    editor->history_path = NULL;
}

char *line_editor_read(LineEditor *editor, Error *error) {
    editor->error = error;
    editor->is_discarded = false;
    OWNED_TEXT char *line = read_line(editor, ">>> ");
    bool is_quoted = line && text_starts_with(line, QUOTES) && !strstr(line + strlen(QUOTES), QUOTES);
    OWNED_TEXT char *quoted = is_quoted ? read_quoted(editor, line + strlen(QUOTES)) : NULL;
    const char *message = is_quoted ? quoted : line;
    if (editor->is_discarded) return must_copy("");
    if (message && *message && editor->terminal) remember(editor, message);
    return message ? must_copy(message) : NULL;
}
