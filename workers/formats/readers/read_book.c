// The book reader. It prints a job's fields as JSON, then a NUL, and then the file of the book's cover if it has one.
#include <string.h>

#include "workers/formats/readers/book/book_file.h"
#include "workers/formats/readers/process.h"

enum { ALLOWED_SECONDS = 10 };

int main(int argc, char **argv) {
    Error error = {0};
    InputFile file;
    if (!process_begin(argc, argv, &file, &error) || !process_raise_limits(0, ALLOWED_SECONDS, &error))
        return process_end(&error);
    Buffer cover;
    OWNED_JSON cJSON *fields = book_file_read(file, &cover, &error);
    OWNED_TEXT char *text = fields ? cJSON_PrintUnformatted(fields) : NULL;
    if (text && process_print(text, strlen(text) + 1, &error)) process_print(cover.bytes, cover.size, &error);
    buffer_clear(&cover);
    return process_end(&error);
}
