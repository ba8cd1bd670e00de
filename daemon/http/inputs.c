// The pictures that a job was given, so that a client can build on it.
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/http/jobs.h"
#include "daemon/http/routes.h"

// Other inputs are not served. A recording may be a saved voice, which is the operator's and not the client's.
#define PICTURE_NAMES "@(images|mask|cover).*"

static void send_input(Exchange *exchange, const char *digest, Error *error) {
    OWNED_TEXT char *path = store_input_path(exchange->http->requests->store, digest);
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    struct stat status;
    if (descriptor < 0 || fstat(descriptor, &status) != 0) {
        fault(error, "that input of the job is lost: %s", strerror(errno));
        if (descriptor >= 0) close(descriptor);
        return;
    }
    struct MHD_Response *response = MHD_create_response_from_fd64((uint64_t)status.st_size, descriptor);
    if (!response) close(descriptor);
    respond_with(&exchange->response, MHD_HTTP_OK, "application/octet-stream", response);
    exchange->http->counters.sent_bytes += (double)status.st_size;
}

void serve_input_picture(Exchange *exchange, Error *error) {
    OWNED_MESSAGE Message *answer = ask_for_job_in_path(exchange, error);
    if (!answer) return;
    OWNED_JSON cJSON *jobs = jobs_of_answer(exchange, answer, true);
    const char *name = exchange->captures[1], *digest = json_text(json_get(jobs->child, "files"), name, "");
    bool is_batch = json_get(answer->header, "row_count");
    if (!is_batch && is_digest(digest) && fnmatch(PICTURE_NAMES, name, FNM_EXTMATCH) == 0)
        send_input(exchange, digest, error);
    else
        deny(&exchange->response, MHD_HTTP_NOT_FOUND, error,
             "there is no such picture; /v1/jobs/ID lists a job's files");
}
