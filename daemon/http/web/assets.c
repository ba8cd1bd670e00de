// The files that are compiled into the daemon: the web page's, and the API's description.
#include <string.h>

#include "daemon/http/routes.h"
#include "proto/util/file.h"

// clang-format off
#define PAGE_FILES(FILE) \
    FILE(base, address, js) FILE(base, api, js) FILE(base, dom, js) FILE(base, events, js) FILE(base, key, js) \
    FILE(base, markdown, js) FILE(base, models, js) FILE(base, storage, js) FILE(base, words, js) \
    FILE(chat, chat, js) FILE(chat, conversations, js) FILE(chat, transcript, js) \
    FILE(form, adapters, js) FILE(form, book, js) FILE(form, brush, js) FILE(form, estimate, js) \
    FILE(form, fields, js) FILE(form, files, js) FILE(form, form, js) FILE(form, task, js) FILE(form, turns, js) \
    FILE(queue, pipeline, js) FILE(queue, previews, js) FILE(queue, queue, js) \
    FILE(results, cards, js) FILE(results, detail, js) FILE(results, download, js) FILE(results, gallery, js) \
    FILE(results, listing, js) FILE(results, output, js) FILE(results, playback, js) FILE(results, player, js) \
    FILE(results, reuse, js) FILE(results, selection, js) FILE(results, sweep, js) FILE(results, zip, js) \
    FILE(style, base, css) FILE(style, book, css) FILE(style, chat, css) FILE(style, form, css) FILE(style, layout, css) \
    FILE(style, queue, css) FILE(style, results, css) \
    FILE(style, chevron, svg) FILE(style, icon, svg) FILE(style, sound, svg)
// clang-format on

#define EMBED(symbol, path)                                                                   \
    __asm__(".pushsection .rodata\n" #symbol ": .incbin \"" path "\"\n.byte 0\n.popsection"); \
    extern const char symbol[] __attribute__((visibility("hidden"))); // NOLINT(bugprone-macro-parentheses)
#define PAGE "daemon/http/web/page/"
#define EMBED_PAGE_FILE(folder, stem, extension) \
    EMBED(asset_##stem##_##extension, PAGE #folder "/" #stem "." #extension)
#define LIST_PAGE_FILE(folder, stem, extension) {#folder "/" #stem "." #extension, asset_##stem##_##extension},

PAGE_FILES(EMBED_PAGE_FILE)
EMBED(asset_index, PAGE "index.html")
EMBED(asset_main, PAGE "main.js")
EMBED(asset_marked, MARKED)
EMBED(asset_openapi, "docs/openapi.json")

static const char *const ASSETS[][2] = {{"index.html", asset_index},
                                        {"main.js", asset_main},
                                        {"marked.js", asset_marked},
                                        {"openapi.json", asset_openapi},
                                        PAGE_FILES(LIST_PAGE_FILE)};

static const char *type_of(const char *name) {
    static const char *const TYPES[][2] = {{".html", "text/html; charset=utf-8"},
                                           {".css", "text/css; charset=utf-8"},
                                           {".js", "text/javascript; charset=utf-8"},
                                           {".svg", "image/svg+xml"}};
    for (int i = 0; i < COUNT_OF(TYPES); i++)
        if (strcmp(path_extension(name), TYPES[i][0]) == 0) return TYPES[i][1];
    return "application/json";
}

void serve_asset(Exchange *exchange, Error *error) {
    const char *pattern = exchange->route->pattern;
    const char *name = exchange->captures[0];
    if (!name) name = strcmp(pattern, "/") == 0 ? "index.html" : pattern + 1;
    for (int i = 0; i < COUNT_OF(ASSETS); i++) {
        if (strcmp(ASSETS[i][0], name) != 0) continue;
        respond_bytes(&exchange->response, MHD_HTTP_OK, type_of(name), ASSETS[i][1], strlen(ASSETS[i][1]));
        return;
    }
    deny(&exchange->response, MHD_HTTP_NOT_FOUND, error, "the page has no file %.60s", name);
}
