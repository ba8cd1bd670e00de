// The encoder that sound_convert runs. As a separate program, it spares every worker loading FFmpeg.
//
//     write-sound FORMAT TAG_BYTES COVER_DESCRIPTOR WIDTH HEIGHT
//
// Standard input holds that many bytes of tags, and then a WAV stream. The cover is a JPEG file, or -1.
#include <errno.h>
#include <libavcodec/avcodec.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "proto/job/wav_header.h"
#include "proto/util/file.h"
#include "proto/util/units.h"
#include "workers/formats/writers/sound_muxer.h"

enum { BLOCK_BYTES = 64 << 10, PCM_FRAME_SAMPLES = 4096, MAX_TAG_BYTES = 64 << 20 };

#if LIBAVFORMAT_VERSION_MAJOR < 61
typedef uint8_t OutputByte;
#else
typedef const uint8_t OutputByte;
#endif

typedef struct {
    const SoundFormat *format;
    cJSON *tags;
    int tag_bytes;
    Cover cover;
    int descriptor;
    bool is_pipe;
    AVIOContext *output;
    AVFormatContext *container;
    AVCodecContext *encoder;
    AVFrame *frame;
    AVPacket *packet;
    Error *error;
} SoundWriter;

static bool check(const SoundWriter *writer, int status) {
    return status >= 0 ||
           fault(writer->error, "cannot write the sound as %s: %s", writer->format->name, av_err2str(status));
}

static bool check_allocation(const SoundWriter *writer, const void *allocated) {
    return allocated || fault(writer->error, "out of memory writing the sound");
}

static int write_bytes(void *context, OutputByte *bytes, int size) {
    const SoundWriter *writer = context;
    return descriptor_write(writer->descriptor, bytes, (size_t)size, "the sound", writer->error) ? size : AVERROR(EIO);
}

static int64_t seek(void *context, int64_t offset, int whence) {
    if (whence & AVSEEK_SIZE) return AVERROR(ENOSYS);
    off_t position = lseek(((const SoundWriter *)context)->descriptor, offset, whence & ~AVSEEK_FORCE);
    return position < 0 ? AVERROR(errno) : position;
}

// An ID3 tag's size is filled in afterwards. On a pipe, that needs the whole tag to be still in the buffer. Its text
// can double in UTF-16.
static bool open_container(SoundWriter *writer) {
    int size = BLOCK_BYTES + 2 * writer->tag_bytes + (int)writer->cover.size;
    uint8_t *block = av_malloc((size_t)size);
    if (block)
        writer->output =
            avio_alloc_context(block, size, true, writer, NULL, write_bytes, writer->is_pipe ? NULL : seek);
    if (!writer->output) av_free(block);
    if (!check_allocation(writer, writer->output) ||
        !check(writer, avformat_alloc_output_context2(&writer->container, NULL, writer->format->muxer, NULL)))
        return false;
    writer->container->pb = writer->output;
    writer->container->flags |= AVFMT_FLAG_BITEXACT; // no versions and no random numbers
    writer->container->flush_packets = false;
    return true;
}

static bool open_encoder(SoundWriter *writer, int rate) {
    const AVCodec *codec = avcodec_find_encoder_by_name(writer->format->encoder);
    if (!codec)
        return fault(writer->error, "this FFmpeg lacks the encoder %s; install one that has it, or save a .flac",
                     writer->format->encoder);
    AVCodecContext *encoder = writer->encoder = avcodec_alloc_context3(codec);
    AVStream *stream = avformat_new_stream(writer->container, NULL);
    if (!check_allocation(writer, encoder) || !check_allocation(writer, stream)) return false;
    encoder->sample_rate = rate;
    encoder->sample_fmt = writer->format->sample_format;
    encoder->ch_layout = (AVChannelLayout)AV_CHANNEL_LAYOUT_MONO;
    encoder->time_base = stream->time_base = (AVRational){1, rate};
    encoder->flags |= AV_CODEC_FLAG_BITEXACT | AV_CODEC_FLAG_GLOBAL_HEADER;
    AVDictionary *options = NULL;
    bool is_open = check(writer, av_dict_parse_string(&options, writer->format->encoder_options, "=", ":", 0)) &&
                   check(writer, avcodec_open2(encoder, codec, &options));
    av_dict_free(&options);
    return is_open && check(writer, avcodec_parameters_from_context(stream->codecpar, encoder));
}

// Reads a frame's samples, which are fewer at the end, and then none.
static bool read_frame(const SoundWriter *writer) {
    const AVCodecContext *encoder = writer->encoder;
    AVFrame *frame = writer->frame;
    av_frame_unref(frame);
    frame->format = encoder->sample_fmt;
    frame->ch_layout = encoder->ch_layout;
    frame->nb_samples = encoder->frame_size > 0 ? encoder->frame_size : PCM_FRAME_SAMPLES;
    if (!check(writer, av_frame_get_buffer(frame, 0))) return false;
    int count = 0;
    for (int16_t sample; count < frame->nb_samples && fread_unlocked(&sample, sizeof sample, 1, stdin) == 1; count++) {
        if (frame->format == AV_SAMPLE_FMT_FLTP)
            ((float *)frame->data[0])[count] = (float)sample / -(float)INT16_MIN;
        else
            ((int16_t *)frame->data[0])[count] = sample;
    }
    frame->nb_samples = count;
    return !ferror(stdin) || fault(writer->error, "cannot read the sound: %s", strerror(errno));
}

