#include "workers/formats/readers/book/markup.h"

#include <libxml/HTMLparser.h>
#include <stdlib.h>
#include <string.h>
#include <unicode/ucnv.h>
#include <utf8proc.h>

#include "proto/util/encoding.h"
#include "workers/formats/readers/book/draft.h"
#include "workers/formats/text/pattern.h"

void markup_free(xmlDoc **document) {
    xmlFreeDoc(*document);
    *document = NULL;
}

// The caller frees the name. As in browsers, Latin-1 and ASCII stand for Windows's superset of them.
static char *declared_encoding(InputFile file) {
    enum { HEAD_BYTES = 4096 };
    static Pattern declaration = {.source = "(?i)<(?:\\?xml|meta)[^>]*(?:encoding|charset) *= *[\"']?([-\\w]{1,40})"};
    OWNED_TEXT char *head =
        utf8_repair((const char *)file.bytes, file.size < HEAD_BYTES ? file.size : HEAD_BYTES, NULL);
    Span span;
    if (!pattern_find(&declaration, head, strlen(head), 0, &span)) return NULL;
    head[span.end] = '\0';
    const char *name = head + span.start;
    return must_copy(strcasecmp(name, "iso-8859-1") == 0 || strcasestr(name, "ascii") ? "windows-1252" : name);
}

// iconv would load a module, and a reader can open no file. ICU's tables are in its library.
static char *convert(InputFile file, const char *encoding, size_t *size, Error *error) {
    enum { MAX_GROWTH = 3 };
    size_t room = MAX_GROWTH * file.size + 1;
    char *text = malloc(room);
    if (!text) {
        error_out_of_memory(error, file.name, room);
        return NULL;
    }
    UErrorCode status = U_ZERO_ERROR;
    UConverter *converter = ucnv_open(encoding, &status);
    ucnv_setToUCallBack(converter, UCNV_TO_U_CALLBACK_STOP, NULL, NULL, NULL, &status);
    *size = (size_t)ucnv_toAlgorithmic(UCNV_UTF8, converter, text, (int32_t)room, (const char *)file.bytes,
                                       (int32_t)file.size, &status);
    ucnv_close(converter);
    if (U_SUCCESS(status) && *size < room) return text;
    free(text);
    refuse(error, "%s says that it is %s, but cannot be read as that; save it as UTF-8", file.name, encoding);
    return NULL;
}

char *markup_decode(InputFile file, bool is_markup, Error *error) {
    if (file.size > (size_t)MAX_MARKUP_MB << 20) {
        refuse(error, "%s is larger than the limit of %d MB; split it into volumes", file.name, MAX_MARKUP_MB);
        return NULL;
    }
    const char *bytes = (const char *)file.bytes;
    const char *marked = ucnv_detectUnicodeSignature(bytes, (int32_t)file.size, NULL, &(UErrorCode){U_ZERO_ERROR});
    bool is_utf8 = utf8_is_valid(bytes, file.size);
    OWNED_TEXT char *declared = is_markup && !is_utf8 ? declared_encoding(file) : NULL;
    const char *encoding = is_utf8 ? "UTF-8" : marked ? marked : declared;
    if (!encoding) {
        text_check(bytes, file.size, file.name, error);
        return NULL;
    }
    size_t size;
    char *text = convert(file, encoding, &size, error);
    if (text) encoding_tidy_lines(text, &size);
    if (text && text_check(text, size, file.name, error)) return text;
    free(text);
    return NULL;
}

// The next node inside `root` in the document's order, or NULL. An entity's children belong to its declaration.
static const xmlNode *node_next(const xmlNode *root, const xmlNode *node, int *depth) {
    if (node->children && (node == root || node->type == XML_ELEMENT_NODE)) {
        ++*depth;
        return node->children;
    }
    for (; node != root && !node->next; node = node->parent) --*depth;
    return node == root ? NULL : node->next;
}

static bool is_too_deep(const xmlDoc *document) {
    int depth = 0;
    const xmlNode *root = (const xmlNode *)document;
    for (const xmlNode *node = root; node && depth <= MAX_MARKUP_DEPTH;) node = node_next(root, node, &depth);
    return depth > MAX_MARKUP_DEPTH;
}

