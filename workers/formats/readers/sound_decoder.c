#include "workers/formats/readers/sound_decoder.h"

#include <libavcodec/avcodec.h>
#include <libavformat/avformat.h>
#include <libavutil/avstring.h>
#include <math.h>

#include "workers/formats/input/signature.h"
#include "workers/formats/readers/cursor.h"
#include "workers/formats/readers/sound_damage.h"

// FFmpeg's names for the containers that are read. Others may name further files or addresses, as playlists do.
#define CONTAINERS \
    "aac,ac3,aiff,amr,ape,asf,au,avr,caf,eac3,epaf,flac,ircam,matroska,mov,mp3,nistsphere,ogg,pvf,w64,wav,wv,wve"
// The containers whose timestamps may skip a silence.
#define TIMED_CONTAINERS "asf,matroska,mov"
#define READABLE "WAV, FLAC, MP3, M4A, Ogg or WebM"

enum { BLOCK_BYTES = 32 << 10, BLOCK_SAMPLES = 4096, PROBED_BYTES = 1 << 20, LAST_PACKET_BYTES = 4096 };

typedef struct {
    Cursor cursor;
    AVIOContext *input;
    AVFormatContext *container;
    AVStream *stream;
    AVCodecContext *decoder;
    AVPacket *packet;
    AVFrame *frame;
    Track *track;
    double start_seconds; // the track's length before this file
    double last_time;     // the end of the latest packet, in seconds
    size_t read_bytes;    // the offset of the end of the furthest packet
    size_t packet_bytes;  // the total size of the stream's packets
    Error *error;
} SoundReader;

// The first error that FFmpeg reported. Demuxers skip damage and only log it, so their log is captured. Decoders return
// their errors and also log harmless things, so theirs is ignored.
static char first_error[128];

static void on_log(void *source, int level, const char *format, va_list arguments) {
    bool is_codec = source && *(const AVClass **)source == avcodec_get_class();
    if (level > AV_LOG_ERROR || is_codec || *first_error) return;
    vsnprintf(first_error, sizeof first_error, format, arguments);
    first_error[strcspn(first_error, "\n")] = '\0';
}

static void note_failure(int status) {
    if (!*first_error) av_strerror(status, first_error, sizeof first_error);
}

static int read_bytes(void *cursor, uint8_t *to, int size) {
    size_t count = cursor_read(cursor, to, (size_t)size);
    return count > 0 ? (int)count : AVERROR_EOF;
}

static int64_t seek(void *cursor, int64_t offset, int whence) {
    if (whence & AVSEEK_SIZE) return (int64_t)((Cursor *)cursor)->file.size;
    return cursor_seek(cursor, offset, whence & ~AVSEEK_FORCE);
}

static int open_nothing(AVFormatContext *container, AVIOContext **input, const char *url, int flags,
                        AVDictionary **options) {
    (void)container, (void)input, (void)url, (void)flags, (void)options;
    return AVERROR(EPERM);
}

static bool out_of_memory(const SoundReader *reader) {
    return fault(reader->error, "out of memory reading %s", reader->track->name);
}

static bool is_one_of(const SoundReader *reader, const char *containers) {
    return av_match_list(reader->container->iformat->name, containers, ',') > 0;
}

static bool open_container(SoundReader *reader) {
    const char *name = reader->track->name;
    uint8_t *block = av_malloc(BLOCK_BYTES);
    if (block) reader->input = avio_alloc_context(block, BLOCK_BYTES, false, &reader->cursor, read_bytes, NULL, seek);
    if (!reader->input) av_free(block);
    if (!reader->input || !(reader->container = avformat_alloc_context())) return out_of_memory(reader);
    reader->container->pb = reader->input;
    reader->container->flags |= AVFMT_FLAG_CUSTOM_IO;
    reader->container->io_open = open_nothing;
    // The limit on probing covers the whole file, because a tag with cover art can be of any size.
    unsigned probed = (unsigned)FFMIN(reader->cursor.file.size + PROBED_BYTES, INT_MAX);
    const AVInputFormat *format = NULL;
    if (av_probe_input_buffer2(reader->input, &format, "", NULL, 0, probed) < 0)
        return refuse(reader->error, "%s cannot be read as sound; convert it to " READABLE, name);
    const char *format_name = format->long_name ? format->long_name : format->name;
    if (av_match_list(format->name, CONTAINERS, ',') <= 0)
        return refuse(reader->error, "%s cannot be read as sound, as its format is \"%s\"; convert it to " READABLE,
                      name, format_name);
    int status = avformat_open_input(&reader->container, "", format, NULL);
    if (status < 0) note_failure(status);
    return status >= 0 || refuse(reader->error, "%s is a damaged or unfinished %s file (%s); export it again", name,
                                 format_name, first_error);
}

