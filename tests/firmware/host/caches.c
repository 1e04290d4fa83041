// The worst caches that the architecture allows: L1 and L2 each hold every line, write back nothing unasked,
// and refill a line at once when it is invalidated. What the CPU sees is `l1`; DMA sees `ddr`.
#include <string.h>

#include "host.h"

#define MOST_BYTES (48u << 20)
#define LINES (MOST_BYTES / 32)

typedef struct {
    uint64_t words[4];
} line;

static _Alignas(8192) line l1[LINES];
static line l1_as_filled[LINES], l2[LINES], l2_as_filled[LINES], ddr[LINES];
static size_t lines;
static bool l1_busy, l2_busy;

void board_free_memory(uint8_t **start, uint8_t **end) {
    lines = QC_MIN(host_setting("DDR_MEGABYTES", 4) << 20, MOST_BYTES) / sizeof(line);
    *start = (uint8_t *)l1;
    *end = (uint8_t *)(l1 + lines);
}

static size_t index_of(uintptr_t address) {
    return (address - (uintptr_t)l1) / sizeof(line);
}

static bool differ(const line *a, const line *b) {
    const uint64_t *x = a->words, *y = b->words;
    return (x[0] ^ y[0]) | (x[1] ^ y[1]) | (x[2] ^ y[2]) | (x[3] ^ y[3]);
}

// The program is linked low, so an address is a pointer. Memory outside the model has no cache.
uint8_t *host_dma(uint32_t address) {
    return index_of(address) < lines ? (uint8_t *)ddr + (address - (uintptr_t)l1) : (uint8_t *)(uintptr_t)address;
}

void host_require_clean(uint32_t address, size_t bytes, const char *text) {
    for (size_t i = index_of(address); bytes && i <= index_of(address + bytes - 1) && i < lines; i++)
        if (differ(&l1[i], &l1_as_filled[i]) || differ(&l2[i], &l2_as_filled[i]))
            host_violation(text);
}

void host_require_barriers(void) {
    if (l1_busy || l2_busy)
        host_violation("cache maintenance may not have finished: a barrier or a sync is missing");
}

static void on_l1(size_t i, bool clean, bool invalidate) {
    if (l2_busy)
        host_require_barriers();
    l1_busy = true;
    if (i >= lines)
        return;
    if (differ(&l1[i], &l1_as_filled[i])) {
        if (!clean)
            host_violation("a changed line was thrown out of L1");
        l2[i] = l1_as_filled[i] = l1[i];
    }
    if (invalidate)
        l1[i] = l1_as_filled[i] = l2[i];
}

static void on_l2(size_t i, bool clean, bool invalidate) {
    if (l1_busy)
        host_require_barriers();
    l2_busy = true;
    if (i >= lines)
        return;
    if (differ(&l2[i], &l2_as_filled[i])) {
        if (!clean)
            host_violation("a changed line was thrown out of L2");
        ddr[i] = l2_as_filled[i] = l2[i];
    }
    if (invalidate)
        l2[i] = l2_as_filled[i] = ddr[i];
}

void chip_barrier(void) {
    l1_busy = false;
}

void l1_clean_line(const void *address) {
    on_l1(index_of((uintptr_t)address), true, false);
}

void l1_invalidate_line(const void *address) {
    on_l1(index_of((uintptr_t)address), false, true);
}

// 256 sets in bits 12 to 5, and 4 ways in bits 31 and 30. A line is in the way that is flushed last.
void l1_flush_set_and_way(uint32_t which) {
    static uint8_t flushed_ways[256];
    uint32_t set = which >> 5 & 255;
    flushed_ways[set] |= (uint8_t)(1 << (which >> 30));
    for (size_t i = set; flushed_ways[set] == 15 && i < lines; i += 256)
        on_l1(i, true, true);
    flushed_ways[set] %= 15;
}

// The PL310's registers, from its manual.
void host_l2_write(uint32_t offset, uint32_t value) {
    if (offset == 0x730)
        l2_busy = false;
    if (offset == 0x770 || offset == 0x7b0)
        on_l2(index_of(value), offset == 0x7b0, offset == 0x770);
    for (size_t i = 0; offset == 0x7fc && value == 0xff && i < lines; i++)
        on_l2(i, true, true);
}
