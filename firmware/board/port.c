// The part of the port that both chips share.
#include "board.h"

int main(void);
extern uint8_t image_end[];  // from image.ld

uint32_t qc_port_read(uintptr_t address) {
    return *(volatile uint32_t *)address;
}

void qc_port_write(uintptr_t address, uint32_t value) {
    *(volatile uint32_t *)address = value;
}

uint32_t qc_port_bus_address(const void *memory) {
    return (uint32_t)(uintptr_t)memory;
}

// The ZCU102 keeps its last megabyte for the PMU.
void board_free_memory(uint8_t **start, uint8_t **end) {
    *start = image_end;
    *end = (uint8_t *)((uintptr_t)(board.ddr_megabytes - 1) << 20);
}

static _Noreturn void halt(void) {
    console_flush();
    for (;;)
        chip_wait_for_interrupt();
}

void board_run(void) {
    console_init();
    chip_start_timer();
    interrupts_init();
    main();
    halt();
}

void board_exception(const char *kind, uintptr_t instruction, uintptr_t address) {
    char text[160];
    size_t length = qc_format(text, sizeof text, "\r\nerror: CPU exception (%s) near 0x%08x, address 0x%08x\r\n",
                              kind, (uint32_t)instruction, (uint32_t)address);
    console_write(text, length);
    console_write(text, qc_format(text, sizeof text, "finished: crashed\r\n"));
    halt();
}
