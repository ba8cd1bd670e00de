// The folders that trainers save, with the optimiser's state beside the weights.
#pragma once

#include "proto/util/error.h"

// The files in which transformers' Trainer, Accelerate, DeepSpeed and BAGEL's trainer keep their state.
#define TRAINING_STATE_FILES "optimizer?(.*).pt|@(scheduler|scaler|data_status).pt|rng_state*.pth|*_optim_states.pt"

// Refuses a file of DeepSpeed's that holds only one rank's part of the weights.
bool training_check_whole(const char *folder, const char *name, Error *error);

// For a folder with no weight files at its top. Returns the relative path of the weights in the step that DeepSpeed's
// `latest` names, which the caller frees. Returns NULL, with no error, if the folder is no trainer's.
char *training_find_weights(const char *folder, Error *error);
