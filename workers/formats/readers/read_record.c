// Prints the record in a sound file's tags, or nothing if it has none.
#include <string.h>

#include "workers/formats/readers/process.h"
#include "workers/formats/readers/sound_decoder.h"

int main(int argc, char **argv) {
    Error error = {0};
    InputFile file;
    OWNED_TEXT char *record = process_begin(argc, argv, &file, &error) ? sound_find_record(file, &error) : NULL;
    if (record) process_print(record, strlen(record), &error);
    return process_end(&error);
}
