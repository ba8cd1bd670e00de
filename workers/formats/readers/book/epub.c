#include "workers/formats/readers/book/epub.h"

#include <libxml/uri.h>
#include <stdlib.h>
#include <string.h>

#include "workers/formats/readers/book/archive.h"
#include "workers/formats/readers/book/html.h"
#include "workers/formats/text/conventions.h"

#define CONTAINER "META-INF/container.xml"

typedef struct {
    Draft *draft;
    Archive archive;
    char *root;             // the folder of the book in the archive: empty, or ending with a slash
    char *package_path;     // of the document that lists the others
    const xmlNode *package; // that document
    xmlHashTable *items;    // its manifest's elements, by id
    xmlHashTable *chapters; // titles, by path and fragment
} Epub;

// The path of the entry that an address in the document `base` names. The caller frees it.
static char *resolve(const char *base, const char *address) {
    int size = (int)strcspn(address, "#");
    if (size == 0) return must_copy(base);
    const char *slash = *address == '/' ? NULL : strrchr(base, '/');
    char *path = must_format("%.*s%.*s", slash ? (int)(slash + 1 - base) : 0, base, size, address);
    char *own = path + strlen(path) - size;
    xmlURIUnescapeString(own, 0, own);
    xmlNormalizeURIPath(path);
    if (*path == '/') memmove(path, path + 1, strlen(path));
    return path;
}

static xmlDoc *read_document(Epub *epub, const char *path) {
    Error *error = epub->draft->error;
    Buffer bytes = {0};
    OWNED_TEXT char *name = must_format("%s: %.200s", epub->draft->name, path), *text = NULL;
    if (book_archive_read(&epub->archive, path, &bytes, error))
        text = markup_decode((InputFile){(uint8_t *)bytes.bytes, bytes.size, name}, true, error);
    buffer_clear(&bytes);
    return text ? markup_parse(text, true, name, error) : NULL;
}

static bool find_root(Epub *epub) {
    const Archive *archive = &epub->archive;
    const char *container =
        book_archive_has(archive, CONTAINER) ? CONTAINER : book_archive_find(archive, "container.xml");
    const char *own = container ? strstr(container, CONTAINER) : NULL;
    if (own) {
        epub->root = must_format("%.*s", (int)(own - container), container);
        return true;
    }
    const char *kind = book_archive_has(archive, "word/document.xml") ? "a Word document"
                       : book_archive_has(archive, "content.xml")     ? "an OpenDocument file"
                                                                      : "a ZIP archive";
    return refuse(epub->draft->error, "%s is %s, and not an EPUB; save it as EPUB, HTML or plain text", archive->name,
                  kind);
}

static bool has_file(const Epub *epub, const char *name) {
    OWNED_TEXT char *path = must_format("%s%s", epub->root, name);
    return book_archive_has(&epub->archive, path);
}

// A book without DRM may still scramble its fonts, in one of two ways.
static bool is_encrypted(Epub *epub) {
    if (!has_file(epub, "META-INF/encryption.xml")) return false;
    OWNED_TEXT char *path = must_format("%sMETA-INF/encryption.xml", epub->root);
    OWNED_DOCUMENT xmlDoc *list = read_document(epub, path);
    const xmlNode *root = (const xmlNode *)list;
    for (const xmlNode *method = root; (method = node_find(root, method, "EncryptionMethod"));)
        if (!node_lists(method, "Algorithm", " http://www.idpf.org/2008/embedding http://ns.adobe.com/pdf/enc#RC "))
            return true;
    return false;
}

static bool check_has_no_drm(Epub *epub) {
    bool is_kobo = has_file(epub, "rights.xml"); // which lists no encryption
    if (!is_kobo && !is_encrypted(epub)) return !draft_failed(epub->draft);
    const char *scheme = has_file(epub, "META-INF/license.lcpl") ? "Readium LCP's "
                         : has_file(epub, "META-INF/sinf.xml")   ? "Apple's "
                         : has_file(epub, "META-INF/rights.xml") ? "Adobe's "
                                                                 : "";
    return refuse(epub->draft->error, "%s is locked with %sDRM; get a copy that has none", epub->draft->name, scheme);
}

