#include "client/text_file.h"

#include <string.h>
#include <unistd.h>

#include "proto/file.h"
#include "proto/text.h"

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

// Files that were joined have a byte order mark at the start of each part.
static void tidy_lines(TextFile *file) {
    char *to = file->text;
    for (const char *from = file->text; *from; from++) {
        if ((to == file->text || to[-1] == '\n') && strncmp(from, BYTE_ORDER_MARK, 3) == 0)
            from += 2;
        else if (*from != '\r' || from[1] != '\n')
            *to++ = *from == '\r' ? '\n' : *from;
    }
    *to = '\0';
    file->size = (size_t)(to - file->text);
}

bool text_file_read(TextFile *file, const char *path, size_t size_limit, const char *remedy, Error *error) {
    bool is_piped = strcmp(path, "-") == 0;
    *file = (TextFile){.name = is_piped ? "standard input" : path};
    file->text = is_piped ? descriptor_read(STDIN_FILENO, file->name, size_limit, &file->size, error)
                          : file_read(path, size_limit, &file->size, error);
    if (!file->text) return false;
    if (text_starts_with(file->text, "PK\3\4")) return refuse(error, "%s is %s", file->name, remedy);
    if (!text_check(file->text, file->size, file->name, error)) return false;
    tidy_lines(file);
    return true;
}
