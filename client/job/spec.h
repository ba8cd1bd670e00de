// A job spec: what the command line, and the job file or picture that it names, say about a job.
#pragma once

#include "client/job/uploads.h"
#include "proto/util/digest.h"

typedef struct {
    const Arguments *arguments;
    cJSON *file;                      // the fields from --job or --from; empty without either
    const char *file_name;            // NULL without either
    char *file_folder;                // the base for the file's relative paths
    cJSON *record;                    // the record in the file of --from, or NULL
    cJSON *book;                      // what `latent-worker book` made of --prompt-file, or NULL
    cJSON *sweep;                     // NULL without --sweep
    char *piped_input;                // the text that goes before the prompt of `ask`, or NULL
    char *model;                      // an absolute path or a name; if not given, NULL until job_spec_describe
    char *task, *precision, *kernels; // NULL if not given

    // Set by job_spec_describe.
    cJSON *description;
    Uploads uploads;
} JobSpec;

// Reads everything that needs no daemon. Release the spec even after a failure.
bool job_spec_read(JobSpec *spec, const Arguments *arguments, Error *error);
void job_spec_release(JobSpec *spec);

// The path of the file that the job speaks, or NULL if it speaks none.
const char *job_spec_book(const JobSpec *spec);

// Its name is the same each time that a command is repeated, so that a private daemon finds the job's checkpoint. For a
// book it is the same after the book has been edited.
PrivateStore job_spec_private_store(const JobSpec *spec);

// Chooses the model if none was given, and fetches its description from the daemon.
bool job_spec_describe(JobSpec *spec, Connection *connection, Error *error);

// Whether a file that is to be spoken is read as a book, without its markup.
bool job_spec_reads_books(const JobSpec *spec);
