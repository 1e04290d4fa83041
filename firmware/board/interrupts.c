// The GIC of both chips, and sleeping until the overlay or the timer interrupts.
#include "board.h"

#define PRIORITY 0xa0u
#define SPURIOUS 1020u

enum { CONTROL = 0x000, ENABLE = 0x100, DISABLE = 0x180, PRIORITIES = 0x400, TARGETS = 0x800, TRIGGERS = 0xc00 };
enum { PRIORITY_MASK = 0x04, ACKNOWLEDGE = 0x0c, END_OF_INTERRUPT = 0x10 };

static void (*handlers[CHIP_INTERRUPTS])(void);
static volatile uint32_t overlay_interrupts;

static void set_bit(uint32_t table, uint32_t id) {
    qc_port_write(CHIP_GIC_DISTRIBUTOR + table + id / 32 * 4, 1u << id % 32);
}

static void set_byte(uint32_t table, uint32_t id, uint32_t value) {
    change_bits(CHIP_GIC_DISTRIBUTOR + table + id / 4 * 4, 0xffu << id % 4 * 8, value << id % 4 * 8);
}

void interrupts_connect(uint32_t id, void (*handler)(void)) {
    handlers[id] = handler;
    set_byte(PRIORITIES, id, PRIORITY);
    set_byte(TARGETS, id, 1);
    change_bits(CHIP_GIC_DISTRIBUTOR + TRIGGERS + id / 16 * 4, 2u << id % 16 * 2, 0);
    set_bit(ENABLE, id);
}

static void on_tick(void) {
    chip_acknowledge_tick();
    console_send();
}

// The line stays high until the library has read the status, so it is shut off until the next sleep.
static void on_overlay(void) {
    set_bit(DISABLE, CHIP_OVERLAY_INTERRUPT);
    overlay_interrupts++;
}

void interrupts_init(void) {
    qc_port_write(CHIP_GIC_DISTRIBUTOR + CONTROL, 0);
    for (uint32_t id = 0; id < CHIP_INTERRUPTS; id += 32)
        qc_port_write(CHIP_GIC_DISTRIBUTOR + DISABLE + id / 8, UINT32_MAX);
    interrupts_connect(CHIP_TICK_INTERRUPT, on_tick);
    qc_port_write(CHIP_GIC_DISTRIBUTOR + CONTROL, 1);
    qc_port_write(CHIP_GIC_CPU + PRIORITY_MASK, 0xf0);
    qc_port_write(CHIP_GIC_CPU + CONTROL, 1);
    chip_unmask_interrupts();
}

void interrupts_connect_overlay(void) {
    interrupts_connect(CHIP_OVERLAY_INTERRUPT, on_overlay);
}

uint32_t interrupts_from_overlay(void) {
    return overlay_interrupts;
}

void interrupts_dispatch(void) {
    uint32_t acknowledged = qc_port_read(CHIP_GIC_CPU + ACKNOWLEDGE), id = acknowledged & 0x3ff;
    if (id >= SPURIOUS)
        return;
    if (id < CHIP_INTERRUPTS && handlers[id])
        handlers[id]();
    qc_port_write(CHIP_GIC_CPU + END_OF_INTERRUPT, acknowledged);
}

// A masked interrupt still ends the sleep, so one that comes just before it is not missed.
void qc_port_idle(void) {
    uintptr_t saved = chip_mask_interrupts();
    if (handlers[CHIP_OVERLAY_INTERRUPT])
        set_bit(ENABLE, CHIP_OVERLAY_INTERRUPT);
    chip_wait_for_interrupt();
    chip_restore_interrupts(saved);
}
