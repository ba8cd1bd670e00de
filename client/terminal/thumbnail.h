// Shows a picture file on the terminal, where it stays.
#pragma once

#include <sys/uio.h>

#include "client/terminal/screen.h"

// Refuses a file that is not a picture. With `is_hidden` it does only that.
bool thumbnail_show(const Screen *screen, struct iovec file, bool is_hidden, Error *error);