// At one of its own limits, the HTML parser stops and returns what it has.
static xmlDoc *parse_html(const char *text, int options, bool *is_whole) {
    htmlParserCtxt *parser = htmlNewParserCtxt();
    if (!parser) return NULL;
    xmlDoc *document = htmlCtxtReadMemory(parser, text, (int)strlen(text), NULL, "UTF-8", options);
#if LIBXML_VERSION >= 21400
    *is_whole = !xmlCtxtIsStopped(parser);
#else
    *is_whole = !parser->disableSAX;
#endif
    htmlFreeParserCtxt(parser);
    return document;
}

xmlDoc *markup_parse(const char *text, bool is_xml, const char *name, Error *error) {
    enum { OPTIONS = XML_PARSE_NONET | XML_PARSE_NOERROR | XML_PARSE_NOWARNING | XML_PARSE_IGNORE_ENC }; // and HTML's
    bool is_whole = true;
    xmlDoc *document = is_xml ? xmlReadMemory(text, (int)strlen(text), NULL, "UTF-8", OPTIONS) : NULL;
    if (!document) document = parse_html(*text ? text : "<p>", OPTIONS, &is_whole);
    if (document && is_too_deep(document))
        refuse(error, "%s nests its elements past the limit of %d; export it again", name, MAX_MARKUP_DEPTH);
    else if (!document || !is_whole)
        refuse(error, "%s cannot be parsed to its end; export it again", name);
    if (error->kind != ERROR_NONE) markup_free(&document);
    return document;
}

static bool has_name(const xmlChar *qualified, const char *name) {
    const char *colon = strchr((const char *)qualified, ':');
    return strcasecmp(colon ? colon + 1 : (const char *)qualified, name) == 0;
}

bool node_is(const xmlNode *node, const char *name) {
    return node && node->type == XML_ELEMENT_NODE && has_name(node->name, name);
}

const char *node_attribute(const xmlNode *node, const char *name) {
    if (!node || node->type != XML_ELEMENT_NODE) return "";
    for (const xmlAttr *attribute = node->properties; attribute; attribute = attribute->next)
        if (has_name(attribute->name, name) && attribute->children && attribute->children->type == XML_TEXT_NODE)
            return attribute->children->content ? (const char *)attribute->children->content : "";
    return "";
}

bool node_lists(const xmlNode *node, const char *attribute, const char *words) {
    OWNED_TEXT char *list = must_copy(node_attribute(node, attribute));
    for (char *rest = list, *word; (word = strtok_r(rest, " \t\n", &rest));)
        if (text_lists(words, word)) return true;
    return false;
}

const xmlNode *node_find(const xmlNode *root, const xmlNode *previous, const char *name) {
    const xmlNode *node = previous;
    while (node && (node == previous || !node_is(node, name))) node = node_next(root, node, &(int){0});
    return node;
}

// Later releases of libxml2 deprecate this lookup, and have no other way into their table of HTML's entities.
static const htmlEntityDesc *find_html_entity(const xmlChar *name) {
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
    return htmlEntityLookup(name);
#pragma GCC diagnostic pop
}

const char *node_text(const xmlNode *node, char room[static 5]) {
    if (node->type == XML_TEXT_NODE || node->type == XML_CDATA_SECTION_NODE) return (const char *)node->content;
    if (node->type != XML_ENTITY_REF_NODE) return NULL;
    const htmlEntityDesc *known = find_html_entity(node->name);
    if (known) {
        room[utf8proc_encode_char((int32_t)known->value, (uint8_t *)room)] = '\0';
        return room;
    }
    const xmlEntity *own = xmlGetDocEntity(node->doc, node->name);
    const char *text = own && own->etype == XML_INTERNAL_GENERAL_ENTITY ? (const char *)own->content : NULL;
    return text && !strpbrk(text, "&<") ? text : NULL;
}

char *node_title(const xmlNode *element) {
    char all[2048] = "", room[5];
    size_t size = 0;
    for (const xmlNode *node = element; node && size < sizeof all - 1; node = node_next(element, node, &(int){0})) {
        const char *text = node_is(node, "br") ? " " : node_text(node, room);
        if (!text || node_is(node->parent, "rt") || node_is(node->parent, "rp")) continue;
        size_t length = strnlen(text, sizeof all - 1 - size);
        memcpy(all + size, text, length);
        size += length;
    }
    return title_from(all);
}
