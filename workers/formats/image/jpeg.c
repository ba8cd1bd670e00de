// JPEG, through libjpeg. The library reports errors by longjmp, so each function that calls setjmp owns no resources.
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
// These two need stdio.h before them.
#include <jerror.h>
#include <jpeglib.h>

#include "proto/job/job.h"
#include "workers/formats/image/codec.h"
#include "workers/formats/input/stop_check.h"

// MAX_SCANS bounds the time to decode: each scan of a progressive file is a pass over the whole picture, and encoders
// write about ten.
enum {
    QUALITY = 95,
    MAX_SCANS = 100,
    MAX_SEGMENT_BYTES = 65533,
    EXIF_MARKER = JPEG_APP0 + 1,
    PROFILE_MARKER = JPEG_APP0 + 2
};

// A record is split across comment segments, each of which starts with this tag.
static const char RECORD_TAG[] = RECORD_KEY ":";
enum { TAG_BYTES = sizeof RECORD_TAG - 1 };

typedef struct {
    struct jpeg_error_mgr library; // first, so that the callbacks can find the rest
    jmp_buf jump;
    const char *name; // NULL when writing
    Error *error;
} ErrorHandler;

static _Noreturn void give_up(j_common_ptr jpeg, const char *reason) {
    ErrorHandler *handler = (ErrorHandler *)jpeg->err;
    if (handler->name)
        refuse(handler->error, "%s is a damaged or unusual JPEG file: %s", handler->name, reason);
    else
        fault(handler->error, "cannot encode the picture: %s", reason);
    longjmp(handler->jump, 1);
}

static void on_error(j_common_ptr jpeg) {
    char reason[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, reason);
    give_up(jpeg, reason);
}

// Refuses truncated files, which the library would fill with grey. A single-scan file that lacks only its end marker is
// accepted.
static void on_message(j_common_ptr jpeg, int level) {
    if (level >= 0 || !jpeg->is_decompressor) return;
    const struct jpeg_decompress_struct *reader = (j_decompress_ptr)jpeg;
    bool is_one_scan = reader->comps_in_scan > 0 && reader->comps_in_scan == reader->num_components &&
                       !reader->progressive_mode && !reader->arith_code;
    if (jpeg->err->msg_code == JWRN_HIT_MARKER || (jpeg->err->msg_code == JWRN_JPEG_EOF && !is_one_scan))
        give_up(jpeg, "it is cut short");
}

static void on_progress(j_common_ptr jpeg) {
    if (((j_decompress_ptr)jpeg)->input_scan_number > MAX_SCANS) give_up(jpeg, "it has over 100 scans");
    ErrorHandler *handler = (ErrorHandler *)jpeg->err;
    if (!should_continue(handler->error)) longjmp(handler->jump, 1);
}

static struct jpeg_error_mgr *handlers_of(ErrorHandler *handler) {
    jpeg_std_error(&handler->library);
    handler->library.error_exit = on_error;
    handler->library.emit_message = on_message;
    return &handler->library;
}

// Keeps the segments of `markers`, a list that ends with 0.
static bool read_header(j_decompress_ptr jpeg, InputFile file, const int *markers) {
    if (setjmp(((ErrorHandler *)jpeg->err)->jump)) return false;
    jpeg_create_decompress(jpeg);
    jpeg_mem_src(jpeg, file.bytes, file.size);
    for (int i = 0; markers[i]; i++) jpeg_save_markers(jpeg, markers[i], MAX_SEGMENT_BYTES);
    return jpeg_read_header(jpeg, TRUE) == JPEG_HEADER_OK;
}

static bool starts_with(jpeg_saved_marker_ptr segment, const char *tag, size_t size) {
    return segment->data_length >= size && memcmp(segment->data, tag, size) == 0;
}

static bool read_profile(j_decompress_ptr jpeg, Buffer *profile) {
    if (setjmp(((ErrorHandler *)jpeg->err)->jump)) return false;
    JOCTET *bytes;
    unsigned size;
    if (jpeg_read_icc_profile(jpeg, &bytes, &size)) *profile = (Buffer){(char *)bytes, size, size};
    return true;
}

// Stops after the last row, so the later pictures of a multi-picture file are never parsed.
static bool read_pixels(j_decompress_ptr jpeg, const Picture *picture) {
    if (setjmp(((ErrorHandler *)jpeg->err)->jump)) return false;
    jpeg->out_color_space = jpeg->num_components == 4 ? JCS_CMYK : JCS_EXT_RGBA;
    jpeg_start_decompress(jpeg);
    while (jpeg->output_scanline < jpeg->output_height) {
        JSAMPROW row = picture->rgb + (size_t)4 * picture->width * jpeg->output_scanline;
        jpeg_read_scanlines(jpeg, &row, 1);
        // Adobe's programs store CMYK inverted.
        if (jpeg->out_color_space == JCS_CMYK && jpeg->saw_Adobe_marker)
            for (int i = 0; i < 4 * picture->width; i++) row[i] = (JSAMPLE)~row[i];
    }
    return true;
}

