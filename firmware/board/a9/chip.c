// Zynq-7000: the MMU and caches, the timers, and the PL's clock and reset.
#include "board.h"
#include "cache.h"

#define SLCR_LOCK 0xf8000004u
#define SLCR_UNLOCK 0xf8000008u
#define SLCR_FCLK0 0xf8000170u
#define SLCR_PL_RESETS 0xf8000240u
#define SLCR_LEVEL_SHIFTERS 0xf8000900u
#define SLCR_L2_RAM 0xf8000a1cu
#define DEVCFG_EVENTS 0xf800700cu
#define HP_PORT(index) (0xf8008000u + 0x1000u * (index))
#define SCU_CONTROL 0xf8f00000u
#define SCU_INVALIDATE 0xf8f0000cu
#define GLOBAL_TIMER 0xf8f00200u
#define PRIVATE_TIMER 0xf8f00600u

#define PL_CONFIGURED (1u << 2)
#define ALL_SHIFTERS_ON 0xfu
#define FCLK_FIELDS 0x03f03f30u
#define FCLK_100_MHZ (2u << 20 | 5u << 8)  // the IO PLL's 1000 MHz, divided by 5 and by 2
#define MMCM_LOCK_US 10000

#define SECTIONS 4096u
#define NEVER_EXECUTE 0x10u
#define WRITE_BACK_MEMORY 0x15de6u
#define STRONGLY_ORDERED (0xc02u | NEVER_EXECUTE)
#define DEVICE (0xc06u | NEVER_EXECUTE)
#define CACHED_TABLE_WALKS 0x5bu
#define ALL_DOMAINS_CHECKED 0x55555555u

enum { MMU = 1 << 0, ALIGNMENT_FAULTS = 1 << 1, DATA_CACHE = 1 << 2, BRANCH_PREDICTION = 1 << 11 };
enum { INSTRUCTION_CACHE = 1 << 12, HIGH_VECTORS = 1 << 13, L1_PREFETCH = 1 << 2, COHERENT = 1 << 6 };

#define CP15_CHANGE(name, clear, set)                              \
    do {                                                           \
        uint32_t value;                                            \
        __asm__ volatile("mrc p15, 0, %0, " name : "=r"(value));   \
        CP15_WRITE(name, (value & ~(uint32_t)(clear)) | (set));    \
        __asm__ volatile("dsb\n isb" : : : "memory");              \
    } while (0)

static _Alignas(16384) uint32_t translation_table[SECTIONS];

static void slcr_write(uintptr_t address, uint32_t value) {
    qc_port_write(SLCR_UNLOCK, 0xdf0d);
    qc_port_write(address, value);
    qc_port_write(SLCR_LOCK, 0x767b);
}

// The first megabyte is left out, so that a null pointer faults.
static uint32_t section_attributes(uint32_t megabyte) {
    if (megabyte > 0 && megabyte < board.ddr_megabytes)
        return WRITE_BACK_MEMORY;
    if (megabyte >= 0x400 && megabyte < 0xc00)  // both GP windows
        return STRONGLY_ORDERED;
    if (megabyte >= 0xe00 && megabyte < 0xe03)
        return DEVICE;
    return megabyte >= 0xf80 && megabyte < 0xf90 ? DEVICE : 0;
}

static void start_l2(void) {
    if (qc_port_read(CHIP_L2_CACHE + L2_CONTROL) & 1)  // a loader left it on, with its own lines in it
        l2_on_all_ways(L2_FLUSH_WAYS);
    qc_port_write(CHIP_L2_CACHE + L2_CONTROL, 0);
    change_bits(CHIP_L2_CACHE + L2_AUXILIARY, 0, 0x72360000);  // eight ways of 64 KiB, and prefetching
    qc_port_write(CHIP_L2_CACHE + L2_TAG_LATENCY, 0x111);
    qc_port_write(CHIP_L2_CACHE + L2_DATA_LATENCY, 0x121);
    l2_on_all_ways(L2_INVALIDATE_WAYS);
    slcr_write(SLCR_L2_RAM, 0x00020202);
    qc_port_write(CHIP_L2_CACHE + L2_CONTROL, 1);
}

// Called by start.S. Until the MMU is on, an unaligned access faults, so this keeps out of the C library.
void chip_start_memory(void);
void chip_start_memory(void) {
    for (uint32_t megabyte = 0; megabyte < SECTIONS; megabyte++)
        translation_table[megabyte] = megabyte << 20 | section_attributes(megabyte);
    qc_port_write(SCU_INVALIDATE, 0xffff);
    change_bits(SCU_CONTROL, 0, 1);
    CP15_WRITE("c8, c7, 0", 0);  // invalidate the TLB,
    CP15_WRITE("c7, c5, 0", 0);  // the instruction cache,
    CP15_WRITE("c7, c5, 6", 0);  // the branch predictor
    for (uint32_t index = 0; index < L1_SETS * L1_WAYS; index++)
        CP15_WRITE("c7, c6, 2", L1_SET_AND_WAY(index));  // and the data cache
    start_l2();

    CP15_WRITE("c2, c0, 2", 0);  // one table covers every address
    CP15_WRITE("c2, c0, 0", (uintptr_t)translation_table | CACHED_TABLE_WALKS);
    CP15_WRITE("c3, c0, 0", ALL_DOMAINS_CHECKED);
    CP15_CHANGE("c1, c0, 1", 0, COHERENT | L1_PREFETCH);
    CP15_CHANGE("c1, c0, 0", ALIGNMENT_FAULTS | HIGH_VECTORS,
                MMU | DATA_CACHE | BRANCH_PREDICTION | INSTRUCTION_CACHE);
}

// Both timers count at half the CPU's clock.
void chip_start_timer(void) {
    qc_port_write(GLOBAL_TIMER + 8, 1);
    qc_port_write(PRIVATE_TIMER, board.cpu_mhz * 500 - 1);
    qc_port_write(PRIVATE_TIMER + 8, 7);  // run, reload and interrupt
}

void chip_acknowledge_tick(void) {
    qc_port_write(PRIVATE_TIMER + 12, 1);
}

uint64_t qc_port_microseconds(void) {
    uint32_t high, low;
    do {
        high = qc_port_read(GLOBAL_TIMER + 4);
        low = qc_port_read(GLOBAL_TIMER);
    } while (high != qc_port_read(GLOBAL_TIMER + 4));
    return ((uint64_t)high << 32 | low) * 2 / board.cpu_mhz;
}

// A loader may clear the first sign, and turns the level shifters on only after loading a bitstream.
bool chip_has_bitstream(void) {
    return qc_port_read(DEVCFG_EVENTS) & PL_CONFIGURED || qc_port_read(SLCR_LEVEL_SHIFTERS) == ALL_SHIFTERS_ON;
}

void qc_port_reset_overlay(void) {
    slcr_write(SLCR_PL_RESETS, 0xf);
    qc_sleep(1000);
    slcr_write(SLCR_PL_RESETS, 0);
    qc_sleep(MMCM_LOCK_US);
}

void chip_prepare_overlay(void) {
    slcr_write(SLCR_FCLK0, (qc_port_read(SLCR_FCLK0) & ~FCLK_FIELDS) | FCLK_100_MHZ);
    slcr_write(SLCR_LEVEL_SHIFTERS, ALL_SHIFTERS_ON);
    qc_port_reset_overlay();  // the MMCM must lock again after its input changes
    for (uint32_t port = 0; port < 4; port++) {
        change_bits(HP_PORT(port), 1, 0);  // 64 bits for reads
        change_bits(HP_PORT(port) + 0x14, 1, 0);  // and for writes
    }
}
