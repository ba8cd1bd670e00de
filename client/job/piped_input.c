#include "client/job/piped_input.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/job/blank_text.h"
#include "client/job/text_file.h"

enum { SILENCE_MS = 2000 };

static bool is_same_file(const char *path, const struct stat *input) {
    struct stat status;
    return path && stat(path, &status) == 0 && status.st_dev == input->st_dev && status.st_ino == input->st_ino;
}

// Whether an option reads standard input, as in `--image /dev/stdin`.
static bool is_taken(const Arguments *arguments, const struct stat *input) {
    const char *prompt_file = arguments->options[OPTION_PROMPT_FILE];
    if (prompt_file && (strcmp(prompt_file, "-") == 0 || is_same_file(prompt_file, input))) return true;
    const cJSON *flag;
    cJSON_ArrayForEach (flag, arguments->fields)
        if (is_same_file(flag->valuestring, input)) return true;
    return false;
}

static bool is_inherited(const struct stat *input) {
    OWNED_TEXT char *parent_input = must_format("/proc/%d/fd/0", getppid());
    return is_same_file(parent_input, input);
}

// A pipe that nobody will write to cannot be told from one whose writer is slow. Going on without the latter would
// answer another question than was asked, so both are waited for.
static bool explain_silence(Error *error) {
    int ready = poll(&(struct pollfd){STDIN_FILENO, .events = POLLIN}, 1, SILENCE_MS);
    if (ready < 0) return fault(error, "cannot wait for standard input: %s", strerror(errno));
    if (ready == 0) log_line("waiting for standard input, which joins the prompt; add </dev/null if there is none");
    return true;
}

char *piped_input_read(const Arguments *arguments, Error *error) {
    struct stat input;
    if (fstat(STDIN_FILENO, &input) != 0) {
        fault(error, "cannot read standard input: %s", strerror(errno));
        return NULL;
    }
    bool is_stream = S_ISFIFO(input.st_mode) || S_ISSOCK(input.st_mode);
    bool is_unread_file = S_ISREG(input.st_mode) && lseek(STDIN_FILENO, 0, SEEK_CUR) == 0;
    if (!(is_stream || is_unread_file) || is_taken(arguments, &input)) return NULL;
    bool has_prompt = arguments->operand_count > 0 || cJSON_GetObjectItem(arguments->fields, "prompt") ||
                      cJSON_GetObjectItem(arguments->fields, "messages");
    bool may_be_for_others = has_prompt && is_inherited(&input), is_quiet = arguments->options[OPTION_QUIET];
    if ((may_be_for_others || !is_quiet) && !explain_silence(error)) return NULL;
    TextFile file;
    bool is_read = text_file_read(&file, "-", arguments->options[OPTION_ENCODING], MAX_PROMPT_FILE_BYTES,
                                  "only text joins the prompt, and a picture is given with --image", error);
    OWNED_TEXT char *text = file.text;
    if (!is_read || text_is_blank(text)) return NULL;
    if (may_be_for_others) log_line("standard input has joined the prompt; in a loop that reads it, add </dev/null");
    text_file_drop_blank_end(&file);
    return must_copy(text);
}
