// The Cortex-A9's L1 data cache and the PL310 L2 cache behind it.
#ifndef CACHE_H
#define CACHE_H

#define CACHE_LINE_BYTES 32u
#define L1_SETS 256u
#define L1_WAYS 4u
#define L1_SET_AND_WAY(index) ((index) % L1_WAYS << 30 | (index) / L1_WAYS << 5)
#define L2_ALL_WAYS 0xffu

enum {
    L2_CONTROL = 0x100,
    L2_AUXILIARY = 0x104,
    L2_TAG_LATENCY = 0x108,
    L2_DATA_LATENCY = 0x10c,
    L2_SYNC = 0x730,
    L2_INVALIDATE_LINE = 0x770,
    L2_INVALIDATE_WAYS = 0x77c,
    L2_CLEAN_LINE = 0x7b0,
    L2_FLUSH_WAYS = 0x7fc,
    L2_DEBUG = 0xf40,
};

// Starts an operation on every way, and waits for it.
void l2_on_all_ways(unsigned operation);

#endif
