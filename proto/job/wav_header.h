// The header of the sound that jobs produce: a WAV stream of 16-bit mono samples. The header is written before the
// length is known.
#pragma once

#include "proto/util/base.h"

// The length that players take to mean "until the stream ends".
#define WAV_UNKNOWN_SIZE UINT32_MAX

typedef struct {
    char riff[4];
    uint32_t riff_size;
    char wave[4], format[4];
    uint32_t format_size;
    uint16_t encoding, channels;
    uint32_t rate, bytes_per_second;
    uint16_t bytes_per_sample, bits;
    char data[4];
    uint32_t data_size;
} WavHeader;

_Static_assert(sizeof(WavHeader) == 44 && __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "it is laid out as in the file");

// `size` is that of the whole stream, including this header.
static inline WavHeader wav_header(uint32_t rate, uint32_t size) {
    bool is_known = size != WAV_UNKNOWN_SIZE;
    return (WavHeader){{'R', 'I', 'F', 'F'},
                       is_known ? size - 8 : size,
                       {'W', 'A', 'V', 'E'},
                       {'f', 'm', 't', ' '},
                       16,
                       1,
                       1,
                       rate,
                       2 * rate,
                       2,
                       16,
                       {'d', 'a', 't', 'a'},
                       is_known ? size - (uint32_t)sizeof(WavHeader) : size};
}

// A stream of 4 GB or more is marked as of unknown size, because the header's fields have 32 bits.
static inline WavHeader wav_header_of_size(uint32_t rate, size_t size) {
    return wav_header(rate, size < WAV_UNKNOWN_SIZE ? (uint32_t)size : WAV_UNKNOWN_SIZE);
}

// The header of a file in which `trailer_size` bytes of other chunks follow a stream of `size` bytes.
static inline WavHeader wav_header_with_trailer(uint32_t rate, size_t size, size_t trailer_size) {
    WavHeader header = wav_header_of_size(rate, size);
    header.riff_size += (uint32_t)trailer_size;
    return header;
}

// The duration of a stream of `size` bytes.
static inline double wav_seconds(uint32_t rate, size_t size) {
    size_t samples = size > sizeof(WavHeader) ? (size - sizeof(WavHeader)) / sizeof(int16_t) : 0;
    return rate ? (double)samples / rate : 0;
}
