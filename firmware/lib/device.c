// The overlay's registers.
#include "qc_internal.h"

#define CLOCK_WINDOW_US 10000
#define RESET_TIMEOUT_US 50000
#define SLOWEST_CLOCK_KHZ 10000
#define CLOCK_TOLERANCE_PERCENT 3

// The overlay reports a stall by itself. The deadline is for an overlay that is past doing so, and leaves
// room for a busy DDR.
#define DEADLINE_FACTOR 16
#define DEADLINE_MARGIN_US 500000

const qc_target *qc_find_target(uint32_t code) {
#define TARGET(name, code, clock_mhz) {name, code, clock_mhz},
    static const qc_target targets[] = {QC_TARGETS(TARGET){"unknown", 0, 0}};
    const qc_target *target = targets;
    while (target->code && target->code != code)
        target++;
    return target;
}

void qc_sleep(uint32_t microseconds) {
    for (uint64_t end = qc_port_microseconds() + microseconds; qc_port_microseconds() < end;)
        qc_port_idle();
}

static uint32_t get(const qc_device *device, uint32_t offset) {
    return qc_port_read(device->registers + offset);
}

static void set(const qc_device *device, uint32_t offset, uint32_t value) {
    qc_port_write(device->registers + offset, value);
}

static bool becomes_idle(const qc_device *device) {
    uint64_t end = qc_port_microseconds() + RESET_TIMEOUT_US;
    while (get(device, QC_REGISTER_STATUS) & QC_STATUS_BUSY) {
        if (qc_port_microseconds() > end)
            return false;
        qc_port_idle();
    }
    return true;
}

static void reset(const qc_device *device) {
    set(device, QC_REGISTER_CONTROL, QC_CONTROL_RESET);
    if (!becomes_idle(device))
        qc_port_reset_overlay();
    set(device, QC_REGISTER_INTERRUPT_ENABLE, 1);
}

static void start(qc_job *job, const qc_step_record *segment) {
    qc_device *device = job->device;
    for (uint32_t region = 0; region < QC_REGIONS; region++) {
        set(device, QC_REGISTER_REGION_BASE + 8 * region, qc_port_bus_address(job->regions[region]));
        set(device, QC_REGISTER_REGION_BYTES + 8 * region, qc_region_bytes(job->model, region));
    }
    set(device, QC_REGISTER_SEGMENT_OFFSET, segment->code_offset);
    set(device, QC_REGISTER_SEGMENT_BYTES, segment->code_bytes);
    set(device, QC_REGISTER_CONTROL, QC_CONTROL_START);
    uint64_t expected_us = QC_MIN(segment->estimated_cycles, UINT32_MAX) * 1000 / device->clock_khz;
    device->deadline_us = qc_port_microseconds() + DEADLINE_FACTOR * expected_us + DEADLINE_MARGIN_US;
}

static bool finish(qc_job *job) {
    const qc_device *device = job->device;
    bool overdue = qc_port_microseconds() > device->deadline_us;
    uint32_t status = get(device, QC_REGISTER_STATUS);
    if (status & QC_STATUS_ERROR) {
        job->status = QC_FAULT;
        job->fault = get(device, QC_REGISTER_ERROR_CODE);
        job->fault_address = get(device, QC_REGISTER_ERROR_ADDRESS);
        reset(device);
    } else if (status & QC_STATUS_DONE) {
        job->cycles += get(device, QC_REGISTER_CYCLES);
        set(device, QC_REGISTER_CONTROL, QC_CONTROL_ACKNOWLEDGE);
    } else if (overdue) {
        job->status = QC_TIMEOUT;
        reset(device);
    } else {
        return false;
    }
    return true;
}

static uint32_t counter(const qc_device *device, uint32_t layer, uint32_t which) {
    set(device, QC_REGISTER_PROFILE_INDEX, layer * QC_PROFILE_STRIDE + which);
    return get(device, QC_REGISTER_PROFILE_DATA);
}

static uint32_t measure_clock_khz(const qc_device *device) {
    uint64_t began_us = qc_port_microseconds();
    uint32_t began_cycles = get(device, QC_REGISTER_CLOCK);
    qc_sleep(CLOCK_WINDOW_US);
    uint64_t microseconds = qc_port_microseconds() - began_us;
    uint32_t cycles = get(device, QC_REGISTER_CLOCK) - began_cycles;
    return (uint32_t)(cycles * 1000ull / microseconds);
}

qc_status qc_open(qc_device *device, uintptr_t registers) {
    static const struct qc_backend overlay = {start, finish, counter};
    *device = (qc_device){.backend = &overlay, .registers = registers};
    uint32_t id = get(device, QC_REGISTER_ID);
    if (id != QC_OVERLAY_ID)
        return qc_fail(QC_BAD_OVERLAY, "the bitstream is not a qcompile overlay: its ID is 0x%08x, not 0x%08x",
                       id, QC_OVERLAY_ID);
    uint32_t version = get(device, QC_REGISTER_ISA_VERSION);
    if (version != QC_ISA_VERSION)
        return qc_fail(QC_INCOMPATIBLE, "the bitstream has ISA version %u, and this firmware runs ISA version %u",
                       version, QC_ISA_VERSION);
    device->target = get(device, QC_REGISTER_TARGET);
    device->geometry = get(device, QC_REGISTER_GEOMETRY);
    reset(device);

    // A slower clock is legal: the Vivado script lowers it until timing closes.
    device->clock_khz = measure_clock_khz(device);
    uint32_t design_mhz = qc_find_target(device->target)->clock_mhz;
    if (device->clock_khz < SLOWEST_CLOCK_KHZ ||
        (design_mhz && device->clock_khz > design_mhz * 10 * (100 + CLOCK_TOLERANCE_PERCENT)))
        return qc_fail(QC_BAD_OVERLAY,
                       "the overlay's clock is %.1f MHz, and it was designed for %u: use the FSBL made with "
                       "this bitstream, and firmware built for this board",
                       device->clock_khz / 1e3, design_mhz);
    return QC_OK;
}
