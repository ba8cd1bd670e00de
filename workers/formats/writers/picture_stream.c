#include "workers/formats/writers/picture_stream.h"

#include <stdio.h>
#include <stdlib.h>

#include "proto/job/job.h"
#include "proto/wire/message.h"
#include "workers/formats/image/picture_file.h"

#define CUT_SHORT "the stream of pictures was cut short"

static cJSON *read_line(Error *error) {
    OWNED_TEXT char *line = NULL;
    ssize_t length = getline(&line, &(size_t){0}, stdin);
    if (length > 0) return json_parse_object(line, (size_t)length, "a line of the stream of pictures", error);
    fault(error, CUT_SHORT);
    return NULL;
}

static bool read_picture(const char *name, size_t size, Picture *picture, Error *error) {
    OWNED_TEXT char *bytes = size <= MAX_INPUT_BYTES ? malloc(size) : NULL;
    if (!bytes) return error_out_of_memory(error, name, size);
    if (fread(bytes, 1, size, stdin) != size) return fault(error, CUT_SHORT);
    return picture_file_decode((InputFile){(uint8_t *)bytes, size, name}, ALPHA_OVER_WHITE, picture, error);
}

cJSON *picture_stream_next(Picture *picture, Error *error) {
    OWNED_JSON cJSON *item = read_line(error);
    size_t size = (size_t)json_whole(item, "size");
    if (!item || json_flag(item, "end")) return NULL;
    return size == 0 || read_picture(json_text(item, "name", "a picture"), size, picture, error) ? json_move(&item)
                                                                                                 : NULL;
}

int picture_stream_main(int argc, char **argv, WriteCallback *write_file) {
    if (argc != 2) {
        log_failure("`latent get` runs this program; you should not need to");
        return ERROR_INPUT;
    }
    Error error = {0};
    OWNED_JSON cJSON *settings = read_line(&error), *answer = cJSON_CreateObject();
    if (!settings || !save_with(argv[1], write_file, &(PictureStream){argv[1], settings}, &error))
        error_to_json(&error, answer);
    OWNED_TEXT char *text = cJSON_PrintUnformatted(answer);
    return puts(text) < 0 || fflush(stdout) != 0 ? ERROR_FAILED : (int)error.kind;
}
