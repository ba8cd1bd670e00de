#include "workers/formats/readers/book/archive.h"

#include <stdlib.h>

bool book_archive_open(Archive *archive, InputFile file, Error *error) {
    *archive = (Archive){.name = file.name};
    zip_error_t problem;
    zip_error_init(&problem);
    zip_source_t *source = zip_source_buffer_create(file.bytes, file.size, 0, &problem);
    if (source) archive->zip = zip_open_from_source(source, ZIP_RDONLY, &problem);
    if (!archive->zip) {
        zip_source_free(source);
        refuse(error, "%s is damaged or cut short (%s); download or export it again", file.name,
               zip_error_strerror(&problem));
    }
    zip_error_fini(&problem);
    return archive->zip && (zip_get_num_entries(archive->zip, 0) <= MAX_ARCHIVE_ENTRIES ||
                            refuse(error, "%s holds more than the limit of %d files", file.name, MAX_ARCHIVE_ENTRIES));
}

void book_archive_close(Archive *archive) {
    if (archive->zip) zip_discard(archive->zip);
    archive->zip = NULL;
}

// A book that was made on Windows or a Mac may spell its own files in another case.
static zip_int64_t locate(const Archive *archive, const char *path) {
    zip_int64_t index = zip_name_locate(archive->zip, path, 0);
    return index >= 0 ? index : zip_name_locate(archive->zip, path, ZIP_FL_NOCASE);
}

bool book_archive_has(const Archive *archive, const char *path) {
    return locate(archive, path) >= 0;
}

const char *book_archive_find(const Archive *archive, const char *name) {
    zip_int64_t index = zip_name_locate(archive->zip, name, ZIP_FL_NODIR);
    return index >= 0 ? zip_get_name(archive->zip, (zip_uint64_t)index, 0) : NULL;
}

// Reading on to the entry's end has libzip check its CRC, and shows whether it is larger than it says.
static bool unpack(Archive *archive, const zip_stat_t *entry, Buffer *bytes, Error *error) {
    *bytes = (Buffer){malloc(entry->size + 1), entry->size, entry->size + 1};
    if (!bytes->bytes) return error_out_of_memory(error, entry->name, bytes->capacity);
    zip_file_t *file = zip_fopen_index(archive->zip, entry->index, 0);
    if (!file)
        return refuse(error, "%s: cannot unpack %.200s (%s); export the book again", archive->name, entry->name,
                      zip_strerror(archive->zip));
    bool is_whole = zip_fread(file, bytes->bytes, entry->size) == (zip_int64_t)entry->size &&
                    zip_fread(file, bytes->bytes + entry->size, 1) == 0;
    return (zip_fclose(file) == 0 && is_whole) ||
           refuse(error, "%s is damaged in %.200s; download or export it again", archive->name, entry->name);
}

bool book_archive_read(Archive *archive, const char *path, Buffer *bytes, Error *error) {
    zip_int64_t index = locate(archive, path);
    zip_stat_t entry;
    if (index < 0 || zip_stat_index(archive->zip, (zip_uint64_t)index, 0, &entry) != 0)
        return refuse(error, "%s lacks its file %.200s; download or export it again", archive->name, path);
    if (entry.size > (size_t)MAX_ENTRY_MB << 20)
        return refuse(error, "%s: %.200s unpacks to more than the limit of %d MB", archive->name, path, MAX_ENTRY_MB);
    archive->unpacked += entry.size;
    if (archive->unpacked > (size_t)MAX_UNPACKED_MB << 20)
        return refuse(error, "%s: its text unpacks to more than the limit of %d MB", archive->name, MAX_UNPACKED_MB);
    return unpack(archive, &entry, bytes, error);
}