// A `frame` of NULL ends the stream.
static bool encode_frame(const SoundWriter *writer, const AVFrame *frame) {
    int status = avcodec_send_frame(writer->encoder, frame);
    while (status >= 0 && (status = avcodec_receive_packet(writer->encoder, writer->packet)) >= 0) {
        av_packet_rescale_ts(writer->packet, writer->encoder->time_base, writer->container->streams[0]->time_base);
        if (!check(writer, av_write_frame(writer->container, writer->packet))) return false;
        if (writer->is_pipe) avio_flush(writer->output); // a listener may be waiting
    }
    return status == AVERROR(EAGAIN) || status == AVERROR_EOF || check(writer, status);
}

static bool encode_samples(const SoundWriter *writer) {
    for (int64_t position = 0; read_frame(writer);) {
        if (writer->frame->nb_samples == 0) return encode_frame(writer, NULL);
        writer->frame->pts = position;
        position += writer->frame->nb_samples;
        if (!encode_frame(writer, writer->frame)) break;
    }
    return false;
}

static bool encode(SoundWriter *writer) {
    WavHeader header;
    if (fread(&header, sizeof header, 1, stdin) != 1)
        return fault(writer->error, "cannot write the sound: it has no header");
    if (check_allocation(writer, writer->frame = av_frame_alloc()) &&
        check_allocation(writer, writer->packet = av_packet_alloc()) && open_container(writer) &&
        open_encoder(writer, (int)header.rate) &&
        check(writer, muxer_begin(writer->container, writer->format, writer->tags, &writer->cover)) &&
        encode_samples(writer) && check(writer, av_write_trailer(writer->container)))
        avio_flush(writer->output);
    av_frame_free(&writer->frame);
    av_packet_free(&writer->packet);
    avcodec_free_context(&writer->encoder);
    avformat_free_context(writer->container);
    if (writer->output) av_free(writer->output->buffer);
    avio_context_free(&writer->output);
    return writer->error->kind == ERROR_NONE;
}

static bool print_file(FILE *file, Error *error) {
    char block[BLOCK_BYTES];
    if (fseek(file, 0, SEEK_SET) != 0) return fault(error, "cannot read the sound: %s", strerror(errno));
    for (size_t size; (size = fread(block, 1, sizeof block, file)) > 0;)
        if (!descriptor_write(STDOUT_FILENO, block, size, "the sound", error)) return false;
    return !ferror(file) || fault(error, "cannot read the sound: %s", strerror(errno));
}

static bool convert(SoundWriter *writer) {
    writer->is_pipe = lseek(writer->descriptor, 0, SEEK_CUR) < 0;
    if (!writer->is_pipe || !writer->format->needs_seeking) return encode(writer);
    FILE *whole = tmpfile();
    if (!whole) return fault(writer->error, "cannot make a temporary file for the sound: %s", strerror(errno));
    writer->descriptor = fileno(whole);
    writer->is_pipe = false;
    bool is_printed = encode(writer) && print_file(whole, writer->error);
    fclose(whole);
    return is_printed;
}

static bool read_tags(SoundWriter *writer, const char *size) {
    if (!parse_whole(size, "the size of the tags", 0, MAX_TAG_BYTES, &writer->tag_bytes, writer->error)) return false;
    if (writer->tag_bytes == 0) return true;
    OWNED_TEXT char *text = calloc((size_t)writer->tag_bytes + 1, 1);
    if (!check_allocation(writer, text)) return false;
    writer->tags = json_parse_object(text, fread(text, 1, (size_t)writer->tag_bytes, stdin), "the tags", writer->error);
    return writer->tags != NULL;
}

static bool read_cover(Cover *cover, char **arguments, Error *error) {
    int descriptor;
    if (!parse_whole(arguments[0], "the cover's descriptor", -1, INT_MAX, &descriptor, error) ||
        !parse_whole(arguments[1], "the cover's width", 0, INT_MAX, &cover->width, error) ||
        !parse_whole(arguments[2], "the cover's height", 0, INT_MAX, &cover->height, error))
        return false;
    if (descriptor >= 0) cover->jpeg = descriptor_read(descriptor, "the cover", MAX_TAG_BYTES, &cover->size, error);
    return error->kind == ERROR_NONE;
}

int main(int argc, char **argv) {
    Error error = {0};
    av_log_set_level(AV_LOG_QUIET);
    SoundWriter writer = {argc == 6 ? sound_format_named(argv[1]) : NULL, .descriptor = STDOUT_FILENO, .error = &error};
    if (argc != 6)
        refuse(&error, "`latent-worker encode` runs this program; you should not need to");
    else if (!writer.format)
        refuse(&error, "there is no sound format called %.60s", argv[1]);
    else if (read_tags(&writer, argv[2]) && read_cover(&writer.cover, argv + 3, &error))
        convert(&writer);
    json_free(&writer.tags);
    free(writer.cover.jpeg);
    if (error.kind != ERROR_NONE) log_failure("%s", error.text);
    return (int)error.kind;
}
