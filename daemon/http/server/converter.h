// Passes a result through `latent-worker`, to another format or size. The daemon itself decodes no picture or sound.
#pragma once

#include "daemon/supervisor/inspector.h"
#include "proto/util/buffer.h"

typedef struct Converter Converter;

typedef struct {
    uv_loop_t *loop;
    const Inspector *inspector; // for its program
    TAILQ_HEAD(, Converter) list;
} Converters;

void converters_init(Converters *converters, uv_loop_t *loop, const Inspector *inspector);
// Call this after the loop has closed its handles.
void converters_release(Converters *converters);
// Returns how many converters run with that first argument.
int converters_count(const Converters *converters, const char *command);

// `arguments` ends with NULL, and its first is a literal. `wake` is called after every change, until converter_abandon.
Converter *converter_start(Converters *converters, const char *const *arguments, void (*wake)(void *context),
                           void *context);
void converter_abandon(Converter **converter);

// Whether the process has read all that it was fed, and can take more.
bool converter_wants_input(const Converter *converter);
// Call this only while the converter wants input.
void converter_feed(Converter *converter, const void *bytes, size_t size);
void converter_end_input(Converter *converter);

// While the output is held, no more is read, so the process waits for a slow client and the daemon's memory is spared.
void converter_hold_output(Converter *converter, bool is_held);
// Returns the output so far, which the caller may clear.
Buffer *converter_output(Converter *converter);
// Returns true once the process has ended, and sets the error if it failed.
bool converter_has_ended(const Converter *converter, Error *error);
