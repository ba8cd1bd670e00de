#include "client/job/text_file.h"

#include <magic.h>
#include <string.h>
#include <unistd.h>

#include "client/job/blank_text.h"
#include "proto/util/encoding.h"
#include "proto/util/file.h"
#include "proto/util/text.h"

// Returns libmagic's description of the file up to the first comma, or NULL. The caller frees it.
static char *ask_libmagic(const TextFile *file, int flags) {
    magic_t magic = magic_open(flags);
    if (!magic) return NULL;
    const char *answer = magic_load(magic, NULL) == 0 ? magic_buffer(magic, file->text, file->size) : NULL;
    char *copy = answer ? must_format("%.*s", (int)strcspn(answer, ","), answer) : NULL;
    magic_close(magic);
    return copy;
}

// Names the file's format. Returns NULL for plain text and for formats that libmagic does not know. The caller frees
// the name.
static char *name_other_format(const TextFile *file, const char *encoding) {
    if (text_starts_with(file->text, "{\\rtf")) return must_copy("RTF");
    if (text_starts_with(file->text, "%PDF-")) return must_copy("PDF");
    // libmagic is not asked about valid text, because a prompt may start with the few letters of a signature. Nor is it
    // asked about UTF-16, which looks binary without a byte order mark.
    bool is_wide = encoding && (strstr(encoding, "16") || strstr(encoding, "32"));
    if (is_wide || encoding_is_marked(file->text, file->size) ||
        (utf8_is_valid(file->text, file->size) && strlen(file->text) == file->size))
        return NULL;
    OWNED_TEXT char *charset = ask_libmagic(file, MAGIC_MIME_ENCODING), *format = ask_libmagic(file, MAGIC_NONE);
    bool is_known = charset && format && strcmp(charset, "binary") == 0 && strcmp(format, "data") != 0;
    if (is_known) return must_copy(format);
    return text_starts_with(file->text, "PK\3\4") ? must_copy("an office document or an archive") : NULL;
}

// Checks that every line is UTF-8. If some non-ASCII lines are valid, another --encoding would garble them, so the
// advice differs.
static bool check_lines(const TextFile *file, Error *error) {
    int first_bad = 0, first_beyond_ascii = 0, line = 1;
    for (const char *at = file->text, *end; at < file->text + file->size; at = end + 1, line++) {
        end = strchrnul(at, '\n');
        if (!*end && end < file->text + file->size)
            return refuse(error,
                          "%s is not UTF-8 text: line %d holds a zero byte. If it is UTF-16 with no byte order mark, "
                          "give --encoding utf-16le or --encoding utf-16be",
                          file->name, line);
        bool is_valid = utf8_is_valid(at, (size_t)(end - at));
        if (!is_valid && !first_bad) first_bad = line;
        for (; is_valid && !first_beyond_ascii && at < end; at++)
            if (*at & 0x80) first_beyond_ascii = line;
    }
    if (first_bad && first_beyond_ascii)
        return refuse(error,
                      "%s is not UTF-8 text at line %d, though line %d is; mend the line, or if the whole file has "
                      "another encoding, name that with --encoding",
                      file->name, first_bad, first_beyond_ascii);
    return !first_bad || refuse(error,
                                "%s is not UTF-8 text at line %d; save it as UTF-8, or name its encoding with "
                                "--encoding, such as cp1252, macintosh, gbk or shift_jis",
                                file->name, first_bad);
}

const char *text_file_name(const char *path) {
    return strcmp(path, "-") == 0 ? "standard input" : path;
}

bool text_file_load(TextFile *file, const char *path, size_t size_limit, Error *error) {
    *file = (TextFile){.name = text_file_name(path)};
    file->text = strcmp(path, "-") == 0 ? descriptor_read(STDIN_FILENO, file->name, size_limit, &file->size, error)
                                        : file_read(path, size_limit, &file->size, error);
    return file->text != NULL;
}

bool text_file_decode(TextFile *file, const char *encoding, const char *remedy, Error *error) {
    OWNED_TEXT char *format = name_other_format(file, encoding);
    if (format) return refuse(error, "%s is not plain text (%s); %s", file->name, format, remedy);
    if (!encoding_convert(&file->text, &file->size, encoding, file->name, error)) return false;
    encoding_tidy_lines(file->text, &file->size);
    return check_lines(file, error);
}

bool text_file_read(TextFile *file, const char *path, const char *encoding, size_t size_limit, const char *remedy,
                    Error *error) {
    return text_file_load(file, path, size_limit, error) && text_file_decode(file, encoding, remedy, error);
}

void text_file_drop_blank_end(TextFile *file) {
    for (char *end; (end = memrchr(file->text, '\n', file->size)) && text_is_blank(end); *end = '\0')
        file->size = (size_t)(end - file->text);
}

bool text_file_is_named(const char *text) {
    static const char *const extensions[] = {".txt",  ".text", ".md",    ".markdown", ".rst",    ".lst",     ".csv",
                                             ".tsv",  ".json", ".jsonl", ".ndjson",   ".yaml",   ".yml",     ".xml",
                                             ".html", ".htm",  ".rtf",   ".doc",      ".docx",   ".odt",     ".pdf",
                                             ".epub", ".xls",  ".xlsx",  ".ods",      ".prompt", ".parquet", ".gz"};
    for (int i = 0; i < COUNT_OF(extensions); i++)
        if (strcasecmp(path_extension(text), extensions[i]) == 0) return file_exists(text) && !folder_exists(text);
    return false;
}
