// The software device: its walk through a segment, and its place behind the job queue.
#include "software.h"

#include <string.h>

// Hundreds of times slower than the overlay is normal. This bound is for instructions that make no sense.
#define DEADLINE_US_PER_CYCLE 50
#define DEADLINE_MARGIN_US 60000000

typedef struct {
    QC_WEIGHTS_FIELDS(MEMBER)
} weights_instruction;

uint8_t *qc_software_ddr(const struct qc_software *machine, uint32_t region, uint64_t offset, uint64_t bytes) {
    bool inside = region < QC_REGIONS && offset + bytes <= machine->region_bytes[region];
    return inside ? machine->regions[region] + offset : NULL;
}

// Zero if there is no whole instruction at `address`.
static uint32_t instruction_bytes(const struct qc_software *machine, uint32_t address) {
    static const uint8_t sizes[256] = {
        [QC_WEIGHTS_OPCODE] = QC_WEIGHTS_BYTES,       [QC_LOAD_OPCODE] = QC_LOAD_BYTES,
        [QC_STORE_OPCODE] = QC_STORE_BYTES,           [QC_LOAD_PIXELS_OPCODE] = QC_LOAD_PIXELS_BYTES,
        [QC_LOAD_VIDEO_OPCODE] = QC_LOAD_VIDEO_BYTES, [QC_LOAD_TABLE_OPCODE] = QC_LOAD_TABLE_BYTES,
        [QC_CONV_OPCODE] = QC_CONV_BYTES,
    };
    uint32_t bytes = address < machine->end ? sizes[machine->regions[QC_REGION_PROGRAM][address]] : 0;
    return bytes <= machine->end - address ? bytes : 0;
}

static weight_cursor weight_rows(const struct qc_software *machine, const uint8_t *code) {
    uint32_t lanes = machine->lanes;
    weights_instruction op = {QC_WEIGHTS_FIELDS(DECODE)};
    uint64_t bytes = (uint64_t)op.rows * QC_ROW_BYTES;
    const uint8_t *rows = qc_software_ddr(machine, QC_REGION_WEIGHTS, op.offset, bytes);
    return (weight_cursor){op.offset % QC_ROW_BYTES ? NULL : rows, op.rows, 0};  // NEON's loads need alignment
}

bool qc_software_refill(const struct qc_software *machine, weight_cursor *cursor) {
    // Only instructions that have run are searched, and those are whole and in range.
    for (uint32_t address = cursor->next_instruction; address < machine->address;) {
        const uint8_t *code = machine->regions[QC_REGION_PROGRAM] + address;
        address += instruction_bytes(machine, address);
        if (*code == QC_WEIGHTS_OPCODE) {
            *cursor = weight_rows(machine, code);
            cursor->next_instruction = address;
            return true;
        }
    }
    return false;
}

static uint32_t execute(struct qc_software *machine, const uint8_t *code) {
    if (*code == QC_WEIGHTS_OPCODE)
        return weight_rows(machine, code).row ? QC_FAULT_NONE : QC_FAULT_OUT_OF_REGION;
    return *code == QC_CONV_OPCODE ? qc_software_conv(machine, code) : qc_software_transfer(machine, code);
}

uint32_t qc_software_run(struct qc_software *machine, uint32_t offset, uint32_t bytes) {
    machine->address = offset;
    machine->work = 0;
    machine->end = offset + bytes;
    machine->weights = (weight_cursor){.next_instruction = offset};
    machine->began_us = machine->layer_began_us = qc_port_microseconds();
    if (!qc_software_ddr(machine, QC_REGION_PROGRAM, offset, bytes))
        return QC_FAULT_OUT_OF_REGION;
    while (machine->address < machine->end) {
        uint32_t size = instruction_bytes(machine, machine->address);
        if (!size || machine->lanes - 1 >= MAX_LANES)
            return QC_FAULT_BAD_OPCODE;
        uint32_t fault = execute(machine, machine->regions[QC_REGION_PROGRAM] + machine->address);
        if (fault != QC_FAULT_NONE)
            return fault;
        machine->address += size;
    }
    return QC_FAULT_NONE;
}

static void start(qc_job *job, const qc_step_record *segment) {
    struct qc_software *machine = job->device->software;
    for (uint32_t region = 0; region < QC_REGIONS; region++) {
        machine->regions[region] = job->regions[region];
        machine->region_bytes[region] = qc_region_bytes(job->model, region);
    }
    machine->lanes = job->model->header->geometry & 0xff;
    uint64_t allowed_us = QC_MIN(segment->estimated_cycles, UINT32_MAX) * DEADLINE_US_PER_CYCLE;
    machine->deadline_us = qc_port_microseconds() + allowed_us + DEADLINE_MARGIN_US;
    job->fault = qc_software_run(machine, segment->code_offset, segment->code_bytes);
    job->fault_address = machine->address;
    job->cycles += qc_port_microseconds() - machine->began_us;
}

static bool finish(qc_job *job) {
    job->status = job->fault == QC_FAULT_NONE ? QC_OK : QC_FAULT;
    return true;
}

static uint32_t counter(const qc_device *device, uint32_t layer, uint32_t which) {
    const qc_layer *counters = &device->software->layers[layer];
    return which == QC_COUNTER_CHECKSUM ? counters->checksum : counters->cycles;
}

size_t qc_software_bytes(void) {
    return (size_t)qc_align(sizeof(struct qc_software));
}

qc_status qc_open_software(qc_device *device, void *memory, size_t bytes) {
    static const struct qc_backend software = {start, finish, counter};
    if ((uintptr_t)memory % QC_ALIGNMENT || bytes < qc_software_bytes())
        return qc_fail(QC_MISUSE, "the software device needs %u bytes at a multiple of %u",
                       (uint32_t)qc_software_bytes(), QC_ALIGNMENT);
    // Its "cycles" are microseconds.
    *device = (qc_device){.backend = &software, .software = memory, .clock_khz = 1000};
    memset(device->software->layers, 0, sizeof device->software->layers);
    return QC_OK;
}
