// What the library needs from the platform. board/ supplies it for the firmware, and example/ for Vitis.
#ifndef QC_PORT_H
#define QC_PORT_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// One 32-bit access to a device register.
uint32_t qc_port_read(uintptr_t address);
void qc_port_write(uintptr_t address, uint32_t value);

// The address at which the overlay sees this memory.
uint32_t qc_port_bus_address(const void *memory);

// Both act on every cache level and on every line that the range touches, and are complete on return.
// `clean` writes the CPU's changes to DDR. `invalidate` makes the CPU read DDR again; the library calls it
// only on lines that hold no changes.
void qc_port_clean(const void *memory, size_t bytes);
void qc_port_invalidate(void *memory, size_t bytes);

uint64_t qc_port_microseconds(void);

// Called while there is nothing to do. It may sleep until the overlay's interrupt, but for a few
// milliseconds at most.
void qc_port_idle(void);

// Pulses the PL's reset and waits for its clock. This is the last resort, when the overlay's own fails.
void qc_port_reset_overlay(void);

#ifdef __cplusplus
}
#endif
#endif
