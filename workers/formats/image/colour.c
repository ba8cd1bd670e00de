#include "workers/formats/image/colour.h"

#include <lcms2.h>
#include <math.h>

#include "workers/formats/input/stop_check.h"

// A grey pixel is read from the first of its four bytes.
#define TYPE_GREY_IN_RGBA (COLORSPACE_SH(PT_GRAY) | CHANNELS_SH(1) | EXTRA_SH(3) | BYTES_SH(1))

enum { PRIMARIES_BT709 = 1, LEVELS = 256 };
enum { TRANSFER_GAMMA_22 = 4, TRANSFER_GAMMA_28 = 5, TRANSFER_LINEAR = 8, TRANSFER_PQ = 16 };
enum { TRANSFER_CINEMA = 17, TRANSFER_HLG = 18 };

// From table 2 of ITU-T H.273.
static const struct {
    int code_point;
    cmsCIExyYTRIPLE primaries;
    cmsCIExyY white;
} GAMUTS[] = {
    {PRIMARIES_BT709, {{0.640, 0.330, 1}, {0.300, 0.600, 1}, {0.150, 0.060, 1}}, {0.3127, 0.3290, 1}},
    {4, {{0.670, 0.330, 1}, {0.210, 0.710, 1}, {0.140, 0.080, 1}}, {0.310, 0.316, 1}},    // NTSC of 1953
    {5, {{0.640, 0.330, 1}, {0.290, 0.600, 1}, {0.150, 0.060, 1}}, {0.3127, 0.3290, 1}},  // BT.601, 625 lines
    {6, {{0.630, 0.340, 1}, {0.310, 0.595, 1}, {0.155, 0.070, 1}}, {0.3127, 0.3290, 1}},  // BT.601, 525 lines
    {7, {{0.630, 0.340, 1}, {0.310, 0.595, 1}, {0.155, 0.070, 1}}, {0.3127, 0.3290, 1}},  // SMPTE 240M
    {9, {{0.708, 0.292, 1}, {0.170, 0.797, 1}, {0.131, 0.046, 1}}, {0.3127, 0.3290, 1}},  // BT.2020
    {11, {{0.680, 0.320, 1}, {0.265, 0.690, 1}, {0.150, 0.060, 1}}, {0.314, 0.351, 1}},   // DCI-P3
    {12, {{0.680, 0.320, 1}, {0.265, 0.690, 1}, {0.150, 0.060, 1}}, {0.3127, 0.3290, 1}}, // Display P3
};

static double nits_of_pq(double signal) {
    double power = pow(signal, 1 / 78.84375);
    return 10000 * pow(fmax(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power), 1 / 0.1593017578125);
}

