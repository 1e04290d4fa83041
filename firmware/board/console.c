// The Cadence UART of both chips, at 115200 baud, 8N1.
#include "board.h"

#define UART (CHIP_UART0 + board.uart * CHIP_UART_STRIDE)
#define BAUD 115200u
#define CLOCKS_PER_BIT 7u
#define FLUSH_TIMEOUT_US 100000
#define QUEUE_BYTES 65536u

enum { CONTROL = 0x00, MODE = 0x04, BAUD_GENERATOR = 0x18, STATUS = 0x2c, FIFO = 0x30, BAUD_DIVIDER = 0x34 };
enum { RESET_BOTH = 0x03, ENABLE_BOTH = 0x14, DISABLE_BOTH = 0x28, EIGHT_BITS_NO_PARITY = 0x20 };
enum { RECEIVE_EMPTY = 1 << 1, TRANSMIT_FULL = 1 << 4 };

static volatile char queue[QUEUE_BYTES];
static volatile uint32_t written, sent;

void console_init(void) {
    qc_port_write(UART + CONTROL, DISABLE_BOTH);
    qc_port_write(UART + MODE, EIGHT_BITS_NO_PARITY);
    uint32_t bit_clock = BAUD * CLOCKS_PER_BIT;
    qc_port_write(UART + BAUD_GENERATOR, (board.uart_clock_mhz * 1000000 + bit_clock / 2) / bit_clock);
    qc_port_write(UART + BAUD_DIVIDER, CLOCKS_PER_BIT - 1);
    qc_port_write(UART + CONTROL, RESET_BOTH | DISABLE_BOTH);
    qc_port_write(UART + CONTROL, ENABLE_BOTH);
}

void console_send(void) {
    uintptr_t saved = chip_mask_interrupts();
    for (; sent != written && !(qc_port_read(UART + STATUS) & TRANSMIT_FULL); sent++)
        qc_port_write(UART + FIFO, (uint8_t)queue[sent % QUEUE_BYTES]);
    chip_restore_interrupts(saved);
}

// A UART that takes nothing for so long never will, and then the text is dropped.
static void send_until(uint32_t bytes_left) {
    uint64_t moved_us = qc_port_microseconds();
    while (written - sent > bytes_left) {
        uint32_t before = sent;
        console_send();
        if (sent != before)
            moved_us = qc_port_microseconds();
        else if (qc_port_microseconds() - moved_us > FLUSH_TIMEOUT_US)
            sent = written;
    }
}

void console_write(const char *text, size_t length) {
    send_until(QUEUE_BYTES - (uint32_t)length);
    for (size_t i = 0; i < length; i++, written++)
        queue[written % QUEUE_BYTES] = text[i];
}

void console_flush(void) {
    send_until(0);
}

int console_key(void) {
    return qc_port_read(UART + STATUS) & RECEIVE_EMPTY ? -1 : (int)(qc_port_read(UART + FIFO) & 0xff);
}
