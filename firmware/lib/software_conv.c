// The software device's Conv: the loop nest of compiler/isa.py, with NEON in its innermost step.
#include <string.h>

#include "software.h"

#define CHANNELS QC_WORD_BYTES
#define LARGEST_STEP (CHANNELS * 128 * 128)
#define NARROW_BITS 30

// The sums stay in registers only if all of a step is inlined.
#define INLINED static inline __attribute__((always_inline))

#ifdef __ARM_NEON
#include <arm_neon.h>

typedef struct {
    int32x4_t first, second, third, fourth;
} sums;

INLINED sums add_products(sums total, int16x8_t low, int16x8_t high) {
    return (sums){vaddw_s16(total.first, vget_low_s16(low)), vaddw_s16(total.second, vget_high_s16(low)),
                  vaddw_s16(total.third, vget_low_s16(high)), vaddw_s16(total.fourth, vget_high_s16(high))};
}

// A weight is never -128, so two products fit in 16 bits before they are widened.
INLINED sums add_two_inputs(sums total, int8x8_t a, int8x8_t b, const int8x8_t *w) {
    return add_products(total, vmlal_s8(vmull_s8(w[0], a), w[2], b), vmlal_s8(vmull_s8(w[1], a), w[3], b));
}

INLINED sums add_eight_inputs(sums total, int8x8_t values, const int8x8_t *w) {
    total = add_two_inputs(total, vdup_lane_s8(values, 0), vdup_lane_s8(values, 1), w);
    total = add_two_inputs(total, vdup_lane_s8(values, 2), vdup_lane_s8(values, 3), w + 4);
    total = add_two_inputs(total, vdup_lane_s8(values, 4), vdup_lane_s8(values, 5), w + 8);
    return add_two_inputs(total, vdup_lane_s8(values, 6), vdup_lane_s8(values, 7), w + 12);
}

INLINED sums multiply(sums total, const word *in, uint8_t flip, const int8_t *weights, bool dense) {
    int8x16_t values = vreinterpretq_s8_u8(veorq_u8(vld1q_u8(in->bytes), vdupq_n_u8(flip)));
    int8x8_t low = vget_low_s8(values), high = vget_high_s8(values);
    const int8x8_t *w = (const int8x8_t *)weights;
    if (!dense)
        return add_products(total, vmull_s8(low, w[0]), vmull_s8(high, w[1]));
    return add_eight_inputs(add_eight_inputs(total, low, w), high, w + 16);
}
#else
typedef struct {
    uint32_t channels[CHANNELS];  // unsigned, so that they wrap as NEON's do
} sums;

INLINED sums multiply(sums total, const word *in, uint8_t flip, const int8_t *weights, bool dense) {
    for (unsigned i = 0; i < CHANNELS; i++) {
        int8_t value = (int8_t)(in->bytes[i] ^ flip);
        if (!dense)
            total.channels[i] += (uint32_t)(value * weights[i]);
        for (unsigned o = 0; dense && o < CHANNELS; o++)
            total.channels[o] += (uint32_t)(value * weights[CHANNELS * i + o]);
    }
    return total;
}
#endif

typedef struct {
    QC_CONV_FIELDS(MEMBER)
} conv_instruction;

typedef struct {
    QC_CHANNEL_PARAMETERS_FIELDS(MEMBER)
} channel_parameters;

// A block's parameters, laid out so that the compiler can finish its sums in NEON's 32-bit lanes.
typedef struct {
    int32_t bias[CHANNELS], operand_factor[CHANNELS], low[CHANNELS], high[CHANNELS];
    int32_t shift[CHANNELS], under_half[CHANNELS], odd[CHANNELS];
} narrow_parameters;

typedef struct {
    struct qc_software *machine;
    conv_instruction op;  // with every address and step brought below its buffer's size
    buffer src, operand, dst;
    uint32_t pass_rows, pass_steps, checksum;
    channel_parameters channels[CHANNELS];
    narrow_parameters narrow;
    weight_cursor passes[4];  // where each pass of the block in hand starts
    bool is_narrow, stalled;
} convolution;

// A source address, and the coordinates that decide whether it is padding.
typedef struct {
    uint32_t address;
    int32_t y, x;
} position;

static bool skip_rows(const struct qc_software *machine, weight_cursor *cursor, uint64_t rows) {
    while (rows) {
        if (!cursor->rows_left && !qc_software_refill(machine, cursor))
            return false;
        uint32_t taken = (uint32_t)QC_MIN(rows, cursor->rows_left);
        cursor->row += (size_t)taken * QC_ROW_BYTES;
        cursor->rows_left -= taken;
        rows -= taken;
    }
    return true;
}

