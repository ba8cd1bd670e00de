#include "workers/formats/readers/book/html.h"

#include <ctype.h>
#include <stdlib.h>

#include "workers/formats/text/characters.h"
#include "workers/formats/text/pattern.h"

#define BLOCK_ELEMENTS                                                                                              \
    " address article aside blockquote body caption center dd details div dl dt figcaption figure footer h1 h2 h3 " \
    "h4 h5 h6 header hgroup hr legend li main nav ol p pre section summary table tr ul "
#define UNSPOKEN_ELEMENTS                                                                                         \
    " annotation annotation-xml audio button case desc iframe noscript rp rt script select style template title " \
    "video "

typedef struct {
    Draft *draft;
    xmlHashTable *chapters;
    const char *path;
    Buffer text;                    // of the block so far, with \n for a line break
    bool has_link, has_other_words; // in that text
    long item_number;               // to go before the next word, or 0
} Walk;

// What a node takes from the elements around it.
typedef struct {
    int heading;
    bool is_unspoken, is_preformatted, is_link;
} Context;

static void append(Walk *walk, const char *text, size_t size) {
    if (draft_has_room(walk->draft, walk->text.size + size)) buffer_append(&walk->text, text, size, walk->draft->error);
}

// The block's last character, or a line break if it has none. It need not be followed by a NUL.
static const char *last_character(const Walk *walk) {
    return walk->text.size > 0 ? before(walk->text.bytes + walk->text.size) : "\n";
}

static void end_block(Walk *walk, Context context) {
    Block style = {.heading = context.heading,
                   .has_link = walk->has_link,
                   .is_link = walk->has_link && !walk->has_other_words,
                   .is_plain = context.is_preformatted};
    if (walk->text.size > 0 && buffer_append(&walk->text, "", 1, walk->draft->error))
        draft_add_text(walk->draft, walk->text.bytes, style);
    walk->text.size = 0;
    walk->has_link = walk->has_other_words = false;
}

static void add_text(Walk *walk, const char *given, Context context) {
    OWNED_TEXT char *text = utf8_repair(given, strlen(given), NULL); // a character reference may name a surrogate
    if (has_words(text)) {
        *(context.is_link ? &walk->has_link : &walk->has_other_words) = true;
        OWNED_TEXT char *number = walk->item_number ? must_format("%ld. ", walk->item_number) : NULL;
        if (number) append(walk, number, strlen(number));
        walk->item_number = 0;
    }
    for (const char *at = text; *at && !draft_failed(walk->draft);) {
        size_t word = context.is_preformatted ? strlen(at) : strcspn(at, " \t\r\n\f");
        append(walk, at, word);
        at += word;
        size_t blanks = strspn(at, " \t\r\n\f");
        const char *last = last_character(walk);
        bool is_wrapped_in_wide_text = *at == '\n' && at[blanks] && is_wide(last) && is_wide(at + blanks);
        if (blanks > 0 && *last != '\n' && *last != ' ' && !is_wrapped_in_wide_text) append(walk, " ", 1);
        at += blanks;
    }
}

static bool is_internal_link(const xmlNode *element) {
    const char *address = node_attribute(element, "href");
    return node_is(element, "a") && *address && !strchr(address, ':');
}

static bool title_matches(Pattern *pattern, const xmlNode *element) {
    OWNED_TEXT char *text = node_title(element);
    return !text || pattern_matches(pattern, text, strlen(text));
}

// Markup that is broken may leave real words inside such an element, so its text must look the part too.
static bool is_page_number(const xmlNode *element) {
    static Pattern number = {.source = "^(?i)\\W*(?:p|pg|page)?\\W*(?:\\d+|[ivxlc]+)\\W*$"};
    return (node_lists(element, "type", " pagebreak ") || node_lists(element, "role", " doc-pagebreak ") ||
            node_lists(element, "class", " pagenum pageno page-number pagenumber pagebreak linenum lnum ")) &&
           title_matches(&number, element);
}

// "See chapter <a>3</a>" and "x<sup>2</sup>" are no marks.
static bool is_note_mark(const Walk *walk, const xmlNode *element) {
    static Pattern mark = {.source = "^\\W*(?:\\d{1,4}|\\p{L}|[ivx]+)\\W*$"};
    static Pattern bracketed = {.source = "^[[({](?:\\d{1,4}|\\p{L})[])}]$"};
    if (node_lists(element, "type", " backlink referrer ") || node_lists(element, "role", " doc-backlink "))
        return true;
    if (node_lists(element, "type", " noteref ") || node_lists(element, "role", " doc-noteref "))
        return title_matches(&mark, element);
    const char *last = last_character(walk);
    if (node_is(element, "sup")) return is_among(last, L".,;:!?\"”’") && title_matches(&mark, element);
    if (!is_internal_link(element)) return false;
    bool looks_like_one =
        node_is(element->parent, "sup") || node_find(element, element, "sup") ||
        node_lists(element, "class", " fn fnanchor footnote footnote-ref footnote-backref noteref ") ||
        is_spoken(last) || is_among(last, L".,;:!?”’");
    return title_matches(looks_like_one ? &mark : &bracketed, element);
}

static bool is_navigation(const xmlNode *element) {
    return node_is(element, "nav") || node_lists(element, "type", " toc landmarks page-list loi ") ||
           node_lists(element, "role", " navigation doc-toc doc-pagelist ");
}