static bool decode(InputFile file, DecodedPicture *decoded, Error *error) {
    ErrorHandler handler = {.name = file.name, .error = error};
    struct jpeg_decompress_struct jpeg = {.err = handlers_of(&handler)};
    bool done = read_header(&jpeg, file, (int[]){EXIF_MARKER, PROFILE_MARKER, 0}) &&
                decoded_allocate(decoded, file, jpeg.image_width, jpeg.image_height, error);
    for (jpeg_saved_marker_ptr segment = jpeg.marker_list; done && segment; segment = segment->next)
        if (decoded->exif.size == 0 && starts_with(segment, "Exif", sizeof "Exif"))
            done = buffer_append(&decoded->exif, segment->data, segment->data_length, error);
    struct jpeg_progress_mgr progress = {.progress_monitor = on_progress};
    jpeg.progress = &progress;
    done = done && read_profile(&jpeg, &decoded->profile) && read_pixels(&jpeg, &decoded->picture);
    if (jpeg.num_components == 4) decoded->format.channels = CHANNELS_CMYK;
    jpeg_destroy_decompress(&jpeg);
    return done;
}

static bool read_size(InputFile file, int *width, int *height) {
    ErrorHandler handler = {.name = file.name, .error = &(Error){0}};
    struct jpeg_decompress_struct jpeg = {.err = handlers_of(&handler)};
    bool done = read_header(&jpeg, file, (int[]){0});
    *width = (int)jpeg.image_width;
    *height = (int)jpeg.image_height;
    jpeg_destroy_decompress(&jpeg);
    return done;
}

static char *read_record(InputFile file, Error *error) {
    ErrorHandler handler = {.name = file.name, .error = error};
    struct jpeg_decompress_struct jpeg = {.err = handlers_of(&handler)};
    Buffer record = {0};
    bool done = read_header(&jpeg, file, (int[]){JPEG_COM, 0});
    for (jpeg_saved_marker_ptr segment = jpeg.marker_list; done && segment; segment = segment->next)
        if (starts_with(segment, RECORD_TAG, TAG_BYTES))
            done = buffer_append(&record, segment->data + TAG_BYTES, segment->data_length - TAG_BYTES, error);
    jpeg_destroy_decompress(&jpeg);
    if (!done || record.size == 0 || !buffer_append(&record, "", 1, error)) buffer_clear(&record);
    return record.bytes;
}

static void write_record(j_compress_ptr jpeg, const char *record) {
    for (size_t size; (size = strnlen(record, MAX_SEGMENT_BYTES - TAG_BYTES)) > 0; record += size) {
        jpeg_write_m_header(jpeg, JPEG_COM, (unsigned)(TAG_BYTES + size));
        for (size_t i = 0; i < TAG_BYTES + size; i++)
            jpeg_write_m_byte(jpeg, i < TAG_BYTES ? RECORD_TAG[i] : record[i - TAG_BYTES]);
    }
}

static bool write_pixels(j_compress_ptr jpeg, FILE *file, const Picture *picture, const char *record, int quality) {
    if (setjmp(((ErrorHandler *)jpeg->err)->jump)) return false;
    jpeg_create_compress(jpeg);
    jpeg_stdio_dest(jpeg, file);
    jpeg->image_width = (JDIMENSION)picture->width;
    jpeg->image_height = (JDIMENSION)picture->height;
    jpeg->input_components = 3;
    jpeg->in_color_space = JCS_RGB;
    jpeg_set_defaults(jpeg);
    jpeg_set_quality(jpeg, quality == BEST_QUALITY ? QUALITY : quality, TRUE);
    jpeg->comp_info[0].h_samp_factor = jpeg->comp_info[0].v_samp_factor = 1; // colour at full resolution
    jpeg_start_compress(jpeg, TRUE);
    if (record) write_record(jpeg, record);
    while (jpeg->next_scanline < jpeg->image_height)
        jpeg_write_scanlines(jpeg, &(JSAMPROW){picture->rgb + (size_t)3 * picture->width * jpeg->next_scanline}, 1);
    jpeg_finish_compress(jpeg);
    return true;
}

static char *encode(const Picture *picture, const char *record, int quality, size_t *size, Error *error) {
    char *bytes = NULL;
    FILE *file = open_memstream(&bytes, size);
    ErrorHandler handler = {.error = error};
    struct jpeg_compress_struct jpeg = {.err = handlers_of(&handler)};
    bool written = file && write_pixels(&jpeg, file, picture, record, quality);
    jpeg_destroy_compress(&jpeg);
    if (file && fclose(file) == 0 && written) return bytes;
    fault(error, "out of memory encoding the picture");
    free(bytes);
    return NULL;
}

static bool recognises(InputFile file) {
    return memcmp(file.bytes, "\xFF\xD8\xFF", 3) == 0;
}

const Codec JPEG_CODEC = {"jpeg", recognises, read_size, decode, read_record, encode};