// The row must be there: start_block has been over it.
static inline const uint8_t *take_row(const struct qc_software *machine, weight_cursor *cursor) {
    if (!cursor->rows_left) {
        weight_cursor refilled = *cursor;  // a copy, so that the cursor can stay in registers
        qc_software_refill(machine, &refilled);
        *cursor = refilled;
    }
    cursor->rows_left--;
    cursor->row += QC_ROW_BYTES;
    return cursor->row - QC_ROW_BYTES;
}

// False unless the block is the usual 8-bit kind, in which no sum can leave 32 bits.
static bool make_narrow(convolution *c) {
    bool adds = c->op.operand_use == QC_OPERAND_USE_ADD;
    if (c->op.passes > 1 || c->op.finish != QC_FINISH_MODE_NONE || c->op.dst_wide ||
        (adds && c->op.operand_type == QC_ELEMENT_INT16))
        return false;
    narrow_parameters *n = &c->narrow;
    for (unsigned i = 0; i < CHANNELS; i++) {
        const channel_parameters *channel = &c->channels[i];
        int64_t factor = adds ? 1ll << channel->operand_shift % 32 : 0;
        int64_t largest = QC_MAX(channel->bias, -channel->bias) + 256 * factor + (int64_t)c->pass_steps * LARGEST_STEP;
        if (largest >> NARROW_BITS || channel->shift > NARROW_BITS)
            return false;
        n->bias[i] = (int32_t)channel->bias;
        n->operand_factor[i] = (int32_t)factor;
        n->low[i] = (int32_t)channel->low;
        n->high[i] = (int32_t)channel->high;
        n->shift[i] = (int32_t)channel->shift;
        n->odd[i] = channel->shift > 0;
        n->under_half[i] = (1 << channel->shift >> 1) - n->odd[i];
    }
    return true;
}

static bool start_block(convolution *c, weight_cursor *cursor) {
    const uint32_t lanes = 0;
    if (!skip_rows(c->machine, cursor, 1))
        return false;
    const uint8_t *code = cursor->row - QC_ROW_BYTES;
    for (unsigned i = 0; i < CHANNELS; i++, code += QC_CHANNEL_PARAMETERS_BYTES)
        c->channels[i] = (channel_parameters){QC_CHANNEL_PARAMETERS_FIELDS(DECODE)};
    c->is_narrow = make_narrow(c);
    for (uint32_t pass = 0; pass < c->op.passes; pass++) {
        bool rewinds = pass > 0 && c->op.pass_rewinds >> pass & 1;
        c->passes[pass] = rewinds ? c->passes[pass - 1] : *cursor;
        if (!rewinds && !skip_rows(c->machine, cursor, c->pass_rows))
            return false;
    }
    return true;
}

// Always inlined, so that the dense loop and the depthwise loop are each compiled for themselves.
INLINED sums sum_pass(convolution *c, uint32_t pass, position at, bool dense) {
    const conv_instruction *op = &c->op;
    const buffer src = c->src;
    bool high = op->pass_high >> pass & 1;
    uint8_t flip = op->pass_unsigned >> pass & 1 ? 0x80 : 0;
    word pad;
    memset(&pad, (uint8_t)(op->pad >> 8 * high), sizeof pad);
    weight_cursor cursor = c->passes[pass];
    const uint8_t *row = NULL;
    uint32_t used = QC_ROW_BYTES, step_bytes = op->weight_mode == QC_WEIGHT_MODE_UNIFORM ? 0 : QC_WORD_BYTES;
    sums total = {0};

    uint32_t row_address = stepped(src, at.address, high ? op->src_plane_step : 0);
    for (uint32_t ky = 0; ky < op->kernel_height; ky++, row_address = stepped(src, row_address, op->tap_y_step)) {
        bool row_inside = (uint32_t)at.y + ky * op->y_dilation < op->in_height;
        uint32_t tap_address = row_address;
        for (uint32_t kx = 0; kx < op->kernel_width; kx++, tap_address = stepped(src, tap_address, op->tap_x_step)) {
            bool inside = row_inside && (uint32_t)at.x + kx * op->x_dilation < op->in_width;
            uint32_t address = tap_address;
            for (uint32_t i = 0; i < op->in_blocks; i++, address = stepped(src, address, op->in_block_step)) {
                if (dense || used == QC_ROW_BYTES) {
                    row = take_row(c->machine, &cursor);
                    used = 0;
                }
                total = multiply(total, inside ? &src.start[address] : &pad, flip, (const int8_t *)row + used, dense);
                used += step_bytes;
            }
        }
    }
    return total;
}

