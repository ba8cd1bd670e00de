// Sends pictures to one of the programs that join them into a file, as workers/formats/writers/picture_stream.h
// describes. The client itself decodes none.
#pragma once

#include "client/output/batch/collection.h"

// Starts write-grid or write-npz, given "grid" or "npz". Call writer_finish even after a failure.
bool writer_start(Subprocess *writer, const char *format, const char *path, const cJSON *settings, Error *error);

// Sends `item` with the job's picture. If that is missing, sends the reason in its place. Returns false if the writer
// has stopped, and writer_finish then says why.
bool writer_send_job(Subprocess *writer, Collection *collection, const cJSON *job, cJSON *item, Error *error);

// Has the file written if `is_whole`, and discarded otherwise. Returns whether it was written.
bool writer_finish(Subprocess *writer, bool is_whole, Error *error);