// The HLG transfer function for a 1000-nit display, with the system gamma applied to each channel.
static double nits_of_hlg(double signal) {
    double scene = signal <= 0.5 ? signal * signal / 3 : (exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12;
    return 1000 * pow(scene, 1.2);
}

// Linear light as a fraction of white. For HDR, white is the reference white of ITU-R BT.2408, and brighter values are
// clipped.
static double linear_light(double signal, int transfer) {
    enum { WHITE_NITS = 203 };
    switch (transfer) {
    case TRANSFER_GAMMA_22: return pow(signal, 2.2);
    case TRANSFER_GAMMA_28: return pow(signal, 2.8);
    case TRANSFER_LINEAR: return signal;
    case TRANSFER_CINEMA: return pow(signal, 2.6);
    case TRANSFER_PQ: return fmin(nits_of_pq(signal) / WHITE_NITS, 1);
    case TRANSFER_HLG: return fmin(nits_of_hlg(signal) / WHITE_NITS, 1);
    // Still pictures that name a television curve, such as BT.709's, are displayed with sRGB's.
    default: return signal <= 0.04045 ? signal / 12.92 : pow((signal + 0.055) / 1.055, 2.4);
    }
}

static cmsHPROFILE profile_of_code_points(CodePoints points) {
    int gamut = COUNT_OF(GAMUTS) - 1;
    while (gamut > 0 && GAMUTS[gamut].code_point != points.primaries) gamut--;
    cmsUInt16Number table[LEVELS];
    for (int i = 0; i < LEVELS; i++)
        table[i] = (cmsUInt16Number)lround(UINT16_MAX * linear_light(i / (LEVELS - 1.0), points.transfer));
    cmsToneCurve *curve = cmsBuildTabulatedToneCurve16(NULL, LEVELS, table);
    if (!curve) return NULL;
    cmsHPROFILE profile =
        cmsCreateRGBProfile(&GAMUTS[gamut].white, &GAMUTS[gamut].primaries, (cmsToneCurve *[]){curve, curve, curve});
    cmsFreeToneCurve(curve);
    return profile;
}

static size_t pixel_count(const Picture *picture) {
    return (size_t)picture->width * (size_t)picture->height;
}

static bool is_grey(const Picture *picture) {
    for (const uint8_t *pixel = picture->rgb; pixel < picture->rgb + 4 * pixel_count(picture); pixel += 4)
        if (pixel[0] != pixel[1] || pixel[0] != pixel[2]) return false;
    return true;
}

// The pixel format for a transform. Little CMS refuses to create the transform if the format does not suit the profile.
static cmsUInt32Number pixel_type(const DecodedPicture *decoded, cmsHPROFILE profile) {
    if (decoded->format.channels == CHANNELS_CMYK) return TYPE_CMYK_8;
    return cmsGetColorSpace(profile) == cmsSigGrayData && is_grey(&decoded->picture) ? TYPE_GREY_IN_RGBA : TYPE_RGBA_8;
}

static bool to_lab(cmsHPROFILE profile, cmsUInt32Number type, const void *pixels, cmsCIELab *colours, int count) {
    cmsHPROFILE lab = cmsCreateLab4Profile(NULL);
    cmsUInt32Number flags = cmsFLAGS_NOOPTIMIZE | cmsFLAGS_BLACKPOINTCOMPENSATION;
    cmsHTRANSFORM transform =
        lab ? cmsCreateTransform(profile, type, lab, TYPE_Lab_DBL, INTENT_RELATIVE_COLORIMETRIC, flags) : NULL;
    if (lab) cmsCloseProfile(lab);
    if (!transform) return false;
    cmsDoTransform(transform, pixels, colours, (cmsUInt32Number)count);
    cmsDeleteTransform(transform);
    return true;
}

// There are many sRGB profiles, each rounded differently. A profile counts as sRGB if no test colour differs visibly.
static bool is_srgb(cmsHPROFILE profile, cmsUInt32Number type, cmsHPROFILE srgb) {
    enum { STEPS = 6, COUNT = STEPS * STEPS * STEPS };
    static const uint8_t VALUES[STEPS] = {0, 20, 64, 128, 192, 255};
    uint8_t pixels[COUNT][4] = {0};
    for (int i = 0; i < COUNT; i++)
        for (int channel = 0, rest = i; channel < 3; channel++, rest /= STEPS)
            pixels[i][channel] = VALUES[(type == TYPE_GREY_IN_RGBA ? i : rest) % STEPS];
    cmsCIELab stated[COUNT], standard[COUNT];
    if (!to_lab(profile, type, pixels, stated, COUNT) || !to_lab(srgb, TYPE_RGBA_8, pixels, standard, COUNT))
        return false;
    for (int i = 0; i < COUNT; i++)
        if (!(cmsDeltaE(&stated[i], &standard[i]) < 1)) return false;
    return true;
}

// Leaves the fourth byte of each pixel unchanged. Returns false if the profile is unusable.
static bool apply_profile(DecodedPicture *decoded, cmsHPROFILE profile, cmsHPROFILE srgb, Error *error) {
    cmsUInt32Number type = pixel_type(decoded, profile);
    if (type != TYPE_CMYK_8 && is_srgb(profile, type, srgb)) return true;
    // Little CMS's shortcut for one channel is a table too coarse for the shadows.
    cmsUInt32Number flags = type == TYPE_GREY_IN_RGBA ? cmsFLAGS_GRIDPOINTS(255) : 0;
    cmsHTRANSFORM transform = cmsCreateTransform(profile, type, srgb, TYPE_RGBA_8, INTENT_PERCEPTUAL, flags);
    if (!transform) return false;
    Picture *picture = &decoded->picture;
    for (size_t y = 0; y < (size_t)picture->height && should_continue(error); y++) {
        uint8_t *row = picture->rgb + 4 * y * picture->width;
        cmsDoTransform(transform, row, row, (cmsUInt32Number)picture->width);
    }
    cmsDeleteTransform(transform);
    return true;
}

static void divide_by_alpha(Picture *picture) {
    for (uint8_t *pixel = picture->rgb; pixel < picture->rgb + 4 * pixel_count(picture); pixel += 4)
        for (int i = 0; i < 3 && pixel[3] > 0; i++) pixel[i] = (uint8_t)min_int(pixel[i] * 255 / pixel[3], 255);
}

// If a profile was applied, only alpha is left to set. Otherwise each ink absorbs its share of one primary, as in
// Pillow.
static void cmyk_to_rgb(Picture *picture, bool has_profile) {
    for (uint8_t *pixel = picture->rgb; pixel < picture->rgb + 4 * pixel_count(picture); pixel += 4) {
        for (int i = 0; i < 3 && !has_profile; i++)
            pixel[i] = (uint8_t)(((255 - pixel[i]) * (255 - pixel[3]) + 127) / 255);
        pixel[3] = 255;
    }
}

bool colour_to_srgb(DecodedPicture *decoded, Error *error) {
    const Buffer *stored = &decoded->profile;
    CodePoints points = decoded->format.code_points;
    if (decoded->format.channels == CHANNELS_PREMULTIPLIED) divide_by_alpha(&decoded->picture);
    bool is_applied = false;
    if (stored->size > 0 || points.primaries) {
        cmsHPROFILE srgb = cmsCreate_sRGBProfile();
        if (!srgb) return fault(error, "out of memory for a colour profile");
        cmsHPROFILE profile = stored->size > 0 ? cmsOpenProfileFromMem(stored->bytes, (cmsUInt32Number)stored->size)
                                               : profile_of_code_points(points);
        is_applied = profile && apply_profile(decoded, profile, srgb, error);
        if (profile) cmsCloseProfile(profile);
        cmsCloseProfile(srgb);
    }
    if (decoded->format.channels == CHANNELS_CMYK) cmyk_to_rgb(&decoded->picture, is_applied);
    return error->kind != ERROR_INTERRUPTED;
}
