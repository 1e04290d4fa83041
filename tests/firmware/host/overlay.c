// The overlay's registers, over the library's software device. A segment's work is done when its time is up.
#include "host.h"
#include "software.h"

static struct qc_software machine;
static uint32_t registers[64], starts;
static uint64_t done_us;

#define REGISTER(name) registers[QC_REGISTER_##name / 4]

static bool is_chosen(const char *setting) {
    return host_setting(setting, 0) == starts;
}

static void require_regions_clean(const char *text) {
    for (uint32_t region = 0; region < QC_REGIONS; region++)
        host_require_clean((&REGISTER(REGION_BASE))[2 * region], (&REGISTER(REGION_BYTES))[2 * region], text);
}

static void finish(void) {
    require_regions_clean("the CPU wrote to memory that the overlay was using");
    for (uint32_t region = 0; region < QC_REGIONS; region++) {
        machine.regions[region] = host_dma((&REGISTER(REGION_BASE))[2 * region]);
        machine.region_bytes[region] = (&REGISTER(REGION_BYTES))[2 * region];
    }
    uint64_t now_us = host_now_us;
    REGISTER(STATUS) = 0;
    machine.lanes = host_setting("GEOMETRY", 0) & 0xff;
    machine.deadline_us = UINT64_MAX;
    uint32_t fault = qc_software_run(&machine, REGISTER(SEGMENT_OFFSET), REGISTER(SEGMENT_BYTES));
    host_now_us = now_us;
    if (is_chosen("WRONG_RUN"))
        for (uint32_t layer = (uint32_t)host_setting("WRONG_LAYER", 0); layer < QC_MAX_LAYERS; layer++)
            machine.layers[layer].checksum++;
    REGISTER(ERROR_CODE) = is_chosen("BUS_ERROR_RUN") ? QC_FAULT_BUS_ERROR : fault;
    REGISTER(ERROR_ADDRESS) = machine.address;
    REGISTER(STATUS) = REGISTER(ERROR_CODE) ? QC_STATUS_ERROR : QC_STATUS_DONE;
}

uint32_t host_overlay_read(uint32_t offset) {
    if (REGISTER(STATUS) == QC_STATUS_BUSY && host_now_us >= done_us)
        finish();
    const qc_layer *layer = &machine.layers[REGISTER(PROFILE_INDEX) / QC_PROFILE_STRIDE];
    switch (offset) {
    case QC_REGISTER_ID:
        return (uint32_t)host_setting("OVERLAY_ID", QC_OVERLAY_ID);
    case QC_REGISTER_ISA_VERSION:
        return (uint32_t)host_setting("ISA_VERSION", QC_ISA_VERSION);
    case QC_REGISTER_TARGET:
        return (uint32_t)host_setting("TARGET", board.target);
    case QC_REGISTER_GEOMETRY:
        return (uint32_t)host_setting("GEOMETRY", 0);
    case QC_REGISTER_CLOCK:
        return (uint32_t)(host_now_us * host_setting("CLOCK_MHZ", 150));
    case QC_REGISTER_PROFILE_DATA:
        return REGISTER(PROFILE_INDEX) % QC_PROFILE_STRIDE == QC_COUNTER_CHECKSUM ? layer->checksum : layer->cycles;
    default:
        return registers[offset / 4];
    }
}

void host_overlay_write(uint32_t offset, uint32_t value) {
    host_require_barriers();
    bool busy = REGISTER(STATUS) == QC_STATUS_BUSY;
    if (offset == QC_REGISTER_CONTROL && value == QC_CONTROL_RESET) {
        REGISTER(STATUS) = busy && is_chosen("HUNG_RUN") ? QC_STATUS_BUSY : 0;
    } else if (busy) {
        host_violation("a register was written while the overlay ran");
    } else if (offset != QC_REGISTER_CONTROL) {
        registers[offset / 4] = value;
    } else if (value == QC_CONTROL_ACKNOWLEDGE) {
        REGISTER(STATUS) &= ~(uint32_t)QC_STATUS_DONE;
    } else if (REGISTER(STATUS) != QC_STATUS_ERROR) {
        require_regions_clean("the overlay started with the CPU's changes still in the caches");
        starts++;
        uint64_t microseconds = host_setting("SEGMENT_US", 100);
        done_us = is_chosen("HUNG_RUN") ? UINT64_MAX : host_now_us + microseconds;
        REGISTER(CYCLES) = (uint32_t)(microseconds * host_setting("CLOCK_MHZ", 150));
        REGISTER(STATUS) = QC_STATUS_BUSY;
    }
}

void host_overlay_reset(void) {
    REGISTER(STATUS) = 0;
}

void host_overlay_sleep(void) {
    bool comes_first = REGISTER(STATUS) == QC_STATUS_BUSY && done_us < host_now_us + 1000;
    host_now_us = comes_first ? QC_MAX(done_us, host_now_us) : host_now_us + 1000;
}
