// A Zynq-7000 as the firmware sees it, on this computer: caches, the SD controller and the overlay.
// Each part is set up by environment variables, which the tests pass by name.
#ifndef HOST_H
#define HOST_H

#include "board.h"

// clock.c. Time is counted, not measured, so every run is the same.
extern uint64_t host_now_us;
uint64_t host_setting(const char *name, uint64_t otherwise);
_Noreturn void host_violation(const char *text);

// caches.c
uint8_t *host_dma(uint32_t address);  // memory as the overlay and the SD controller see it
void host_require_clean(uint32_t address, size_t bytes, const char *text);
void host_require_barriers(void);
void host_l2_write(uint32_t offset, uint32_t value);

// overlay.c
uint32_t host_overlay_read(uint32_t offset);
void host_overlay_write(uint32_t offset, uint32_t value);
void host_overlay_reset(void);
void host_overlay_sleep(void);  // until its interrupt, or for a millisecond

// card.c
uint32_t host_card_read(uint32_t offset);
void host_card_write(uint32_t offset, uint32_t value);

#endif
