#include "workers/formats/writers/sound_muxer.h"

#include <libavutil/base64.h>
#include <libavutil/crc.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

// ID3's table of contents and Nero's in an MP4 count their chapters in one byte, and Vorbis comments in three digits.
enum { MAX_BYTE_COUNTED_CHAPTERS = 255, MAX_VORBIS_CHAPTERS = 1000 };

// An MP3 has a constant bit rate, so that a player can seek to a chapter exactly, and work out a stream's duration.
// ID3v2.3 is the version that most players read.
static const SoundFormat FORMATS[] = {
    {"rf64", "wav", "rf64=always", "pcm_s16le", "", AV_SAMPLE_FMT_S16, TAGS_RIFF, COVER_NONE, true},
    {"flac", "flac", "", "flac", "", AV_SAMPLE_FMT_S16, TAGS_VORBIS, COVER_AS_STREAM, true},
    {"ogg", "ogg", "", "libvorbis", "flags=+qscale+bitexact:global_quality=472", AV_SAMPLE_FMT_FLTP, TAGS_VORBIS,
     COVER_AS_COMMENT, false}, // quality 4, in FFmpeg's unit of 1/118
    {"opus", "opus", "", "libopus", "b=32000", AV_SAMPLE_FMT_S16, TAGS_VORBIS, COVER_AS_COMMENT, false},
    {"mp3", "mp3", "id3v2_version=3", "libmp3lame", "b=80000", AV_SAMPLE_FMT_S16P, TAGS_ID3, COVER_AS_STREAM, false},
    {"aac", "adts", "write_id3v2=1", "aac", "b=64000", AV_SAMPLE_FMT_FLTP, TAGS_ID3, COVER_NONE, false},
    {"m4a", "ipod", "", "aac", "b=64000", AV_SAMPLE_FMT_FLTP, TAGS_MP4, COVER_AS_STREAM, true},
    {"m4b", "ipod", "brand='M4B '", "aac", "b=64000", AV_SAMPLE_FMT_FLTP, TAGS_MP4, COVER_AS_STREAM, true},
};

const SoundFormat *sound_format_named(const char *name) {
    for (int i = 0; i < COUNT_OF(FORMATS); i++)
        if (strcmp(name, FORMATS[i].name) == 0) return &FORMATS[i];
    return NULL;
}

static int add_texts(AVFormatContext *container, const SoundFormat *format, const cJSON *tags) {
    // WAV and MP4 take only tags of known names. Players show an MP4's comment as the book's blurb, but no keywords.
    static const char *const RECORD_KEYS[] = {
        [TAGS_RIFF] = "comment", [TAGS_VORBIS] = "latent", [TAGS_ID3] = "latent", [TAGS_MP4] = "keywords"};
    int status = 0;
    if (strcmp(format->name, "m4b") == 0) status = av_dict_set(&container->metadata, "media_type", "2", 0); // a book
    const cJSON *tag;
    cJSON_ArrayForEach (tag, tags) {
        const char *key = strcmp(tag->string, "record") == 0 ? RECORD_KEYS[format->tags] : tag->string;
        if (status >= 0 && cJSON_IsString(tag)) status = av_dict_set(&container->metadata, key, tag->valuestring, 0);
    }
    return status;
}

// FFmpeg's FLAC muxer writes no chapters, and some releases of its Ogg muxer put half of them a second late.
static int add_chapter_comments(AVFormatContext *container, int index, int64_t start, const char *title) {
    OWNED_TEXT char *key = must_format("CHAPTER%03d", index), *title_key = must_format("%sNAME", key),
                    *time = must_format("%02d:%02d:%02d.%03d", (int)(start / 3600000), (int)(start / 60000 % 60),
                                        (int)(start / 1000 % 60), (int)(start % 1000));
    int status = av_dict_set(&container->metadata, key, time, 0);
    return status < 0 ? status : av_dict_set(&container->metadata, title_key, title, 0);
}

// The container owns the chapter.
static int add_chapter(AVFormatContext *container, int index, int64_t start, int64_t end, const char *title) {
    AVChapter *chapter = av_malloc(sizeof *chapter);
    int count = index;
    if (!chapter || av_dynarray_add_nofree(&container->chapters, &count, chapter) < 0) {
        av_free(chapter);
        return AVERROR(ENOMEM);
    }
    container->nb_chapters = (unsigned)count;
    *chapter = (AVChapter){.id = index, .time_base = {1, 1000}, .start = start, .end = end};
    return av_dict_set(&chapter->metadata, "title", title, 0);
}

// An encoder starts with some samples of its own. ADTS cannot tell a player to skip them, and nor can a streamed MP3.
static double audible_delay(const AVFormatContext *container, const SoundFormat *format) {
    const AVCodecParameters *audio = container->streams[0]->codecpar;
    bool is_audible = strcmp(format->name, "aac") == 0 || (format->tags == TAGS_ID3 && !container->pb->seekable);
    return is_audible ? (double)audio->initial_padding / audio->sample_rate : 0;
}