// avformat_find_stream_info would decode video too, and only guess at what the headers do not say.
static bool choose_stream(SoundReader *reader) {
    const AVFormatContext *container = reader->container;
    for (unsigned i = 0; i < container->nb_streams; i++) {
        AVStream *stream = container->streams[i], *chosen = reader->stream;
        stream->discard = AVDISCARD_ALL;
        if (stream->codecpar->codec_type == AVMEDIA_TYPE_AUDIO &&
            (!chosen || stream->disposition & ~chosen->disposition & AV_DISPOSITION_DEFAULT))
            reader->stream = stream;
    }
    if (!reader->stream) return refuse(reader->error, "%s holds no sound", reader->track->name);
    reader->stream->discard = AVDISCARD_DEFAULT;
    return true;
}

// FFmpeg mistakes the samples of a big-endian WAV file for little-endian ones.
static enum AVCodecID codec_of(const SoundReader *reader) {
    enum AVCodecID codec = reader->stream->codecpar->codec_id;
    if (!signature_matches((Signature)SIGNATURE("RIFX"), reader->cursor.file.bytes, reader->cursor.file.size))
        return codec;
    switch (codec) {
    case AV_CODEC_ID_PCM_S16LE: return AV_CODEC_ID_PCM_S16BE;
    case AV_CODEC_ID_PCM_S24LE: return AV_CODEC_ID_PCM_S24BE;
    case AV_CODEC_ID_PCM_S32LE: return AV_CODEC_ID_PCM_S32BE;
    case AV_CODEC_ID_PCM_F32LE: return AV_CODEC_ID_PCM_F32BE;
    case AV_CODEC_ID_PCM_F64LE: return AV_CODEC_ID_PCM_F64BE;
    default: return codec;
    }
}

// The codec of some streams is known only from their first packet.
static bool open_decoder(SoundReader *reader) {
    AVCodecParameters *parameters = reader->stream->codecpar;
    parameters->codec_id = codec_of(reader);
    // Prefer libopus, the reference that other programs use. FFmpeg's own Opus decoder resamples speech differently.
    const AVCodec *codec = parameters->codec_id == AV_CODEC_ID_OPUS ? avcodec_find_decoder_by_name("libopus") : NULL;
    if (!codec) codec = avcodec_find_decoder(parameters->codec_id);
    if (!codec || codec->type != AVMEDIA_TYPE_AUDIO)
        return refuse(reader->error, "%s cannot be read as sound, as its codec is \"%s\"; convert it to " READABLE,
                      reader->track->name, avcodec_get_name(parameters->codec_id));
    AVCodecContext *decoder = reader->decoder = avcodec_alloc_context3(codec);
    if (!decoder || avcodec_parameters_to_context(decoder, parameters) < 0) return out_of_memory(reader);
    decoder->pkt_timebase = reader->stream->time_base;
    decoder->request_sample_fmt = AV_SAMPLE_FMT_FLT;
    // Encoders of other formats are known to write wrong checksums.
    if (codec->id == AV_CODEC_ID_FLAC) decoder->err_recognition = AV_EF_CRCCHECK | AV_EF_EXPLODE;
    int status = avcodec_open2(decoder, codec, NULL);
    return status >= 0 || refuse(reader->error, "%s has a damaged or unusual %s header (%s); export it again",
                                 reader->track->name, avcodec_get_name(codec->id), av_err2str(status));
}

static float sample_at(const uint8_t *plane, size_t index, enum AVSampleFormat packed_format) {
    switch (packed_format) {
    case AV_SAMPLE_FMT_U8: return (float)(plane[index] - 0x80) * 0x1p-7F;
    case AV_SAMPLE_FMT_S16: return (float)((const int16_t *)plane)[index] * 0x1p-15F;
    case AV_SAMPLE_FMT_S32: return (float)((const int32_t *)plane)[index] * 0x1p-31F;
    case AV_SAMPLE_FMT_S64: return (float)((const int64_t *)plane)[index] * 0x1p-63F;
    case AV_SAMPLE_FMT_FLT: return ((const float *)plane)[index];
    case AV_SAMPLE_FMT_DBL: return (float)((const double *)plane)[index];
    default: return NAN;
    }
}

// Averages the channels, as librosa does. libswresample would weight them by speaker position.
static void mix_down(const AVFrame *frame, int first, int count, float *mono) {
    int channels = frame->ch_layout.nb_channels;
    enum AVSampleFormat packed_format = av_get_packed_sample_fmt(frame->format);
    bool is_planar = av_sample_fmt_is_planar(frame->format);
    memset(mono, 0, (size_t)count * sizeof *mono);
    for (int channel = 0; channel < channels; channel++) {
        const uint8_t *plane = frame->extended_data[is_planar ? channel : 0];
        size_t step = is_planar ? 1 : (size_t)channels, start = first * step + (is_planar ? 0 : channel);
        for (int i = 0; i < count; i++) mono[i] += sample_at(plane, start + i * step, packed_format);
    }
    for (int i = 0; i < count; i++) mono[i] /= (float)channels;
}

