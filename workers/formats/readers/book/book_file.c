#include "workers/formats/readers/book/book_file.h"

#include <string.h>

#include "proto/util/file.h"
#include "workers/formats/input/signature.h"
#include "workers/formats/readers/book/chapters.h"
#include "workers/formats/readers/book/cleanup.h"
#include "workers/formats/readers/book/epub.h"
#include "workers/formats/readers/book/html.h"
#include "workers/formats/readers/book/markdown.h"
#include "workers/formats/text/pattern.h"

static bool starts_with(InputFile file, const char *pattern) {
    return signature_matches((Signature){pattern, strlen(pattern)}, file.bytes, file.size);
}

static bool refuse_format(Draft *draft, const char *format) {
    return refuse(draft->error, "%s is %s, which cannot be read; save it as EPUB, Markdown, HTML or plain text",
                  draft->name, format);
}

static bool check_format(Draft *draft, InputFile file) {
    enum { PALM_TYPE = 60 }; // its offset in a Palm database
    static const char *const OTHERS[][2] = {{"%PDF-", "a PDF"},
                                            {"{\\rtf", "RTF"},
                                            {"%!PS", "PostScript"},
                                            {"AT&TFORM", "DjVu"},
                                            {"\xD0\xCF\x11\xE0", "a Word document"},
                                            {"\x1F\x8B", "a gzip archive"},
                                            {"?DRMION", "a Kindle book with DRM"}};
    for (int i = 0; i < COUNT_OF(OTHERS); i++)
        if (starts_with(file, OTHERS[i][0])) return refuse_format(draft, OTHERS[i][1]);
    if (file.size > PALM_TYPE &&
        starts_with((InputFile){file.bytes + PALM_TYPE, file.size - PALM_TYPE, file.name}, "BOOKMOBI"))
        return refuse_format(draft, "a Kindle book");
    return true;
}

static bool has_extension(const Draft *draft, const char *extensions) {
    OWNED_TEXT char *wanted = must_format(" %s ", path_extension(draft->name));
    return *path_extension(draft->name) && strcasestr(extensions, wanted);
}

// Markdown and HTML are often saved as .txt, or piped, so their content tells too.
static void read_text(Draft *draft, InputFile file) {
    static Pattern html = {.source = "^(?is)\\s*+(?:<\\?xml.*?>\\s*+)?(?:<!--.*?-->\\s*+)*+"
                                     "<(?:!doctype html|html|head|body|meta|title|article|section|div|p|h[1-6])[\\s>]"};
    static Pattern markdown = {.source = "(?m)^#{1,6} \\S|^```|\\]\\((?:https?:|[\\w./-]++\\))|\\A--- *\\ntitle:"};
    bool is_named_html = has_extension(draft, " .html .htm .xhtml ");
    OWNED_TEXT char *text = markup_decode(file, is_named_html || starts_with(file, "<"), draft->error);
    if (!text) return;
    static Pattern terminal_colour = {.source = "\\e\\[[\\d;]*m"};
    pattern_remove(&terminal_colour, text);
    // Project Gutenberg breaks no words, so there a hyphen at a line's end is a compound's.
    static Pattern in_compound = {.source = "(?<=\\p{L})(-)\\n *(?=\\p{L})"};
    bool is_from_gutenberg = strstr(text, "PROJECT GUTENBERG") != NULL;
    if (is_from_gutenberg) pattern_remove(&in_compound, text);
    size_t size = strlen(text);
    bool is_named_markdown = has_extension(draft, " .md .markdown ");
    if (is_named_html || (!is_named_markdown && pattern_matches(&html, text, size)))
        html_read(draft, text);
    else if (text_starts_with(text, "<?xml"))
        refuse_format(draft, strstr(text, "<FictionBook") ? "a FictionBook" : "XML");
    else if (is_named_markdown || (pattern_matches(&markdown, text, size) && !is_from_gutenberg))
        markdown_read(draft, text);
    else
        draft_add_text(draft, text, (Block){.is_plain = true});
}

cJSON *book_file_read(InputFile file, Buffer *cover, Error *error) {
    Draft draft = {file.name, .error = error};
    bool is_archive = starts_with(file, "PK\3\4") || starts_with(file, "PK\5\6");
    if (is_archive)
        epub_read(&draft, file);
    else if (check_format(&draft, file))
        read_text(&draft, file);
    OWNED_JSON cJSON *fields = cJSON_CreateObject();
    if (!draft_failed(&draft)) {
        cleanup_draft(&draft, is_archive);
        chapters_join(&draft, fields);
    }
    json_set_text(fields, "title", draft.title);
    json_set_text(fields, "author", draft.author);
    *cover = draft.cover;
    draft.cover = (Buffer){0};
    draft_clear(&draft);
    return error->kind == ERROR_NONE ? json_move(&fields) : NULL;
}
