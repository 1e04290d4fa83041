// What board/ supplies on a real board, but for its cache maintenance and SD driver.
#include <stdio.h>
#include <stdlib.h>

#include "host.h"

uint32_t qc_port_read(uintptr_t address) {
    uint32_t offset = address & 0xfff;
    if (address - offset == CHIP_L2_CACHE)
        return 0;
    return address - offset == CHIP_SD ? host_card_read(offset) : host_overlay_read(offset);
}

void qc_port_write(uintptr_t address, uint32_t value) {
    uint32_t offset = address & 0xfff;
    if (address - offset == CHIP_L2_CACHE)
        host_l2_write(offset, value);
    else if (address - offset == CHIP_SD)
        host_card_write(offset, value);
    else
        host_overlay_write(offset, value);
}

uint32_t qc_port_bus_address(const void *memory) {
    return (uint32_t)(uintptr_t)memory;
}

uint64_t qc_port_microseconds(void) {
    return host_now_us++;
}

void qc_port_idle(void) {
    host_overlay_sleep();
}

void qc_port_reset_overlay(void) {
    host_overlay_reset();
}

void console_write(const char *text, size_t length) {
    host_now_us += host_setting("LINE_US", 0);
    fwrite(text, 1, length, stdout);
}

void console_flush(void) {}

// $KEY is pressed just before the firmware's look number $KEY_AT.
int console_key(void) {
    static uint64_t looks;
    return ++looks == host_setting("KEY_AT", 0) ? *getenv("KEY") : -1;
}

void interrupts_connect_overlay(void) {}

uint32_t interrupts_from_overlay(void) {
    return (uint32_t)host_setting("INTERRUPTS", 1);
}

bool chip_has_bitstream(void) {
    return host_setting("BITSTREAM", 1);
}

void chip_prepare_overlay(void) {}
