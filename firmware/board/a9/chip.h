// Zynq-7000: addresses, and the Cortex-A9 instructions that C cannot express.
#ifndef CHIP_H
#define CHIP_H

#include <stdint.h>

#define CHIP_OVERLAY 0x40000000u  // M_AXI_GP0
#define CHIP_UART0 0xe0000000u
#define CHIP_UART_STRIDE 0x1000u
#define CHIP_SD 0xe0100000u
#define CHIP_SD_CLOCK_KHZ 50000u
#define CHIP_GIC_CPU 0xf8f00100u
#define CHIP_GIC_DISTRIBUTOR 0xf8f01000u
#define CHIP_L2_CACHE 0xf8f02000u
#define CHIP_INTERRUPTS 96u
#define CHIP_TICK_INTERRUPT 29u     // the private timer
#define CHIP_OVERLAY_INTERRUPT 61u  // IRQ_F2P[0]

#define CP15_WRITE(name, value) __asm__ volatile("mcr p15, 0, %0, " name : : "r"(value) : "memory")

static inline uintptr_t chip_mask_interrupts(void) {
    uintptr_t saved;
    __asm__ volatile("mrs %0, cpsr\n cpsid i" : "=r"(saved) : : "memory");
    return saved;
}

static inline void chip_restore_interrupts(uintptr_t saved) {
    __asm__ volatile("msr cpsr_c, %0" : : "r"(saved) : "memory");
}

static inline void chip_unmask_interrupts(void) {
    __asm__ volatile("cpsie i" : : : "memory");
}

static inline void chip_wait_for_interrupt(void) {
    __asm__ volatile("dsb\n wfi" : : : "memory");
}

static inline void chip_barrier(void) {
    __asm__ volatile("dsb" : : : "memory");
}

static inline void l1_clean_line(const void *line) {
    CP15_WRITE("c7, c10, 1", line);
}

static inline void l1_invalidate_line(const void *line) {
    CP15_WRITE("c7, c6, 1", line);
}

static inline void l1_flush_set_and_way(uint32_t which) {
    CP15_WRITE("c7, c14, 2", which);
}

#endif