static void sum_either_pass(convolution *c, uint32_t pass, position at, int32_t partial[CHANNELS]) {
    bool dense = c->op.weight_mode == QC_WEIGHT_MODE_DENSE;
    sums packed = dense ? sum_pass(c, pass, at, true) : sum_pass(c, pass, at, false);
    memcpy(partial, &packed, sizeof packed);
    c->stalled |= is_overdue(c->machine, c->pass_steps + CHANNELS);
}

static void sum_passes(convolution *c, position at, int64_t totals[CHANNELS]) {
    for (uint32_t pass = 0; pass < c->op.passes; pass++) {
        int32_t partial[CHANNELS];
        sum_either_pass(c, pass, at, partial);
        int64_t factor = c->op.pass_shifts >> pass & 1 ? 256 : 1;
        for (unsigned i = 0; i < CHANNELS; i++)
            totals[i] = pass ? totals[i] * factor + partial[i] : partial[i];
    }
}

// Rounding and saturating never reverse an order, so the largest total gives the pool's result.
static void sum_pool(convolution *c, position corner, int64_t largest[CHANNELS]) {
    const conv_instruction *op = &c->op;
    for (uint32_t py = 0; py < op->pool_height; py++) {
        position at = corner;
        for (uint32_t px = 0; px < op->pool_width && !c->stalled; px++) {
            int64_t totals[CHANNELS];
            sum_passes(c, at, py || px ? totals : largest);
            for (unsigned i = 0; (py || px) && i < CHANNELS; i++)
                largest[i] = QC_MAX(largest[i], totals[i]);
            at.address = stepped(c->src, at.address, op->pool_x_step);
            at.x += (int32_t)op->pool_x_dilation;
        }
        corner.address = stepped(c->src, corner.address, op->pool_y_step);
        corner.y += (int32_t)op->pool_y_dilation;
    }
}

static inline int64_t shift_round(int64_t value, uint32_t shift) {
    shift %= 64;
    return shift ? (value + (1ll << (shift - 1)) - 1 + (value >> shift & 1)) >> shift : value;
}

static inline int64_t clamp(int64_t value, int64_t low, int64_t high) {
    return QC_MAX(low, QC_MIN(high, value));
}

static int32_t operand_value(const convolution *c, uint32_t address, unsigned channel) {
    uint8_t low = c->operand.start[address].bytes[channel];
    if (c->op.operand_type != QC_ELEMENT_INT16)
        return c->op.operand_type == QC_ELEMENT_INT8 ? (int8_t)low : low;
    uint32_t high_address = stepped(c->operand, address, c->op.operand_plane_step);
    return (int8_t)c->operand.start[high_address].bytes[channel] * 256 + low;
}

static int64_t finish_product(const convolution *c, int64_t value, int32_t operand, int64_t slope) {
    if (c->op.finish == QC_FINISH_MODE_PRODUCT)
        return value * operand;
    if (c->op.finish == QC_FINISH_MODE_SLOPE)
        return value * (value < 0 ? slope : 4096);
    const int16_t *pair = c->machine->tables[c->op.table_slot][(value >> 7) + 256];
    return pair[0] * 128 + pair[1] * (value & 127);
}

static void write_word(convolution *c, uint32_t address, const word *result) {
    uint32_t parts[4];
    memcpy(parts, result, sizeof parts);
    c->checksum += parts[0] ^ parts[1] ^ parts[2] ^ parts[3];
    c->dst.start[address] = *result;
}

static void compute_narrow_pixel(convolution *c, position at, uint32_t operand_address, uint32_t dst_address) {
    int32_t totals[CHANNELS];
    if (c->op.pool_height * c->op.pool_width == 1) {
        sum_either_pass(c, 0, at, totals);
    } else {
        int64_t largest[CHANNELS] = {0};
        sum_pool(c, at, largest);
        for (unsigned i = 0; i < CHANNELS; i++)
            totals[i] = (int32_t)largest[i];
    }
    const narrow_parameters *n = &c->narrow;
    const word operand = c->operand.start[operand_address];
    int32_t sign = c->op.operand_type == QC_ELEMENT_INT8 ? 128 : 0;
    word result;
    for (unsigned i = 0; i < CHANNELS; i++) {
        int32_t total = totals[i] + n->bias[i] + ((operand.bytes[i] ^ sign) - sign) * n->operand_factor[i];
        int32_t value = (total + n->under_half[i] + (total >> n->shift[i] & n->odd[i])) >> n->shift[i];
        int32_t low = n->low[i], high = n->high[i], capped = QC_MIN(high, value);
        result.bytes[i] = (uint8_t)QC_MAX(low, capped);
    }
    write_word(c, dst_address, &result);
}