static xmlDoc *read_package(Epub *epub) {
    OWNED_TEXT char *path = must_format("%s" CONTAINER, epub->root);
    OWNED_DOCUMENT xmlDoc *container = read_document(epub, path);
    const xmlNode *root = (const xmlNode *)container;
    const char *address = node_attribute(node_find(root, root, "rootfile"), "full-path");
    if (!*address) {
        refuse(epub->draft->error, "%s is damaged: it names no package document; export it again", epub->draft->name);
        return NULL;
    }
    epub->package_path = resolve(epub->root, address);
    return read_document(epub, epub->package_path);
}

static const xmlNode *next_in_package(const Epub *epub, const xmlNode *previous, const char *name) {
    return node_find(epub->package, previous ? previous : epub->package, name);
}

// Each returns NULL if the manifest has no such item.
static const xmlNode *item_with_id(const Epub *epub, const char *id) {
    return xmlHashLookup(epub->items, BAD_CAST id);
}

static const xmlNode *item_listing(const Epub *epub, const char *attribute, const char *words) {
    const xmlNode *item = next_in_package(epub, NULL, "item");
    while (item && !node_lists(item, attribute, words)) item = next_in_package(epub, item, "item");
    return item;
}

static char *item_path(const Epub *epub, const xmlNode *item) {
    return resolve(epub->package_path, node_attribute(item, "href"));
}

// EPUB 2 gives a creator's role as an attribute, and EPUB 3 in an element that refines it.
static bool is_author(const Epub *epub, const xmlNode *creator) {
    const char *role = node_attribute(creator, "role");
    if (*role) return strcmp(role, "aut") == 0;
    OWNED_TEXT char *reference = must_format("#%s", node_attribute(creator, "id"));
    bool has_other_role = false;
    for (const xmlNode *meta = NULL; (meta = next_in_package(epub, meta, "meta"));) {
        if (strcmp(node_attribute(meta, "refines"), reference) != 0 || !node_lists(meta, "property", " role "))
            continue;
        OWNED_TEXT char *code = node_title(meta);
        if (code && strcmp(code, "aut") == 0) return true;
        has_other_role = true;
    }
    return !has_other_role;
}

static void read_metadata(Epub *epub) {
    enum { MAX_CREATORS = 16 };
    epub->draft->title = node_title(next_in_package(epub, NULL, "title"));
    OWNED_TEXT char *authors = NULL;
    const xmlNode *creator = NULL;
    for (int i = 0; i < MAX_CREATORS && (creator = next_in_package(epub, creator, "creator")); i++) {
        OWNED_TEXT char *name = node_title(creator);
        if (name && is_author(epub, creator)) text_list_add(&authors, name);
    }
    if (authors) epub->draft->author = title_from(authors);
}

// A book whose cover is missing or damaged can still be spoken.
static void read_cover(Epub *epub) {
    const xmlNode *item = item_listing(epub, "properties", " cover-image ");
    for (const xmlNode *meta = NULL; !item && (meta = next_in_package(epub, meta, "meta"));)
        if (node_lists(meta, "name", " cover ")) item = item_with_id(epub, node_attribute(meta, "content"));
    OWNED_TEXT char *path = item ? item_path(epub, item) : NULL;
    if (path && !book_archive_read(&epub->archive, path, &epub->draft->cover, &(Error){0}))
        buffer_clear(&epub->draft->cover);
}

static void free_title(void *title, const xmlChar *path) {
    (void)path;
    free(title);
}

// The label of an entry in either kind of navigation: an <li> or a <navPoint>.
static char *entry_title(const xmlNode *entry) {
    const xmlNode *label = xmlFirstElementChild((xmlNode *)entry);
    return node_is(label, "ol") ? NULL : node_title(label);
}

// A title such as "II" says little without that of the part which it is in.
static char *full_title(const xmlNode *entry) {
    char *title = entry_title(entry);
    const xmlNode *outer = node_is(entry, "li") ? entry->parent->parent : entry->parent;
    if (!title || !(node_is(outer, "li") || node_is(outer, "navPoint"))) return title;
    int size = (int)strlen(title), label = heading_label_size(title, title + size);
    OWNED_TEXT char *part = entry_title(outer), *own = title;
    bool is_bare = label >= size - 1 || (int)strspn(own, "0123456789.") == size;
    OWNED_TEXT char *both = part && is_bare ? must_format("%s: %s", part, own) : NULL;
    return title_from(both ? both : own);
}

