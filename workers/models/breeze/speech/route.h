// The vae role's dealings with the other roles of its route: orders go out, and frames come back.
#pragma once

#include "workers/models/breeze/pipeline.h"

// A segment's frames so far.
typedef struct {
    TokenIds codes; // [frames, codebooks]
    SegmentStatus status;
} Frames;

// What prompts begin with, so that all segments sound like it.
typedef struct {
    char *transcript;
    TokenIds codes;
} Voice;

// Set `attempt` and `sizes`, and leave the rest zero.
typedef struct {
    Attempt *attempt;
    BreezeSizes sizes;
    int orders, pieces; // the parcels sent and received
    bool has_voice;
} Route;

// Has the route generate the frames that follow `so_far`. The voice is read only if the order has one.
void route_order(Route *route, Order order, const char *text, const TokenIds *so_far, const Voice *voice);

bool route_has_frames(const Route *route);

// Receives the next parcel. `find` gives the frames that it extends, or NULL if that segment was not ordered.
typedef Frames *FramesFinder(void *context, int segment);
void route_receive(Route *route, FramesFinder *find, void *context, Logprobs *logprobs);

void voice_clear(Voice *voice);
