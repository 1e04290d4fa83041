// qc_port.h on AMD's standalone BSP. It polls, so the overlay's interrupt need not be connected.
#include "qc_port.h"
#include "sleep.h"
#include "xil_cache.h"
#include "xil_io.h"
#ifdef SDT  // Vitis 2023.2 and later
#include "xiltimer.h"
#else
#include "xtime_l.h"
#endif

#define MMCM_LOCK_US 10000

uint32_t qc_port_read(uintptr_t address) {
    return Xil_In32(address);
}

void qc_port_write(uintptr_t address, uint32_t value) {
    Xil_Out32(address, value);
}

uint32_t qc_port_bus_address(const void *memory) {
    return (uint32_t)(uintptr_t)memory;
}

void qc_port_clean(const void *memory, size_t bytes) {
    Xil_DCacheFlushRange((INTPTR)memory, bytes);
}

void qc_port_invalidate(void *memory, size_t bytes) {
    Xil_DCacheInvalidateRange((INTPTR)memory, bytes);
}

uint64_t qc_port_microseconds(void) {
    XTime now;
    XTime_GetTime(&now);
    return now * 1000 / (COUNTS_PER_SECOND / 1000);
}

// With xiltimer, the first sleep is also what starts the timer.
void qc_port_idle(void) {
    usleep(10);
}

static void hold_in_reset(int held) {
#ifdef __aarch64__
    Xil_Out32(0xff0a002c, held ? 0x7fff0000 : 0x7fff8000);  // pl_resetn0, which the FSBL has made an output
#else
    Xil_Out32(0xf8000008, 0xdf0d);  // unlock the SLCR
    Xil_Out32(0xf8000240, held ? 1 : 0);
    Xil_Out32(0xf8000004, 0x767b);
#endif
}

void qc_port_reset_overlay(void) {
    hold_in_reset(1);
    usleep(1000);
    hold_in_reset(0);
    usleep(MMCM_LOCK_US);
}
