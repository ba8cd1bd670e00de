#include "client/output/sound/chapters.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <utf8proc.h>

#include "client/base/string_list.h"
#include "client/output/sound/file.h"
#include "client/output/sound/segments.h"
#include "proto/job/types/contents.h"
#include "proto/sound/tags.h"
#include "proto/util/file.h"
#include "proto/util/save.h"

enum { MAX_NAME_TITLE_BYTES = 120, MAX_CHARACTER_BYTES = 4, MIN_DIGITS = 2 };

// Players keep books on FAT and NTFS, which forbid these marks. Invisible characters could disguise a name, but some
// scripts need the two joiners.
static bool suits_name(int32_t character) {
    enum { NON_JOINER = 0x200C, JOINER = 0x200D };
    const char *category = utf8proc_category_string(character);
    if (character == NON_JOINER || character == JOINER) return true;
    return category[0] != 'Z' && strcmp(category, "Cc") != 0 && strcmp(category, "Cf") != 0 &&
           !(character < 0x80 && strchr("/\\:*?\"<>|", character));
}

// Each run of unsuitable characters becomes one space. The result starts with a space unless it is empty.
static char *title_for_name(const char *title) {
    char name[MAX_NAME_TITLE_BYTES + 1 + MAX_CHARACTER_BYTES + 1];
    size_t length = 0;
    bool needs_space = true;
    int32_t character;
    for (ssize_t size; *title && length < MAX_NAME_TITLE_BYTES &&
                       (size = utf8proc_iterate((const uint8_t *)title, -1, &character)) > 0;
         title += size) {
        bool is_kept = suits_name(character);
        if (is_kept && needs_space) name[length++] = ' ';
        if (is_kept) length += (size_t)utf8proc_encode_char(character, (uint8_t *)name + length);
        needs_space = !is_kept;
    }
    while (length > 0 && strchr(". ", name[length - 1])) length--;
    return must_format("%.*s", (int)length, name);
}

// The number makes the name unique and puts it in order, whatever the title is.
static char *chapter_path(ChapterFolder folder, const cJSON *contents, int number) {
    int digits = max_int(MIN_DIGITS, snprintf(NULL, 0, "%d", cJSON_GetArraySize(contents)));
    OWNED_TEXT char *title = title_for_name(json_text(cJSON_GetArrayItem(contents, number - 1), "title", ""));
    return must_format("%s%0*d%s.%s", folder.path, digits, number, title, folder.format);
}

// A link counts even if it leads nowhere.
static bool check_free(ChapterFolder folder, const char *path, Error *error) {
    return folder.may_replace || lstat(path, &(struct stat){0}) != 0 ||
           refuse(error, "%s is there already; give another folder, or --force to replace the chapters' files", path);
}

bool chapter_folder_check(ChapterFolder folder, const cJSON *fields, Error *error) {
    const cJSON *contents = json_get(fields, "contents");
    Range range = range_read(json_get(fields, "chapters"));
    for (int number = range.first; number <= min_int(range.last, cJSON_GetArraySize(contents)); number++) {
        OWNED_TEXT char *path = chapter_path(folder, contents, number);
        if (!check_free(folder, path, error)) return false;
    }
    return true;
}

typedef struct {
    SoundSource *source;
    const cJSON *chapter;
} ChapterFile;

static bool write_chapter(const void *context, int descriptor, Error *error) {
    const ChapterFile *file = context;
    OWNED_JSON cJSON *tags = tags_of_chapter(json_get(file->source->answer->header, "job"), file->chapter);
    return sound_source_write(file->source, json_number(file->chapter, "end", INFINITY), tags, descriptor, error);
}

static bool have_same_contents(const char *path, const char *other_path) {
    Digest digest, other;
    size_t size;
    struct stat status;
    return lstat(path, &status) == 0 && S_ISREG(status.st_mode) && digest_of_file(path, &digest, &size) &&
           digest_of_file(other_path, &other, &size) && strcmp(digest.hex, other.hex) == 0;
}

// Adds each file's temporary path and its final one to the lists.
static bool write_chapters(ChapterFolder folder, SoundSource *source, const cJSON *chapters, StringList *temporaries,
                           StringList *paths, Error *error) {
    const cJSON *contents = job_contents(json_get(source->answer->header, "job")), *chapter;
    cJSON_ArrayForEach (chapter, chapters) {
        OWNED_TEXT char *path = chapter_path(folder, contents, json_int(chapter, "number", 0)),
                        *temporary = must_format("%s.latent-%s", folder.path, digest_random().hex);
        string_list_add(temporaries, temporary);
        string_list_add(paths, path);
        if (!save_with(temporary, write_chapter, &(ChapterFile){source, chapter}, error) ||
            (!have_same_contents(path, temporary) && !check_free(folder, path, error)))
            return false;
    }
    return true;
}

bool chapter_folder_save(ChapterFolder folder, Connection *connection, const Message *answer, Error *error) {
    OWNED_JSON cJSON *chapters = segments_fetch_chapters(connection, answer, error);
    if (!chapters) return false;
    if (!chapters->child) return fault(error, "the job has not finished a segment yet; give -o FILE");
    SoundSource source = {connection, answer, .format = folder.format};
    OWNED_STRINGS StringList temporaries = {0}, paths = {0};
    bool is_saved =
        sound_source_open(&source, error) && write_chapters(folder, &source, chapters, &temporaries, &paths, error);
    for (int i = 0; i < temporaries.count; i++) {
        // Renaming replaces a link itself, so nothing is written outside the folder.
        if (is_saved && rename(temporaries.items[i], paths.items[i]) != 0)
            is_saved = fault(error, "cannot write %s: %s", paths.items[i], strerror(errno));
        if (!is_saved) (void)unlink(temporaries.items[i]); // the error that matters is already set
    }
    sound_source_release(&source);
    return is_saved && folder_sync(folder.path, error);
}