static void compute_pixel(convolution *c, position at, uint32_t operand_address, uint32_t dst_address) {
    const conv_instruction *op = &c->op;
    int64_t totals[CHANNELS] = {0};
    sum_pool(c, at, totals);
    word low, high;
    for (unsigned i = 0; i < CHANNELS; i++) {
        const channel_parameters *channel = &c->channels[i];
        int32_t operand = op->operand_use == QC_OPERAND_USE_NONE ? 0 : operand_value(c, operand_address, i);
        int64_t total = totals[i] + channel->bias;
        if (op->operand_use == QC_OPERAND_USE_ADD)
            total += operand * (1ll << channel->operand_shift % 32);
        int64_t value = clamp(shift_round(total, channel->shift), INT16_MIN, INT16_MAX);
        if (op->finish != QC_FINISH_MODE_NONE)
            value = shift_round(finish_product(c, value, operand, channel->slope), channel->finish_shift) +
                    channel->finish_offset;
        value = clamp(value, channel->low, channel->high);
        low.bytes[i] = (uint8_t)value;
        high.bytes[i] = (uint8_t)(value >> 8);
    }
    write_word(c, dst_address, &low);
    if (op->dst_wide)
        write_word(c, stepped(c->dst, dst_address, op->dst_plane_step), &high);
}

#define ROW_START(name, block, y)                                                            \
    (uint32_t)((op->name##_start + (uint64_t)(block) * op->name##_block_step +               \
                (uint64_t)(y) * op->name##_y_step) % c->name.words)

static void compute_row(convolution *c, uint32_t block, uint32_t y) {
    const conv_instruction *op = &c->op;
    position at = {ROW_START(src, block, y), (int32_t)(op->y_origin + y * op->y_stride), (int32_t)op->x_origin};
    uint32_t operand_address = ROW_START(operand, block, y), dst_address = ROW_START(dst, block, y);
    for (uint32_t x = 0; x < op->width && !c->stalled; x++) {
        (c->is_narrow ? compute_narrow_pixel : compute_pixel)(c, at, operand_address, dst_address);
        at.address = stepped(c->src, at.address, op->src_x_step);
        at.x += (int32_t)op->x_stride;
        operand_address = stepped(c->operand, operand_address, op->operand_x_step);
        dst_address = stepped(c->dst, dst_address, op->dst_x_step);
    }
}

static void reduce_steps(convolution *c) {
    conv_instruction *op = &c->op;
    uint32_t *src_steps[] = {&op->src_x_step, &op->src_plane_step, &op->pool_y_step,  &op->pool_x_step,
                             &op->tap_y_step, &op->tap_x_step,     &op->in_block_step};
    for (size_t i = 0; i < QC_COUNT(src_steps); i++)
        *src_steps[i] %= c->src.words;
    op->operand_x_step %= c->operand.words;
    op->operand_plane_step %= c->operand.words;
    op->dst_x_step %= c->dst.words;
    op->dst_plane_step %= c->dst.words;
}

uint32_t qc_software_conv(struct qc_software *machine, const uint8_t *code) {
    uint32_t lanes = machine->lanes;
    convolution c = {.machine = machine, .op = {QC_CONV_FIELDS(DECODE)}};
    const conv_instruction *op = &c.op;
    c.src = buffer_at(machine, op->src_base, op->src_ring);
    c.operand = buffer_at(machine, op->operand_base, op->operand_ring);
    c.dst = buffer_at(machine, op->dst_base, op->dst_ring);
    reduce_steps(&c);
    uint64_t steps = (uint64_t)op->kernel_height * op->kernel_width * op->in_blocks;
    if (steps > 1 << 24)  // no sum of so many fits its 32 bits
        return QC_FAULT_BAD_OPCODE;
    c.pass_steps = (uint32_t)steps;
    c.pass_rows = op->weight_mode == QC_WEIGHT_MODE_DENSE     ? (uint32_t)steps
                  : op->weight_mode == QC_WEIGHT_MODE_UNIFORM ? 1
                                                              : (uint32_t)(steps + CHANNELS - 1) / CHANNELS;

    weight_cursor cursor = machine->weights;
    c.stalled = !skip_rows(machine, &cursor, op->weight_skip);
    for (uint32_t block = 0; block < op->blocks && !c.stalled; block++) {
        c.stalled = !start_block(&c, &cursor);
        for (uint32_t y = 0; y < op->rows && !c.stalled; y++)
            compute_row(&c, block, y);
    }
    if (op->stream)
        machine->weights = cursor;
    if (c.stalled || !skip_rows(machine, &machine->weights, op->weight_drop))
        return QC_FAULT_STALL;

    uint64_t now_us = qc_port_microseconds();
    machine->layers[op->profile_slot].cycles += (uint32_t)(now_us - machine->layer_began_us);
    machine->layers[op->profile_slot].checksum += c.checksum;
    machine->layer_began_us = now_us;
    return QC_FAULT_NONE;
}
