// What write-grid and write-npz share. Each makes one file, whose path is its argument, from a stream of pictures.
//
// Standard input is lines of JSON: first the settings, then an item for each picture, and last {"end": true}. An item
// has a `name` for errors, and is followed by `size` bytes of a picture file. The file appears only if the stream
// reaches its end, so a client that is interrupted leaves nothing behind. The program answers with one JSON object,
// which has `error` and `cause` if it failed.
#pragma once

#include "proto/util/json.h"
#include "proto/util/save.h"
#include "workers/formats/image/picture.h"

// The context of a program's WriteCallback.
typedef struct {
    const char *path;
    const cJSON *settings;
} PictureStream;

// Returns the next item, or NULL at the end or after an error. `picture` is left empty for an item with no bytes.
cJSON *picture_stream_next(Picture *picture, Error *error);

int picture_stream_main(int argc, char **argv, WriteCallback *write_file);
