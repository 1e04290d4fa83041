// A frame source that plays a raw YUV file from the card.
#ifndef YUV_SOURCE_H
#define YUV_SOURCE_H

#include "fat.h"
#include "qc_pipeline.h"

typedef struct {
    fat_file file;
    const uint8_t *contents;  // the whole file, if it is in memory; a card is too slow for 1080p in real time
    const uint32_t *checksums;  // of each frame, or NULL
    uint32_t frames, frame_bytes;
    uint32_t frame_rate;  // 0 waits for the pipeline; any other rate behaves as a camera, and does not
    uint32_t next;
    uint64_t began_us;
} yuv_file;

// Finds NAME.qcv beside NAME.yuv, and with `preload` reads the whole file into memory, if there is room.
qc_status yuv_open(yuv_file *video, const fat_entry *entry, uint32_t frame_bytes, bool preload);
qc_frame_source yuv_source(yuv_file *video);

#endif
