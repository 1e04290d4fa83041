// The ARM standing in for the overlay: it executes a segment's instructions one after another, which is an
// order that their tokens always allow. compiler/isa.py defines them.
#ifndef QC_SOFTWARE_H
#define QC_SOFTWARE_H

#include "qc_internal.h"

#define MAX_LANES (1u << QC_BANK_BITS)
#define MAX_LINE_BYTES (4 << 16)
#define WORK_BETWEEN_CLOCK_READS 65536

// A decoded instruction has a member for each field. One of the kind `words` is an address or step.
#define TYPE_unsigned uint32_t
#define TYPE_count uint32_t
#define TYPE_words uint32_t
#define TYPE_signed int64_t
#define MEMBER(name, lsb, bits, kind) TYPE_##kind name;
#define DECODE(name, lsb, bits, kind) .name = (TYPE_##kind)decode_##kind(code, lsb, bits, lanes),

static inline uint64_t decode_unsigned(const uint8_t *code, unsigned lsb, unsigned bits, uint32_t lanes) {
    (void)lanes;
    uint64_t value = 0;
    for (unsigned byte = (lsb + bits - 1) / 8 + 1; byte-- > lsb / 8;)
        value = value << 8 | code[byte];
    return value >> lsb % 8 & ((1ull << bits) - 1);
}

static inline uint64_t decode_count(const uint8_t *code, unsigned lsb, unsigned bits, uint32_t lanes) {
    return decode_unsigned(code, lsb, bits, lanes) + 1;
}

static inline int64_t decode_signed(const uint8_t *code, unsigned lsb, unsigned bits, uint32_t lanes) {
    int64_t sign = 1ll << (bits - 1);
    return ((int64_t)decode_unsigned(code, lsb, bits, lanes) ^ sign) - sign;
}

static inline uint32_t decode_words(const uint8_t *code, unsigned lsb, unsigned bits, uint32_t lanes) {
    uint32_t raw = (uint32_t)decode_unsigned(code, lsb, bits, lanes);
    return (raw >> QC_BANK_BITS) * lanes + raw % MAX_LANES;
}

typedef struct {
    uint8_t bytes[QC_WORD_BYTES];
} word;

// A place in the weight queue. Rows are read where they lie, so this walks the segment's Weights instructions.
typedef struct {
    const uint8_t *row;
    uint32_t rows_left, next_instruction;
} weight_cursor;

struct qc_software {
    // A buffer's base and its ring each span up to 2**INDEX_BITS words of a bank.
    word features[2 * MAX_LANES << QC_INDEX_BITS];
    int16_t tables[QC_TABLE_SLOTS][QC_TABLE_BYTES / 4][2];
    uint8_t line[MAX_LINE_BYTES];
    qc_layer layers[QC_MAX_LAYERS];  // `cycles` are microseconds

    // The segment in hand.
    uint8_t *regions[QC_REGIONS];
    uint32_t region_bytes[QC_REGIONS];
    uint32_t lanes, address, end, work;
    weight_cursor weights;
    uint64_t began_us, layer_began_us, deadline_us;
};

// A buffer in feature memory. Addresses are kept below `words`, so that a step needs no division.
typedef struct {
    word *start;
    uint32_t words;
} buffer;

static inline buffer buffer_at(struct qc_software *machine, uint32_t base, uint32_t ring) {
    return (buffer){machine->features + base * machine->lanes, machine->lanes << QC_MIN(ring, QC_INDEX_BITS)};
}

// Both `address` and `step` are below `words`.
static inline uint32_t stepped(buffer where, uint32_t address, uint32_t step) {
    return address + step >= where.words ? address + step - where.words : address + step;
}

// Counts `work`, in steps or words.
static inline bool is_overdue(struct qc_software *machine, uint32_t work) {
    machine->work += work;
    if (machine->work < WORK_BETWEEN_CLOCK_READS)
        return false;
    machine->work = 0;
    return qc_port_microseconds() > machine->deadline_us;
}

// These return a QC_FAULT. A stall is a segment past its deadline, or a Conv that lacks weights.
uint32_t qc_software_run(struct qc_software *machine, uint32_t offset, uint32_t bytes);
uint32_t qc_software_transfer(struct qc_software *machine, const uint8_t *code);
uint32_t qc_software_conv(struct qc_software *machine, const uint8_t *code);

// Finds the next Weights instruction for a cursor that has no rows left.
bool qc_software_refill(const struct qc_software *machine, weight_cursor *cursor);
uint8_t *qc_software_ddr(const struct qc_software *machine, uint32_t region, uint64_t offset, uint64_t bytes);

#endif
