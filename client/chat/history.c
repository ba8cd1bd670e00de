#include "client/chat/history.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/chat/conversation.h"
#include "proto/util/file.h"

enum { MAX_FILE_BYTES = 256 << 20 };

static void shorten(const char *path, char *text, size_t size, Error *error) {
    char *start = text + size;
    for (int lines = 0; start && lines <= HISTORY_ENTRIES; lines++) start = memrchr(text, '\n', (size_t)(start - text));
    if (start) chats_save_file(path, (struct iovec){start + 1, size - (size_t)(start + 1 - text)}, error);
}

StringList history_read(const char *path) {
    StringList entries = {0};
    Error error = {0};
    size_t size;
    OWNED_TEXT char *text = file_exists(path) ? file_read(path, MAX_FILE_BYTES, &size, &error) : NULL;
    int damaged = 0;
    for (const char *line = text, *end; text && line < text + size; line = end + 1) {
        end = strchrnul(line, '\n');
        OWNED_JSON cJSON *entry = cJSON_ParseWithLength(line, (size_t)(end - line));
        if (cJSON_IsString(entry) && utf8_is_valid(entry->valuestring, strlen(entry->valuestring)))
            string_list_add(&entries, entry->valuestring);
        else if (end > line)
            damaged++;
    }
    if (damaged) log_line("passing over %d damaged line%s of %s", damaged, plural(damaged), path);
    if (entries.count >= 2 * HISTORY_ENTRIES) shorten(path, text, size, &error);
    if (error.kind != ERROR_NONE) log_line("%s", error.text);
    return entries;
}

// A last line that a crash has cut short must not swallow the next entry.
static bool ends_in_open_line(int descriptor) {
    off_t size = lseek(descriptor, 0, SEEK_END);
    char last;
    return size > 0 && pread(descriptor, &last, 1, size - 1) == 1 && last != '\n';
}

bool history_append(const char *path, const char *entry) {
    Error error = {0};
    int descriptor = open(path, O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (descriptor >= 0) {
        OWNED_JSON cJSON *json = cJSON_CreateString(entry);
        OWNED_TEXT char *quoted = cJSON_PrintUnformatted(json);
        OWNED_TEXT char *line = must_format("%s%s\n", ends_in_open_line(descriptor) ? "\n" : "", quoted);
        descriptor_write(descriptor, line, strlen(line), path, &error);
    }
    if (descriptor < 0 || close(descriptor) != 0) fault(&error, "cannot write %s: %s", path, strerror(errno));
    if (error.kind != ERROR_NONE) log_line("%s", error.text);
    return error.kind == ERROR_NONE;
}
