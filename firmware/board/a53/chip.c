// Zynq UltraScale+: cache maintenance, the timer, and the PL's clock and reset.
#include "board.h"

#define PCAP_STATUS 0xffca3010u
#define IO_PLL_CONTROL 0xff5e0020u
#define PL0_CLOCK 0xff5e00c0u
#define TIMESTAMP_CONTROL 0xff260000u
#define GPIO5_UPPER_MASKED 0xff0a002cu
#define GPIO5_DIRECTION 0xff0a0344u
#define GPIO5_ENABLE 0xff0a0348u

#define PL_CONFIGURED (1u << 3)
#define PL_RESET_PIN (1u << 31)  // pl_resetn0
#define ONLY_THAT_PIN 0x7fff0000u
#define PL_CLOCK_FIELDS 0x013f3f07u
#define PL_CLOCK_ON_FROM_IO_PLL 0x01010000u
#define MMCM_LOCK_US 10000
#define CACHE_LINE_BYTES 64u

#define READ_SYSTEM(name)                                     \
    __extension__({                                           \
        uint64_t value;                                       \
        __asm__ volatile("isb\n mrs %0, " name : "=r"(value)); \
        value;                                                \
    })
#define WRITE_SYSTEM(name, value) __asm__ volatile("msr " name ", %0\n isb" : : "r"((uint64_t)(value)))

// An operation by address reaches both levels. "Clean and invalidate" serves for both jobs: a plain clean is
// subject to Cortex-A53 erratum 855873, and the library invalidates only lines that hold no changes.
void qc_port_clean(const void *memory, size_t bytes) {
    __asm__ volatile("dsb sy" : : : "memory");
    uintptr_t line = (uintptr_t)memory & ~(uintptr_t)(CACHE_LINE_BYTES - 1);
    for (; line < (uintptr_t)memory + bytes; line += CACHE_LINE_BYTES)
        __asm__ volatile("dc civac, %0" : : "r"(line) : "memory");
    __asm__ volatile("dsb sy" : : : "memory");
}

void qc_port_invalidate(void *memory, size_t bytes) {
    qc_port_clean(memory, bytes);
}

// The FSBL has stored the counter's rate.
static uint64_t counts_per_millisecond(void) {
    return READ_SYSTEM("cntfrq_el0") / 1000;
}

void chip_acknowledge_tick(void) {
    WRITE_SYSTEM("cntps_tval_el1", counts_per_millisecond());
}

void chip_start_timer(void) {
    change_bits(TIMESTAMP_CONTROL, 0, 1);
    chip_acknowledge_tick();
    WRITE_SYSTEM("cntps_ctl_el1", 1);
}

uint64_t qc_port_microseconds(void) {
    return READ_SYSTEM("cntpct_el0") * 1000 / counts_per_millisecond();
}

bool chip_has_bitstream(void) {
    return qc_port_read(PCAP_STATUS) & PL_CONFIGURED;
}

void qc_port_reset_overlay(void) {
    change_bits(GPIO5_DIRECTION, 0, PL_RESET_PIN);
    change_bits(GPIO5_ENABLE, 0, PL_RESET_PIN);
    qc_port_write(GPIO5_UPPER_MASKED, ONLY_THAT_PIN);
    qc_sleep(1000);
    qc_port_write(GPIO5_UPPER_MASKED, ONLY_THAT_PIN | PL_RESET_PIN >> 16);
    qc_sleep(MMCM_LOCK_US);
}

// The FSBL sets the ports' width.
void chip_prepare_overlay(void) {
    uint32_t pll = qc_port_read(IO_PLL_CONTROL);
    uint32_t multiplier = (pll >> 8 & 0x7f) >> (pll >> 16 & 1);
    uint32_t divisor = (multiplier + 1) / 3;  // the board's reference is a third of 100 MHz
    change_bits(PL0_CLOCK, PL_CLOCK_FIELDS, PL_CLOCK_ON_FROM_IO_PLL | divisor << 8);
    qc_port_reset_overlay();  // the MMCM must lock again after its input changes
}
