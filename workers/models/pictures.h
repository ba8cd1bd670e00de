// A job's pictures on their way into and out of tensors, whose values are nominally -1 to 1.
#pragma once

#include "workers/formats/picture.h"
#include "workers/layers/autoencoder.h"
#include "workers/models/attempt.h"

// Decodes file number `index` of the job's `images`, following its `alpha`. False means that the attempt has failed.
bool pictures_read(Attempt *attempt, int index, Picture *picture);

// The size that the file states. False if reading it would fail.
bool pictures_size(const Attempt *attempt, int index, int *width, int *height);

FeatureMap pictures_upload(Ops *ops, const Picture *picture);

// Emits the map as a PNG that records the job.
void pictures_output(Attempt *attempt, FeatureMap map);

// Traces a map as [height, width, channels].
void pictures_trace(Attempt *attempt, const char *name, int number, FeatureMap map);
