// Short names for published models, and the components that their families publish separately.
#pragma once

#include "client/base/string_list.h"
#include "proto/util/error.h"

typedef struct {
    const char *name, *repository, *family, *size, *licence, *summary;
    const char *file; // the weight file, if the repository holds several models; otherwise NULL
    const char *base; // the name of its base model's entry, or NULL
} CatalogueEntry;

// Ends with an entry whose name is NULL.
extern const CatalogueEntry CATALOGUE[];

// Ignores letter case. Returns NULL if there is no such entry.
const CatalogueEntry *catalogue_named(const char *name);

// The entry that a name is a typo or the beginning of, or NULL.
const CatalogueEntry *catalogue_near(const char *name);

// If the error says that there is no model `name`, and `latent pull` can fetch one like it, makes it say so.
void catalogue_offer(const char *name, Error *error);

// The first entry of a repository, or NULL.
const CatalogueEntry *catalogue_in_repository(const char *repository);

// The entry whose `file` is among `files`, or NULL unless there is exactly one.
const CatalogueEntry *catalogue_among(const StringList *files);

// The comma-separated names of the entries whose `file` is among `files`, or NULL. The caller frees the result.
char *catalogue_names_among(const StringList *files);

// A component, such as an autoencoder or a text encoder, that a model needs and may not have in its own repository.
typedef struct {
    const char *repository;
    const char *file;         // the file to fetch, or NULL for the repository's weights
    const char *folder;       // where it goes in the model's folder: "", or a path that ends with a slash
    const char *missing_text; // text in the worker's description of a model that lacks this component
} Component;

enum { COMPONENT_COUNT = 4 };
extern const Component COMPONENTS[COMPONENT_COUNT];