static int add_chapters(AVFormatContext *container, const SoundFormat *format, const cJSON *chapters) {
    int most = format->tags == TAGS_VORBIS ? MAX_VORBIS_CHAPTERS : MAX_BYTE_COUNTED_CHAPTERS, index = 0, status = 0;
    if (format->tags == TAGS_RIFF) return 0;
    if (format->tags != TAGS_MP4 && cJSON_GetArraySize(chapters) > most) {
        log_line("%s holds at most %d chapters, so this file marks none; m4b holds them all", format->name, most);
        return 0;
    }
    double delay = audible_delay(container, format);
    for (const cJSON *chapter = chapters ? chapters->child : NULL; chapter && status >= 0; chapter = chapter->next) {
        int64_t start = index == 0 ? 0 : llround(1000 * (json_number(chapter, "start", 0) + delay)),
                end = llround(1000 * (json_number(chapter, "end", 0) + delay));
        const char *title = json_text(chapter, "title", "");
        status = format->tags == TAGS_VORBIS ? add_chapter_comments(container, index++, start, title)
                                             : add_chapter(container, index++, start, end, title);
    }
    return status;
}

// Ogg holds a cover as a FLAC picture block in base64.
static int add_cover_comment(AVFormatContext *container, const Cover *cover) {
    enum { FRONT_COVER = 3, BITS_PER_PIXEL = 24 };
    static const char TYPE[] = "image/jpeg";
    AVIOContext *block;
    int status = avio_open_dyn_buf(&block);
    if (status < 0) return status;
    avio_wb32(block, FRONT_COVER);
    avio_wb32(block, sizeof TYPE - 1);
    avio_write(block, (const uint8_t *)TYPE, sizeof TYPE - 1);
    avio_wb32(block, 0); // the length of its description
    avio_wb32(block, cover->width);
    avio_wb32(block, cover->height);
    avio_wb32(block, BITS_PER_PIXEL);
    avio_wb32(block, 0); // the size of its palette
    avio_wb32(block, cover->size);
    avio_write(block, (const uint8_t *)cover->jpeg, (int)cover->size);
    uint8_t *bytes;
    int size = avio_close_dyn_buf(block, &bytes);
    char *text = size > (int)cover->size ? av_malloc(AV_BASE64_SIZE(size)) : NULL;
    if (text) av_base64_encode(text, AV_BASE64_SIZE(size), bytes, size);
    av_free(bytes);
    return text ? av_dict_set(&container->metadata, "METADATA_BLOCK_PICTURE", text, AV_DICT_DONT_STRDUP_VAL)
                : AVERROR(ENOMEM);
}

static int add_cover_stream(AVFormatContext *container, const Cover *cover) {
    AVStream *stream = avformat_new_stream(container, NULL);
    if (!stream) return AVERROR(ENOMEM);
    stream->disposition = AV_DISPOSITION_ATTACHED_PIC;
    stream->codecpar->codec_type = AVMEDIA_TYPE_VIDEO;
    stream->codecpar->codec_id = AV_CODEC_ID_MJPEG;
    stream->codecpar->format = AV_PIX_FMT_RGB24;
    stream->codecpar->width = cover->width;
    stream->codecpar->height = cover->height;
    return av_dict_set(&stream->metadata, "comment", "Cover (front)", 0);
}

static int write_cover_packet(AVFormatContext *container, const Cover *cover) {
    AVPacket *packet = av_packet_alloc();
    int status = packet ? av_new_packet(packet, (int)cover->size) : AVERROR(ENOMEM);
    if (status >= 0) {
        memcpy(packet->data, cover->jpeg, cover->size);
        packet->stream_index = 1;
        packet->pts = packet->dts = 0;
        packet->flags = AV_PKT_FLAG_KEY;
        status = av_write_frame(container, packet);
    }
    av_packet_free(&packet);
    return status;
}

// Ogg files that are joined end to end must differ in their serial numbers, so the number comes from the tags.
static int64_t serial_number(const cJSON *tags) {
    OWNED_TEXT char *text = tags ? cJSON_PrintUnformatted(tags) : must_copy("");
    return av_crc(av_crc_get_table(AV_CRC_32_IEEE), 0, (const uint8_t *)text, strlen(text)) >> 2;
}

// A muxer passes over the options that it does not have.
static int write_header(AVFormatContext *container, const SoundFormat *format, const cJSON *tags) {
    bool is_bare = !container->metadata && container->nb_chapters == 0 && container->nb_streams == 1;
    OWNED_TEXT char *text =
        must_format("serial_offset=%" PRId64 "%s%s%s%s%s", serial_number(tags), *format->muxer_options ? ":" : "",
                    format->muxer_options, is_bare ? ":id3v2_version=0:write_id3v2=0" : "",
                    container->pb->seekable ? "" : ":page_duration=100000", // a listener waits for each Ogg page
                    container->nb_chapters > MAX_BYTE_COUNTED_CHAPTERS ? ":movflags=+disable_chpl" : "");
    AVDictionary *options = NULL;
    int status = av_dict_parse_string(&options, text, "=", ":", 0);
    if (status >= 0) status = avformat_write_header(container, &options);
    av_dict_free(&options);
    return status;
}

int muxer_begin(AVFormatContext *container, const SoundFormat *format, const cJSON *tags, const Cover *cover) {
    CoverScheme scheme = cover->jpeg ? format->cover : COVER_NONE;
    int status = add_texts(container, format, tags);
    if (status >= 0) status = add_chapters(container, format, json_get(tags, "chapters"));
    if (status >= 0 && scheme == COVER_AS_COMMENT) status = add_cover_comment(container, cover);
    if (status >= 0 && scheme == COVER_AS_STREAM) status = add_cover_stream(container, cover);
    if (status >= 0) status = write_header(container, format, tags);
    return status >= 0 && scheme == COVER_AS_STREAM ? write_cover_packet(container, cover) : status;
}
