// The HP ports and the SD controller bypass both caches. Cleaning goes outwards, L1 first. Invalidating goes
// inwards, L2 first, or L1 could refill from a stale L2.
#include "cache.h"

#include "board.h"

// Past this, working through both caches whole takes fewer operations than going line by line.
#define WHOLE_CACHE_BYTES (512u << 10)
#define L2_MOST_POLLS 10000000u
#define L2_NO_WRITE_BACK_OR_FILL 3u

static void l2_sync(void) {
    qc_port_write(CHIP_L2_CACHE + L2_SYNC, 0);
    chip_barrier();
}

void l2_on_all_ways(unsigned operation) {
    qc_port_write(CHIP_L2_CACHE + operation, L2_ALL_WAYS);
    for (uint32_t polls = 0; qc_port_read(CHIP_L2_CACHE + operation) & L2_ALL_WAYS && polls < L2_MOST_POLLS;)
        polls++;
    l2_sync();
}

static void l1_flush_all(void) {
    for (uint32_t index = 0; index < L1_SETS * L1_WAYS; index++)
        l1_flush_set_and_way(L1_SET_AND_WAY(index));
    chip_barrier();
}

// Other data is in the caches too, so this cleans as it invalidates.
static void flush_everything(void) {
    l1_flush_all();
    qc_port_write(CHIP_L2_CACHE + L2_DEBUG, L2_NO_WRITE_BACK_OR_FILL);  // PL310 erratum 727915
    l2_on_all_ways(L2_FLUSH_WAYS);
    qc_port_write(CHIP_L2_CACHE + L2_DEBUG, 0);
    l1_flush_all();
}

#define EACH_LINE(line, memory, bytes)                                                      \
    for (uintptr_t line = (uintptr_t)(memory) & ~(uintptr_t)(CACHE_LINE_BYTES - 1);         \
         line < (uintptr_t)(memory) + (bytes); line += CACHE_LINE_BYTES)

void qc_port_clean(const void *memory, size_t bytes) {
    if (bytes > WHOLE_CACHE_BYTES) {
        flush_everything();
        return;
    }
    EACH_LINE(line, memory, bytes)
        l1_clean_line((void *)line);
    chip_barrier();
    EACH_LINE(line, memory, bytes)
        qc_port_write(CHIP_L2_CACHE + L2_CLEAN_LINE, qc_port_bus_address((void *)line));
    l2_sync();
}

void qc_port_invalidate(void *memory, size_t bytes) {
    if (bytes > WHOLE_CACHE_BYTES) {
        flush_everything();
        return;
    }
    EACH_LINE(line, memory, bytes)
        qc_port_write(CHIP_L2_CACHE + L2_INVALIDATE_LINE, qc_port_bus_address((void *)line));
    l2_sync();
    EACH_LINE(line, memory, bytes)
        l1_invalidate_line((void *)line);
    chip_barrier();
}
