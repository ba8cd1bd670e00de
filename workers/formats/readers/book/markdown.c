// Markdown may hold any HTML, so it is rendered and then read as HTML.
#include "workers/formats/readers/book/markdown.h"

#include <cmark-gfm-core-extensions.h>
#include <string.h>

#include "workers/formats/readers/book/html.h"
#include "workers/formats/text/pattern.h"

static char *find_value(Pattern *pattern, const char *text, size_t size) {
    Span span;
    if (!pattern_find(pattern, text, size, 0, &span)) return NULL;
    OWNED_TEXT char *value = must_format("%.*s", (int)(span.end - span.start), text + span.start);
    return title_from(value);
}

// Returns the text after it.
static const char *read_front_matter(Draft *draft, const char *text) {
    static Pattern matter = {.source =
                                 "^--- *\\n[a-z_-]+:.*\\n(?:(?:[\\w-]+:.*|[ #-].*|)\\n){0,200}?(?:---|\\.\\.\\.) *\\n"};
    static Pattern title = {.source = "(?m)^title: +[\"']?(.+?)[\"']? *$"};
    static Pattern author = {.source = "(?m)^author: +[\"']?(.+?)[\"']? *$"};
    Span span;
    if (!pattern_find(&matter, text, strlen(text), 0, &span)) return text;
    draft->title = find_value(&title, text, span.end);
    draft->author = find_value(&author, text, span.end);
    return text + span.end;
}

// Lines are kept, for unwrapping to mend their hyphens. The caller frees the result.
static char *render(const char *text) {
    enum { OPTIONS = CMARK_OPT_UNSAFE | CMARK_OPT_HARDBREAKS | CMARK_OPT_FOOTNOTES };
    static const char *const EXTENSIONS[] = {"table", "strikethrough", "tasklist"};
    cmark_gfm_core_extensions_ensure_registered();
    cmark_parser *parser = cmark_parser_new(OPTIONS); // cmark ends the process if it runs out of memory
    for (int i = 0; i < COUNT_OF(EXTENSIONS); i++)
        cmark_parser_attach_syntax_extension(parser, cmark_find_syntax_extension(EXTENSIONS[i]));
    cmark_parser_feed(parser, text, strlen(text));
    cmark_node *document = cmark_parser_finish(parser);
    char *html = cmark_render_html(document, OPTIONS, cmark_parser_get_syntax_extensions(parser));
    cmark_node_free(document);
    cmark_parser_free(parser);
    return html;
}

void markdown_read(Draft *draft, const char *text) {
    if (!draft_has_room(draft, strlen(text))) return;
    OWNED_TEXT char *html = render(read_front_matter(draft, text));
    html_read(draft, html);
}