static bool refuse_damaged(const SoundReader *reader) {
    return refuse(reader->error, "%s is damaged after %.1f seconds (%s); export it again", reader->track->name,
                  reader->track->info.seconds, *first_error ? first_error : "a part is missing");
}

// An error counts only if more sound follows it. Otherwise it concerns a trailing tag, or the last packet of a
// recording.
static bool add_frame(SoundReader *reader, bool follows_damage) {
    if (follows_damage) return refuse_damaged(reader);
    const AVFrame *frame = reader->frame;
    // After a change of rate, the MP3 decoder's first frame still states the old one.
    int rate = reader->decoder->sample_rate > 0 ? reader->decoder->sample_rate : frame->sample_rate;
    float mono[BLOCK_SAMPLES];
    for (int first = 0; first < frame->nb_samples; first += BLOCK_SAMPLES) {
        int count = min_int(BLOCK_SAMPLES, frame->nb_samples - first);
        mix_down(frame, first, count, mono);
        if (!track_add(reader->track, mono, (size_t)count, rate, frame->ch_layout.nb_channels, reader->error))
            return false;
    }
    return true;
}

// A NULL packet drains the decoder.
static bool decode(SoundReader *reader, const AVPacket *packet) {
    bool follows_damage = packet && *first_error;
    int status = avcodec_send_packet(reader->decoder, packet);
    while (status >= 0 && (status = avcodec_receive_frame(reader->decoder, reader->frame)) >= 0)
        if (!add_frame(reader, follows_damage)) return false;
    if (status != AVERROR(EAGAIN) && status != AVERROR_EOF) note_failure(status);
    return true;
}

static bool take_packet(SoundReader *reader) {
    const AVPacket *packet = reader->packet;
    if (packet->stream_index != reader->stream->index || packet->size == 0) return true;
    reader->packet_bytes += (size_t)packet->size;
    if (packet->pos >= 0) reader->read_bytes = FFMAX(reader->read_bytes, (size_t)packet->pos + (size_t)packet->size);
    if (packet->pts != AV_NOPTS_VALUE)
        reader->last_time = ((double)packet->pts + (double)packet->duration) * av_q2d(reader->stream->time_base);
    if (!reader->decoder && !open_decoder(reader)) return false;
    if (reader->decoder->codec_id == AV_CODEC_ID_OPUS && sound_is_zeroed_opus(packet->data, (size_t)packet->size)) {
        note_failure(AVERROR_INVALIDDATA);
        return true;
    }
    return decode(reader, packet);
}

// Whether the packets end well before the file does. FFmpeg stops silently at a damaged MP4 fragment.
static bool has_stopped_early(const SoundReader *reader) {
    InputFile file = reader->cursor.file;
    size_t unread = file.size - FFMIN(reader->read_bytes, file.size);
    if (*first_error) return unread > LAST_PACKET_BYTES || reader->track->info.seconds == reader->start_seconds;
    return is_one_of(reader, "mov") && reader->container->nb_streams == 1 &&
           memmem(file.bytes + file.size - unread, unread, "moof", 4);
}

static bool read_packets(SoundReader *reader) {
    *first_error = '\0'; // errors in the headers concern only tags and cover art
    int status;
    while ((status = av_read_frame(reader->container, reader->packet)) >= 0) {
        bool is_taken = take_packet(reader);
        av_packet_unref(reader->packet);
        if (!is_taken) return false;
    }
    if (status != AVERROR_EOF) note_failure(status);
    if (has_stopped_early(reader)) return refuse_damaged(reader);
    return !reader->decoder || decode(reader, NULL);
}

// The duration that the headers state, or 0. With video, the container's duration may not be the sound's.
static double stated_seconds(const SoundReader *reader) {
    const AVStream *stream = reader->stream;
    const AVFormatContext *container = reader->container;
    if (container->nb_streams > 1 && is_one_of(reader, "asf")) return 0;
    if (stream->duration > 0) return (double)stream->duration * av_q2d(stream->time_base);
    return container->nb_streams == 1 && container->duration > 0 ? (double)container->duration / AV_TIME_BASE : 0;
}

