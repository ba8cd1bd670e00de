// The models that a request names: its own, which comes first, and those of its rows.
#pragma once

#include "daemon/requests/requests.h"
#include "proto/util/buffer.h"

enum { MAX_ROW_BYTES = 2 << 20 };

typedef struct {
    char *name; // as the request first gave it
    char *folder;
    cJSON *description; // NULL until the model has been inspected
    cJSON *adapters;    // as named_adapters.h has them
    // In a batch of several models, this one's rows. The others' are left as empty lines, so that a row keeps its
    // number.
    Buffer rows;
    int line_count;
} NamedModel;

// It starts zeroed.
typedef struct {
    NamedModel *items;
    int count;
    cJSON *indices; // by name; several names may lead to one folder
    size_t scanned; // the bytes of the rows whose models have been added
    int row_count;  // in those bytes
} NamedModels;

// Adds the model, unless it is there already or the client may not name it so. Returns NULL with an error.
NamedModel *named_models_add(NamedModels *models, const char *name, const Config *config, const Peer *client,
                             Error *error);
// Adds the model and the adapters of the next row. A malformed row is left for admission to refuse.
bool named_models_scan_row(NamedModels *models, const Blob *rows, const Config *config, const Peer *client,
                           Error *error);
// Returns the model that was added under that name, or the request's own for NULL.
const NamedModel *named_models_find(const NamedModels *models, const char *name);
void named_models_release(NamedModels *models);

// Returns the size of the row that starts at `offset`, without its newline.
size_t row_size_at(const Blob *rows, size_t offset);
// Begins the error with "row N: ", which clients turn into a line of the user's file.
void error_prefix_row(Error *error, int number);
