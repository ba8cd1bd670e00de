// The table of routes, as docs/openapi.json lists them, and their handlers.
#pragma once

#include "daemon/http/server/router.h"

extern const Route HTTP_ROUTES[];

Step serve_asset;                                                            // web/assets.c
Step serve_health, serve_readiness, serve_metrics;                           // metrics.c
Step list_models, show_model, list_speech_models;                            // openai/models.c
Step generate_pictures, edit_pictures;                                       // openai/images.c
Step complete_chat;                                                          // openai/chat.c
Step create_response;                                                        // openai/responses.c
Step speak, list_voices;                                                     // openai/speech.c
Step upload_file, submit_job, list_jobs, list_batches, show_job, change_job; // jobs.c
Step serve_result, serve_preview;                                            // results.c
Step serve_sound_piece, list_segments;                                       // spools.c
Step read_book;                                                              // books.c
Step serve_input_picture;                                                    // inputs.c
Step stream_events;                                                          // events.c

void refresh_response_models(Exchange *exchange); // openai/responses.c
