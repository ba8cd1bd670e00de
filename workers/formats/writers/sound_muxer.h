// The formats that the sound encoder writes, and how tags, chapters and a cover go into each.
#pragma once

#include <libavformat/avformat.h>

#include "proto/util/json.h"

typedef enum { TAGS_RIFF, TAGS_VORBIS, TAGS_ID3, TAGS_MP4 } TagScheme;
typedef enum { COVER_NONE, COVER_AS_STREAM, COVER_AS_COMMENT } CoverScheme;

typedef struct {
    const char *name;
    const char *muxer, *muxer_options, *encoder, *encoder_options; // as FFmpeg spells them
    enum AVSampleFormat sample_format;
    TagScheme tags;
    CoverScheme cover;
    bool needs_seeking; // its header is complete only once the sound has ended
} SoundFormat;

// Returns NULL if there is no such format.
const SoundFormat *sound_format_named(const char *name);

typedef struct {
    char *jpeg; // NULL if there is no cover
    size_t size;
    int width, height;
} Cover;

// Writes all that goes before the sound. The container has its output and its audio stream. `tags` are those of
// proto/sound/tags.h, or NULL. Returns FFmpeg's status.
int muxer_begin(AVFormatContext *container, const SoundFormat *format, const cJSON *tags, const Cover *cover);