// Of several entries for one place, the last and innermost gives the title.
static void add_chapter(Epub *epub, const xmlNode *entry, const char *base, const char *address) {
    char *title = *address ? full_title(entry) : NULL;
    if (!title) return;
    OWNED_TEXT char *path = resolve(base, address), *fragment = must_copy(strchrnul(address, '#'));
    xmlURIUnescapeString(fragment, 0, fragment);
    if (xmlHashUpdateEntry2(epub->chapters, BAD_CAST path, BAD_CAST fragment + (*fragment == '#'), title, free_title)) {
        free(title);
        fault(epub->draft->error, "out of memory for the chapters of %s", epub->draft->name);
    }
}

// A book whose navigation is missing still has its headings.
static void read_navigation(Epub *epub, const xmlNode *item) {
    OWNED_TEXT char *path = item ? item_path(epub, item) : NULL;
    if (!path || !book_archive_has(&epub->archive, path)) return;
    OWNED_DOCUMENT xmlDoc *document = read_document(epub, path);
    const xmlNode *root = (const xmlNode *)document, *nav = node_find(root, root, "nav");
    while (nav && !node_lists(nav, "type", " toc ")) nav = node_find(root, nav, "nav");
    for (const xmlNode *entry = nav; (entry = node_find(nav, entry, "li"));)
        add_chapter(epub, entry, path, node_attribute(xmlFirstElementChild((xmlNode *)entry), "href"));
    for (const xmlNode *entry = root; (entry = node_find(root, entry, "navPoint"));)
        add_chapter(epub, entry, path, node_attribute(node_find(entry, entry, "content"), "src"));
}

static void read_spine_item(Epub *epub, const char *id) {
    const xmlNode *item = item_with_id(epub, id);
    if (!item) {
        refuse(epub->draft->error, "%s is damaged: its manifest lacks \"%.60s\"; export it again", epub->draft->name,
               id);
        return;
    }
    OWNED_TEXT char *path = item_path(epub, item);
    char *title = xmlHashLookup2(epub->chapters, BAD_CAST path, BAD_CAST "");
    if (title) draft_add_marker(epub->draft, (Block){.chapter = title});
    if (text_starts_with(node_attribute(item, "media-type"), "image/")) return;
    OWNED_DOCUMENT xmlDoc *document = read_document(epub, path);
    if (document) html_add_document(epub->draft, document, epub->chapters, path);
}

static void read_contents(Epub *epub) {
    for (const xmlNode *item = NULL; (item = next_in_package(epub, item, "item"));)
        xmlHashAddEntry(epub->items, BAD_CAST node_attribute(item, "id"), (void *)item); // a failure shows in the spine
    read_metadata(epub);
    read_navigation(epub, item_listing(epub, "properties", " nav "));
    if (xmlHashSize(epub->chapters) == 0)
        read_navigation(epub, item_listing(epub, "media-type", " application/x-dtbncx+xml "));
    const xmlNode *reference = NULL;
    for (int count = 0; !draft_failed(epub->draft) && (reference = next_in_package(epub, reference, "itemref"));
         count++)
        if (count < MAX_ARCHIVE_ENTRIES)
            read_spine_item(epub, node_attribute(reference, "idref"));
        else
            refuse(epub->draft->error, "%s lists more than the limit of %d files", epub->draft->name, count);
    read_cover(epub);
}

void epub_read(Draft *draft, InputFile file) {
    Epub epub = {draft, .items = xmlHashCreate(0), .chapters = xmlHashCreate(0)};
    if (!epub.items || !epub.chapters) fault(draft->error, "out of memory for %s", draft->name);
    if (!draft_failed(draft) && book_archive_open(&epub.archive, file, draft->error) && find_root(&epub) &&
        check_has_no_drm(&epub)) {
        OWNED_DOCUMENT xmlDoc *package = read_package(&epub);
        epub.package = (const xmlNode *)package;
        if (package) read_contents(&epub);
    }
    xmlHashFree(epub.items, NULL);
    xmlHashFree(epub.chapters, free_title);
    free(epub.root);
    free(epub.package_path);
    book_archive_close(&epub.archive);
}