static bool is_hidden(const xmlNode *element) {
    static Pattern undisplayed = {.source = "display: *none"};
    const char *given = node_attribute(element, "style");
    OWNED_TEXT char *style = *given ? utf8_repair(given, strlen(given), NULL) : NULL;
    return xmlHasProp(element, BAD_CAST "hidden") || (style && pattern_matches(&undisplayed, style, strlen(style)));
}

// A picture's description is not the author's text, unless the picture is a heading or a word's first letter.
static void add_picture(Walk *walk, const xmlNode *picture, Context context) {
    static Pattern initial = {.source = "^[\"'“‘]?\\p{Lu}$"};
    OWNED_TEXT char *text = title_from(node_attribute(picture, "alt"));
    if (text && (context.heading || pattern_matches(&initial, text, strlen(text)))) add_text(walk, text, context);
}

// A heading stays whole, wherever in it its anchor is.
static void mark_chapter(Walk *walk, const xmlNode *element, Context context) {
    const char *id = node_attribute(element, "id");
    if (!*id && node_is(element, "a")) id = node_attribute(element, "name");
    char *title = walk->chapters && *id ? xmlHashLookup2(walk->chapters, BAD_CAST walk->path, BAD_CAST id) : NULL;
    if (!title) return;
    if (!context.heading) end_block(walk, context);
    draft_add_marker(walk->draft, (Block){.chapter = title});
}

// What an inline element puts before its own text.
static void add_separator(Walk *walk, const xmlNode *element, Context context) {
    const char *last = last_character(walk);
    if (node_is(element, "br")) append(walk, context.heading ? " " : "\n", 1);
    if (node_is(element, "img")) add_picture(walk, element, context);
    if (node_is(element, "td") || node_is(element, "th")) add_text(walk, is_spoken(last) ? ", " : " ", context);
    if (node_is(element, "sup") && isdigit((unsigned char)*last)) {
        OWNED_TEXT char *power = node_title(element);
        if (power && isdigit((unsigned char)*power)) append(walk, "^", 1);
    }
}

static void walk_children(Walk *walk, const xmlNode *parent, Context context);

static void walk_element(Walk *walk, const xmlNode *element, Context outer) {
    const char *name = (const char *)element->name;
    bool is_block = !outer.is_unspoken && text_lists(BLOCK_ELEMENTS, name);
    if (is_block) end_block(walk, outer);
    mark_chapter(walk, element, outer);
    Context inner = outer;
    if (name[0] == 'h' && name[1] >= '1' && name[1] <= '6' && !name[2]) inner.heading = name[1] - '0';
    if (node_is(element, "pre")) inner.is_preformatted = true;
    if (is_internal_link(element)) inner.is_link = true;
    // An empty link stands for it, so that a heading "Contents" before it is dropped too.
    if (is_navigation(element)) draft_add_marker(walk->draft, (Block){.has_link = true});
    inner.is_unspoken = outer.is_unspoken || text_lists(UNSPOKEN_ELEMENTS, name) || is_navigation(element) ||
                        is_hidden(element) || is_page_number(element) || is_note_mark(walk, element);
    if (!inner.is_unspoken) add_separator(walk, element, inner);
    walk_children(walk, element, inner);
    if (is_block) end_block(walk, inner);
}

// The number of an ordered list's first item, and 0 for other elements.
static long first_number(const xmlNode *list) {
    const char *start = node_attribute(list, "start");
    if (!node_is(list, "ol") || *node_attribute(list, "type")) return 0;
    return isdigit((unsigned char)*start) && strlen(start) < 10 ? strtol(start, NULL, 10) : 1;
}

static void walk_children(Walk *walk, const xmlNode *parent, Context context) {
    long number = first_number(parent);
    for (const xmlNode *node = parent->children; node && !draft_failed(walk->draft); node = node->next) {
        bool is_numbered = number > 0 && node_is(node, "li");
        if (is_numbered) walk->item_number = number++;
        if (node->type == XML_ELEMENT_NODE) walk_element(walk, node, context);
        if (is_numbered) walk->item_number = 0;
        if (context.is_unspoken) continue;
        char room[5];
        const char *text = node_text(node, room);
        if (text)
            add_text(walk, text, context);
        else if (node->type == XML_ENTITY_REF_NODE)
            refuse(walk->draft->error, "%s uses the entity &%.60s; whose text it does not hold; export it again",
                   walk->draft->name, node->name);
    }
}

void html_add_document(Draft *draft, const xmlDoc *document, xmlHashTable *chapters, const char *path) {
    Walk walk = {draft, chapters, .path = path};
    walk_children(&walk, (const xmlNode *)document, (Context){0});
    end_block(&walk, (Context){0});
    buffer_clear(&walk.text);
}

void html_read(Draft *draft, const char *text) {
    OWNED_DOCUMENT xmlDoc *document = markup_parse(text, text_starts_with(text, "<?xml"), draft->name, draft->error);
    if (!document) return;
    const xmlNode *root = (const xmlNode *)document, *head = node_find(root, root, "head");
    if (!draft->title) draft->title = node_title(node_find(head, head, "title"));
    for (const xmlNode *meta = head; !draft->author && (meta = node_find(head, meta, "meta"));)
        if (node_lists(meta, "name", " author Author dc.creator DC.Creator "))
            draft->author = title_from(node_attribute(meta, "content"));
    html_add_document(draft, document, NULL, NULL);
}
