// Parses XML and HTML with libxml2, which loads no DTD and no external entity, and reads its trees.
#pragma once

#include <libxml/tree.h>

#include "workers/formats/input/reader.h"

enum { MAX_MARKUP_MB = 16, MAX_MARKUP_DEPTH = 200 };

#define OWNED_DOCUMENT __attribute__((cleanup(markup_free)))
void markup_free(xmlDoc **document);

// Returns the file as valid UTF-8, for the caller to free. Any other encoding must be given by a byte order mark or, if
// it is markup, declared in it.
char *markup_decode(InputFile file, bool is_markup, Error *error);

// Takes valid UTF-8. XML that is not well-formed is read as HTML, whose names are then in lowercase.
xmlDoc *markup_parse(const char *text, bool is_xml, const char *name, Error *error);

// These ignore namespaces and letter case, and accept NULL for a node. An absent attribute is "".
bool node_is(const xmlNode *node, const char *name);
const char *node_attribute(const xmlNode *node, const char *name);
// Whether the attribute, a list with spaces between, has one of `words`, which are as text_lists takes them.
bool node_lists(const xmlNode *node, const char *attribute, const char *words);
// The first element of that name inside `root` that comes after `previous`, which is `root` to begin with.
const xmlNode *node_find(const xmlNode *root, const xmlNode *previous, const char *name);

// A text node's text, or what a reference to an entity stands for. NULL for other nodes, and for an unknown entity.
// `room` holds a character.
const char *node_text(const xmlNode *node, char room[static 5]);

// The start of all the text in an element, as title_from gives it.
char *node_title(const xmlNode *element);
