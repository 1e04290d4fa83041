// What the application needs from a board, beyond qc_port.h. Each chip's folder has the rest of its port.
#ifndef BOARD_H
#define BOARD_H

#include <chip.h>

#include "qc_internal.h"

#define SECTOR_BYTES 512u

typedef struct {
    const char *name;
    uint32_t target, ddr_megabytes, cpu_mhz, uart, uart_clock_mhz;
} board_facts;

static const board_facts board = BOARD;  // one of the QC_BOARD_ macros

// port.c. When main starts, the MMU, caches, NEON, timer, console and interrupts are working.
_Noreturn void board_run(void);
_Noreturn void board_exception(const char *kind, uintptr_t instruction, uintptr_t address);
void board_free_memory(uint8_t **start, uint8_t **end);

// console.c. Writing only queues the text, which the timer's interrupt sends, so frames do not wait for it.
void console_init(void);
void console_write(const char *text, size_t length);
void console_send(void);
void console_flush(void);
int console_key(void);  // -1 if none was pressed

// interrupts.c. Handlers are for level-sensitive lines, and must not call the library.
void interrupts_init(void);
void interrupts_dispatch(void);
void interrupts_connect(uint32_t id, void (*handler)(void));
void interrupts_connect_overlay(void);
uint32_t interrupts_from_overlay(void);

// chip.c
void chip_start_timer(void);  // CHIP_TICK_INTERRUPT then fires every millisecond
void chip_acknowledge_tick(void);
bool chip_has_bitstream(void);
void chip_prepare_overlay(void);  // feeds the PL 100 MHz, and sets the ports' width

// sdhci.c. Buffers are 4-byte aligned, and nothing else in their cache lines is written meanwhile.
#define DISK_WORK_BYTES 512u
qc_status disk_open(void *work);
qc_status disk_read(uint32_t sector, uint32_t sectors, void *buffer);
qc_status disk_write(uint32_t sector, uint32_t sectors, const void *buffer);

static inline void change_bits(uintptr_t address, uint32_t mask, uint32_t bits) {
    qc_port_write(address, (qc_port_read(address) & ~mask) | bits);
}

#endif
