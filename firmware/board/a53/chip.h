// Zynq UltraScale+: addresses, and the Cortex-A53 instructions that C cannot express.
#ifndef CHIP_H
#define CHIP_H

#include <stdint.h>

#define CHIP_OVERLAY 0x80000000u  // M_AXI_HPM0_LPD
#define CHIP_UART0 0xff000000u
#define CHIP_UART_STRIDE 0x10000u
#define CHIP_SD 0xff170000u        // SD1
#define CHIP_SD_CLOCK_KHZ 200000u  // the most that it can be; the ZCU102's preset gives 187.5 MHz
#define CHIP_GIC_CPU 0xf9020000u
#define CHIP_GIC_DISTRIBUTOR 0xf9010000u
#define CHIP_INTERRUPTS 192u
#define CHIP_TICK_INTERRUPT 29u      // the secure physical timer
#define CHIP_OVERLAY_INTERRUPT 121u  // pl_ps_irq0[0]

static inline uintptr_t chip_mask_interrupts(void) {
    uintptr_t saved;
    __asm__ volatile("mrs %0, daif\n msr daifset, #2" : "=r"(saved) : : "memory");
    return saved;
}

static inline void chip_restore_interrupts(uintptr_t saved) {
    __asm__ volatile("msr daif, %0" : : "r"(saved) : "memory");
}

static inline void chip_unmask_interrupts(void) {
    __asm__ volatile("msr daifclr, #2" : : : "memory");
}

static inline void chip_wait_for_interrupt(void) {
    __asm__ volatile("dsb sy\n wfi" : : : "memory");
}

#endif
