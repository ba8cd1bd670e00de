// Writes pictures of one size as numpy.savez would: a ZIP archive whose one member, arr_0.npy, is uint8
// [count, height, width, 3]. The stream's settings give the `count`. Only one picture is in memory at a time.
#include <archive.h>
#include <archive_entry.h>
#include <string.h>

#include "workers/formats/writers/picture_stream.h"

enum { NPY_HEADER_BYTES = 128, BLOCK_BYTES = 1 << 20 };

typedef struct {
    const char *path;
    struct archive *archive;
    int count, written;
    PictureSize size;
} Npz;

static bool check_archive(const Npz *npz, bool succeeded, Error *error) {
    if (succeeded) return true;
    int number = archive_errno(npz->archive);
    return fault(error, "cannot write %s: %s", npz->path,
                 number > 0 ? strerror(number) : archive_error_string(npz->archive));
}

static bool append(const Npz *npz, const void *bytes, size_t size, Error *error) {
    return check_archive(npz, archive_write_data(npz->archive, bytes, size) == (la_ssize_t)size, error);
}

static size_t picture_bytes(const Npz *npz) {
    return (size_t)3 * npz->size.width * npz->size.height;
}

// Version 1.0 of the NPY format: a signature, the length of the rest, and a Python literal padded with spaces.
static bool append_npy_header(const Npz *npz, Error *error) {
    enum { SIGNATURE_BYTES = 10, REST = NPY_HEADER_BYTES - SIGNATURE_BYTES };
    static const uint8_t SIGNATURE[SIGNATURE_BYTES] = {0x93, 'N', 'U', 'M', 'P', 'Y', 1, 0, REST, 0};
    OWNED_TEXT char *literal = must_format("{'descr': '|u1', 'fortran_order': False, 'shape': (%d, %d, %d, 3), }",
                                           npz->count, npz->size.height, npz->size.width),
                    *padded = must_format("%-*s\n", REST - 1, literal);
    return append(npz, SIGNATURE, SIGNATURE_BYTES, error) && append(npz, padded, REST, error);
}

// Knowing the size in advance lets libarchive choose ZIP64 for a member of 4 GB or more.
static bool begin_member(const Npz *npz, Error *error) {
    struct archive_entry *entry = archive_entry_new();
    if (!entry) return fault(error, "out of memory writing %s", npz->path);
    archive_entry_set_pathname(entry, "arr_0.npy");
    archive_entry_set_mode(entry, AE_IFREG | 0644);
    archive_entry_set_size(entry, (la_int64_t)(NPY_HEADER_BYTES + npz->count * picture_bytes(npz)));
    bool begun = check_archive(npz, archive_write_header(npz->archive, entry) == ARCHIVE_OK, error);
    archive_entry_free(entry);
    return begun && append_npy_header(npz, error);
}

static bool append_picture(Npz *npz, const char *name, const Picture *picture, Error *error) {
    if (npz->written++ == 0) {
        npz->size = (PictureSize){picture->width, picture->height};
        if (!begin_member(npz, error)) return false;
    }
    if (picture->width != npz->size.width || picture->height != npz->size.height)
        return refuse(error,
                      "%s is %d x %d and those before it are %d x %d, but an array holds pictures of one size; "
                      "collect the batch into a folder",
                      name, picture->width, picture->height, npz->size.width, npz->size.height);
    return append(npz, picture->rgb, picture_bytes(npz), error);
}

static bool append_all(Npz *npz, Error *error) {
    while (error->kind == ERROR_NONE) {
        OWNED_PICTURE Picture picture = {0};
        OWNED_JSON cJSON *item = picture_stream_next(&picture, error);
        if (!item) break;
        append_picture(npz, json_text(item, "name", "a picture"), &picture, error);
    }
    if (npz->written != npz->count) fault(error, "only %d of the %d pictures came", npz->written, npz->count);
    return error->kind == ERROR_NONE;
}

static bool write_npz(const void *context, int descriptor, Error *error) {
    const PictureStream *stream = context;
    Npz npz = {stream->path, archive_write_new(), .count = json_int(stream->settings, "count", 0)};
    if (!npz.archive) return fault(error, "out of memory writing %s", npz.path);
    bool is_open = archive_write_set_format_zip(npz.archive) == ARCHIVE_OK &&
                   archive_write_zip_set_compression_store(npz.archive) == ARCHIVE_OK &&
                   archive_write_set_bytes_per_block(npz.archive, BLOCK_BYTES) == ARCHIVE_OK &&
                   archive_write_set_bytes_in_last_block(npz.archive, 1) == ARCHIVE_OK &&
                   archive_write_open_fd(npz.archive, descriptor) == ARCHIVE_OK;
    bool written = check_archive(&npz, is_open, error) && append_all(&npz, error) &&
                   check_archive(&npz, archive_write_close(npz.archive) == ARCHIVE_OK, error);
    archive_write_free(npz.archive);
    return written;
}

int main(int argc, char **argv) {
    return picture_stream_main(argc, argv, write_npz);
}
