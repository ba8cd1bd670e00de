// An HTTP request as "METHOD PATH", a line for each header, an empty line and the body. None may be answered with 500.
#include <arpa/inet.h>
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/util/file.h"
#include "proto/util/text.h"
#include "tests/fuzz/parts/coordinator.h"
#include "tests/fuzz/support.h"

enum { PATIENCE_MS = 60 }; // a request that is accepted waits for workers, of which there are none

static struct sockaddr_in find_server(void) {
    OWNED_MESSAGE Message *answer = ask("{\"type\": \"invite\", \"kind\": \"api\"}");
    const char *port = strrchr(json_text(answer->header, "url", ":"), ':') + 1;
    return (struct sockaddr_in){AF_INET, htons((uint16_t)strtol(port, NULL, 10)), .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

static void send_request(int connection, const uint8_t *bytes, size_t size) {
    OWNED_TEXT char *head = input_text(bytes, size);
    char *end = strstr(head, "\n\n");
    size_t skipped = end ? (size_t)(end - head) + 2 : size;
    if (end) end[1] = '\0';
    char *headers = strchrnul(head, '\n');
    OWNED_TEXT char *lines = text_replace(*headers ? headers + 1 : "", "\n", "\r\n");
    OWNED_TEXT char *start = must_format("%.*s HTTP/1.1\r\nHost: localhost\r\nContent-Length: %zu\r\n%s\r\n",
                                         (int)(headers - head), head, size - skipped, lines);
    Error refused_early = {0};
    if (descriptor_write(connection, start, strlen(start), "", &refused_early))
        descriptor_write(connection, bytes + skipped, size - skipped, "", &refused_early);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    static struct sockaddr_in server;
    if (!server.sin_port) server = find_server();
    int connection = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    while (connection < 0 || connect(connection, (struct sockaddr *)&server, sizeof server) != 0) {
        bool is_interrupted = errno == EINTR; // by libFuzzer's timer
        log_failure("cannot connect: %s", strerror(errno));
        if (!is_interrupted) abort();
    }
    send_request(connection, bytes, size);
    char response[4096] = "";
    if (poll(&(struct pollfd){.fd = connection, .events = POLLIN}, 1, PATIENCE_MS) > 0 &&
        read(connection, response, sizeof response - 1) > 0 && text_starts_with(response, "HTTP/1.1 500")) {
        log_failure("%s", response);
        abort();
    }
    // A reset leaves no port waiting.
    if (setsockopt(connection, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger)) != 0) abort();
    close(connection);
    clear_queue();
    return 0;
}
