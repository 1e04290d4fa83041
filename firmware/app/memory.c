// DDR beyond the firmware's own image.
#include "app.h"

static uint8_t *next, *end;

void memory_init(void) {
    board_free_memory(&next, &end);
}

size_t memory_left(void) {
    return (size_t)(end - next);
}

void *memory_take(uint64_t bytes) {
    if (qc_align(bytes) > memory_left()) {
        qc_fail(QC_MISUSE, "it needs %.1f MB of DDR, and %.1f MB is free: put fewer or smaller models on the card",
                (double)bytes / 1e6, (double)memory_left() / 1e6);
        return NULL;
    }
    next += qc_align(bytes);
    return next - qc_align(bytes);
}

qc_status memory_load(fat_file file, void **contents) {
    *contents = memory_take(file.bytes);
    return *contents ? fat_read(&file, *contents, file.bytes) : QC_MISUSE;
}

uint8_t *memory_mark(void) {
    return next;
}

void memory_release(uint8_t *mark) {
    next = mark;
}