// Stated lengths may count an encoder's delay and padding, of a few frames.
static bool check_length(const SoundReader *reader) {
    const Track *track = reader->track;
    double stated = stated_seconds(reader), found = track->info.seconds - reader->start_seconds;
    if (is_one_of(reader, TIMED_CONTAINERS)) found = fmax(found, reader->last_time);
    return found + fmax(0.1, track->segment_rate ? 4096.0 / track->segment_rate : 0) >= stated ||
           refuse(reader->error,
                  "%s is damaged or cut short: it has %.1f of the %.1f seconds that it states; copy or export it again",
                  track->name, found, stated);
}

// Returns "mp3" or "aac" if the file ends in a series of such frames, and otherwise NULL.
static const char *frames_at_end(InputFile file) {
    enum { END_BYTES = 16 << 10, MAX_TRIES = 64 };
    uint8_t end[END_BYTES + AVPROBE_PADDING_SIZE] = {0};
    int size = (int)FFMIN(file.size, END_BYTES);
    memcpy(end, file.bytes + file.size - size, (size_t)size);
    for (int at = 0, tries = 0; at < size && tries < MAX_TRIES; at++) {
        if (end[at] != 0xFF || end[at + 1] < 0xE0 || end[at + 1] == 0xFF) continue;
        tries++;
        const AVInputFormat *format = av_probe_input_format2(&(AVProbeData){"", end + at, size - at, NULL}, true,
                                                             &(int){AVPROBE_SCORE_EXTENSION});
        if (format && av_match_name(format->name, "aac,mp3")) return format->name;
    }
    return NULL;
}

// Detects MP3 or AAC appended to a file of another format. They need no header, so only their frames show it. Quiet PCM
// passes FFmpeg's probe for those frames, so PCM gets a stricter test.
static bool check_end(const SoundReader *reader) {
    enum AVCodecID codec = reader->stream->codecpar->codec_id;
    if (reader->container->nb_streams > 1) return true;
    bool is_pcm = av_get_bits_per_sample(codec) > 0;
    const char *format = is_pcm ? sound_trailing_frames(reader->cursor.file) : frames_at_end(reader->cursor.file);
    bool is_mpeg = codec == AV_CODEC_ID_MP1 || codec == AV_CODEC_ID_MP2 || codec == AV_CODEC_ID_MP3;
    return !format || (strcmp(format, "mp3") == 0 ? is_mpeg : is_one_of(reader, "aac")) ||
           refuse(reader->error, "%s goes on in another format (%s); export it as one file", reader->track->name,
                  format);
}

static bool check_fragments(const SoundReader *reader) {
    bool is_checked = is_one_of(reader, "mov") && reader->container->nb_streams == 1;
    return !is_checked || !sound_has_lost_fragment(reader->cursor.file, reader->packet_bytes) ||
           refuse(reader->error, "%s is damaged: one of its fragments cannot be read; export it again",
                  reader->track->name);
}

static void close_container(SoundReader *reader) {
    avformat_close_input(&reader->container);
    if (reader->input) av_free(reader->input->buffer);
    avio_context_free(&reader->input);
}

bool sound_decode_part(InputFile file, Track *track, Error *error) {
    av_log_set_callback(on_log);
    *first_error = '\0';
    SoundReader reader = {{file, 0},      .packet = av_packet_alloc(),          .frame = av_frame_alloc(),
                          .track = track, .start_seconds = track->info.seconds, .error = error};
    bool is_read = ((reader.packet && reader.frame) || out_of_memory(&reader)) && open_container(&reader) &&
                   choose_stream(&reader) && read_packets(&reader) && check_length(&reader) && check_end(&reader) &&
                   check_fragments(&reader);
    av_frame_free(&reader.frame);
    av_packet_free(&reader.packet);
    avcodec_free_context(&reader.decoder);
    close_container(&reader);
    return is_read;
}

// The tag's name differs between formats, and a converter carries it from one to another.
static char *record_among(const AVDictionary *tags) {
    for (const AVDictionaryEntry *tag = NULL; (tag = av_dict_get(tags, "", tag, AV_DICT_IGNORE_SUFFIX));)
        if (text_starts_with(tag->value, "{\"v\":")) return must_copy(tag->value);
    return NULL;
}

char *sound_find_record(InputFile file, Error *error) {
    av_log_set_callback(on_log);
    Error problem = {0};
    SoundReader reader = {{file, 0}, .track = &(Track){.name = file.name}, .error = &problem};
    char *record = open_container(&reader) ? record_among(reader.container->metadata) : NULL;
    if (!record && reader.container && reader.container->nb_streams > 0)
        record = record_among(reader.container->streams[0]->metadata);
    if (problem.kind == ERROR_INPUT && *first_error == '\0')
        refuse(error, "%s is not a PNG, JPEG or WebP file or a sound, and only those record a job", file.name);
    error_forward(error, &problem);
    close_container(&reader);
    return record;
}
