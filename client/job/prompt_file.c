#include "client/job/prompt_file.h"

#include <stdlib.h>
#include <string.h>

#include "client/base/subprocess.h"
#include "client/job/blank_text.h"
#include "client/job/text_file.h"
#include "proto/job/types/contents.h"
#include "proto/util/file.h"
#include "proto/wire/message.h"

static cJSON *read_book(const TextFile *file, Error *error) {
    OWNED_JSON cJSON *book = worker_feed_json("book", file->name, (struct iovec){file->text, file->size}, error);
    return book && !error_from_json(book, error) ? json_move(&book) : NULL;
}

// An EPUB's first entry is its media type, stored as it is. Files that were zipped by hand have only their name.
static bool looks_like_epub(const TextFile *file) {
    enum { HEAD_BYTES = 200 };
    static const char TYPE[] = "application/epub+zip";
    return strcasecmp(path_extension(file->name), ".epub") == 0 ||
           memmem(file->text, file->size < HEAD_BYTES ? file->size : HEAD_BYTES, TYPE, strlen(TYPE));
}

static bool read_file(TextFile *file, const char *path, const char *encoding, PromptUse use, cJSON **book,
                      Error *error) {
    size_t limit = use == PROMPT_AS_TEXT ? MAX_PROMPT_FILE_BYTES : MAX_BOOK_FILE_BYTES;
    if (!text_file_load(file, path, limit, error)) return false;
    bool is_archive = text_starts_with(file->text, "PK\3\4") &&
                      (use == PROMPT_AS_BOOK || (use == PROMPT_AS_BOOK_IF_EPUB && looks_like_epub(file)));
    if (is_archive && encoding)
        return refuse(error, "%s is an archive, whose files name their own encodings; leave out --encoding",
                      file->name);
    if (!is_archive && file->size > MAX_PROMPT_FILE_BYTES)
        return refuse(error, "%s is larger than the limit of %d MB", file->name, MAX_PROMPT_FILE_BYTES >> 20);
    // HTML may name its own encoding.
    bool may_be_html = use == PROMPT_AS_BOOK && !encoding && file->text[strspn(file->text, " \t\r\n")] == '<';
    if (!is_archive && !may_be_html) {
        const char *remedy =
            use == PROMPT_AS_BOOK ? "save it as EPUB, Markdown, HTML or plain text" : "save it as plain text";
        if (!text_file_decode(file, encoding, remedy, error)) return false;
        if (text_is_blank(file->text)) return refuse(error, "%s holds no text for the prompt", file->name);
        text_file_drop_blank_end(file);
    }
    if (is_archive || use == PROMPT_AS_BOOK) *book = read_book(file, error);
    return error->kind == ERROR_NONE;
}

bool prompt_file_read(const Arguments *arguments, PromptUse use, cJSON **book, Error *error) {
    TextFile file;
    bool is_read =
        read_file(&file, arguments->options[OPTION_PROMPT_FILE], arguments->options[OPTION_ENCODING], use, book, error);
    OWNED_TEXT char *text = file.text;
    if (is_read) cJSON_AddStringToObject(arguments->fields, "prompt", json_text(*book, "prompt", text));
    return is_read;
}

bool prompt_file_read_again(const Arguments *arguments, cJSON **book, Error *error) {
    OWNED_TEXT char *text = must_copy(json_text(arguments->fields, "prompt", ""));
    *book = read_book(&(TextFile){text, strlen(text), text_file_name(arguments->options[OPTION_PROMPT_FILE])}, error);
    json_set_copy(arguments->fields, "prompt", json_get(*book, "prompt"));
    return *book != NULL;
}

cJSON *prompt_file_read_book(const char *path, const char *encoding, Error *error) {
    TextFile file;
    cJSON *book = NULL;
    read_file(&file, path, encoding, PROMPT_AS_BOOK, &book, error);
    free(file.text);
    return book;
}
