// Reads a listing of jobs from the daemon, a page at a time.
#pragma once

#include "client/connection/connection.h"

typedef struct {
    Connection *connection;
    Message *request; // a `list` request, which the pager owns and modifies
    Message *answer;  // the latest page's answer
    cJSON *jobs;      // that page's jobs
} JobPager;

// Fetches the next page. Returns false after the last page or on an error. Release the pager either way.
bool job_pager_next(JobPager *pager, Error *error);
// Goes back to the first page, unless that is the latest one. Returns false if it is empty or on an error.
bool job_pager_rewind(JobPager *pager, Error *error);
void job_pager_release(JobPager *pager);
