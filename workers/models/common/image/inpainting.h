// What the families share of an `edit` with a mask or a strength, which redraws part of the job's first picture.
//
//     vision --kept--> head           the tokens that the mask does not touch
//     vision --picture, mask--> vae   the files, since only the vision role is given them
//
// The model draws on a canvas of its own size. The vae role resizes that to the picture's, and composites it through
// the mask, so the other pixels never pass through the autoencoder.
#pragma once

#include <math.h>

#include "workers/models/common/image/pictures.h"

#define MASK JOB(mask, PICTURES), .role = "vision", .min_count = 1, .max_count = 1
#define MASK_HELP "redraw only where this picture is white, or transparent if it has transparency"
#define STRENGTH JOB(strength, NUMBER), .max = 1

// How the picture lies on the canvas: over all of it, or in its middle, with its edge pixels repeated around it.
typedef enum { FRAMING_STRETCHED, FRAMING_PADDED } Framing;

static inline bool job_inpaints(const Job *job) {
    return job->mask.count > 0 || !isnan(job->strength);
}

static inline double job_strength(const Job *job) {
    return isnan(job->strength) ? 1 : job->strength;
}

// attempt_admit for the vision role, which adds the memory that the full-size pictures take here and in the vae role.
bool inpainting_admit(Attempt *attempt, size_t memory);

// Refuses a mask that inpainting_begin would refuse.
bool inpainting_check_mask(const Job *job, Error *error);

// Turns the decoded picture into the canvas, whose tokens form `grid`, and sends the other roles their parts. False
// means that the attempt has failed.
bool inpainting_begin(Attempt *attempt, Picture *picture, PictureSize canvas, PatchGrid grid, Framing framing);

// For the head role: the grid positions of the kept tokens, as a column.
Tensor inpainting_receive_kept(Attempt *attempt);

// For the vae role: pictures_output of the decoded canvas, composited over the picture.
void inpainting_output(Attempt *attempt, FeatureMap map, float byte_offset, Framing framing);
