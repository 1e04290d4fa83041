// The software device's loads and stores. quantizer/video.py defines the arithmetic of LoadVideo.
#include <string.h>

#include "software.h"

// Each transfer's fields start with those of the one before: Load, LoadPixels, LoadVideo.
typedef struct {
    QC_LOAD_VIDEO_FIELDS(MEMBER)
} transfer;

typedef struct {
    QC_LOAD_TABLE_FIELDS(MEMBER)
} table_instruction;

static uint32_t load_table(struct qc_software *machine, const uint8_t *code) {
    uint32_t lanes = machine->lanes;
    table_instruction op = {QC_LOAD_TABLE_FIELDS(DECODE)};
    const uint8_t *table = qc_software_ddr(machine, QC_REGION_WEIGHTS, op.offset, QC_TABLE_BYTES);
    if (!table)
        return QC_FAULT_OUT_OF_REGION;
    memcpy(machine->tables[op.slot], table, QC_TABLE_BYTES);
    return QC_FAULT_NONE;
}

static void copy_line(const transfer *op, bool store, word *ddr, buffer features, uint32_t address) {
    for (uint32_t done = 0; done < op->line_words; address = 0) {
        uint32_t words = QC_MIN(op->line_words - done, features.words - address);
        word *near = features.start + address, *far = ddr + done;
        memcpy(store ? far : near, store ? near : far, words * sizeof(word));
        done += words;
    }
}

// Byte `position` of the padded stream of pixels, which has zeros before it.
static uint8_t stream_byte(const transfer *op, const uint8_t *line, int32_t position) {
    if (position < 0)
        return 0;
    uint32_t pixel = (uint32_t)position / op->channels, channel = (uint32_t)position % op->channels;
    bool inside = pixel >= op->lead && pixel - op->lead < op->pixels;
    if (!inside && !(op->edge && op->pixels))
        return (uint8_t)(op->pad >> 8 * channel);
    return line[QC_MIN(QC_MAX(pixel, op->lead) - op->lead, op->pixels - 1) * op->channels + channel];
}

static void cut_into_words(const transfer *op, const uint8_t *line, buffer features, uint32_t address) {
    int32_t lead_bytes = (int32_t)(op->lead * op->channels), line_bytes = (int32_t)(op->pixels * op->channels);
    for (uint32_t k = 0; k < op->line_words; k++, address = stepped(features, address, 1 % features.words)) {
        int32_t first = (int32_t)((op->first + k * op->every) * op->channels) - (int32_t)sizeof(word);
        word *out = &features.start[address];
        if (first >= lead_bytes && first + (int32_t)sizeof(word) <= lead_bytes + line_bytes)
            memcpy(out, line + (first - lead_bytes), sizeof(word));
        else
            for (int32_t i = 0; i < (int32_t)sizeof(word); i++)
                out->bytes[i] = stream_byte(op, line, first + i);
    }
}

typedef struct {
    uint32_t near, far;
    int32_t fraction;
} taps;

static taps taps_at(int64_t start, uint32_t step, uint32_t index, uint32_t size) {
    int64_t position = QC_MAX(0, QC_MIN(start + (int64_t)index * step, (int64_t)(size - 1) << 16));
    uint32_t whole = (uint32_t)(position >> 16);
    return (taps){whole, QC_MIN(whole + 1, size - 1), (int32_t)(position >> 8 & 255)};
}

// Two rows of one plane.
typedef struct {
    const uint8_t *upper, *lower;
    uint32_t halved, sample_bytes;
} plane;

static bool find_plane(const struct qc_software *machine, const transfer *op, taps y, unsigned which, plane *p) {
    const uint64_t offsets[] = {op->offset, op->u_offset, op->interleaved ? op->u_offset + 1ull : op->v_offset};
    uint64_t row_bytes = which ? op->chroma_row_bytes : op->row_bytes;
    p->halved = which > 0;
    p->sample_bytes = which && op->interleaved ? 2 : 1;
    uint32_t bytes = ((op->source_width - 1) >> p->halved) * p->sample_bytes + 1;
    p->upper = qc_software_ddr(machine, op->region, offsets[which] + (y.near >> p->halved) * row_bytes, bytes);
    p->lower = qc_software_ddr(machine, op->region, offsets[which] + (y.far >> p->halved) * row_bytes, bytes);
    return p->upper && p->lower;
}

static int32_t blend_rows(const plane *p, uint32_t x, int32_t fraction) {
    size_t at = (x >> p->halved) * p->sample_bytes;
    return (p->upper[at] * 256 + (p->lower[at] - p->upper[at]) * fraction + 32) >> 6;
}

static int32_t sample(const plane *p, taps y, taps x) {
    int32_t left = blend_rows(p, x.near, y.fraction), right = blend_rows(p, x.far, y.fraction);
    return (left * 256 + (right - left) * x.fraction + 128) >> 8;
}

static uint8_t to_level(int32_t sum) {
    return (uint8_t)QC_MAX(0, QC_MIN((sum + 512) >> 10, 255));
}

// Makes one line of RGB pixels in `machine->line`.
static bool resample_line(struct qc_software *machine, const transfer *op, uint32_t row) {
#define GAINS(bt709, full_range, rv, gu, gv, bu) [bt709][full_range] = {rv, gu, gv, bu},
    static const struct gains {
        int32_t rv, gu, gv, bu;
    } all_gains[2][2] = {QC_CHROMA_GAINS(GAINS)};
    const struct gains *gains = &all_gains[op->bt709][op->full_range];
    memset(machine->line, (int)op->border, op->pixels * op->channels);
    taps y = taps_at(op->y_start, op->y_step, row, op->source_height);
    plane planes[3];
    for (unsigned which = 0; which < 3 && op->picture_pixels; which++)
        if (!find_plane(machine, op, y, which, &planes[which]))
            return false;
    for (uint32_t i = 0; i < op->picture_pixels && op->inset + i < op->pixels; i++) {
        taps x = taps_at(op->x_start, op->x_step, i, op->source_width);
        int32_t luma = sample(&planes[0], y, x);
        int32_t u = sample(&planes[1], y, x) - 512, v = sample(&planes[2], y, x) - 512;
        luma = op->full_range ? luma * 256 : (luma - 64) * 298;
        uint8_t *rgb = machine->line + 3 * (op->inset + i);
        rgb[0] = to_level(luma + gains->rv * v);
        rgb[1] = to_level(luma - gains->gu * u - gains->gv * v);
        rgb[2] = to_level(luma + gains->bu * u);
    }
    return true;
}

static bool move_line(struct qc_software *machine, uint8_t opcode, const transfer *op, uint32_t row,
                      uint32_t block) {
    buffer features = buffer_at(machine, op->base, op->ring);
    uint64_t place = op->start + (uint64_t)row * op->row_step + (uint64_t)block * op->block_step;
    uint32_t address = (uint32_t)(place % features.words);
    uint64_t offset = op->offset + (uint64_t)row * op->row_bytes + (uint64_t)block * op->block_bytes;
    if (opcode == QC_LOAD_OPCODE || opcode == QC_STORE_OPCODE) {
        bool store = opcode == QC_STORE_OPCODE;
        uint8_t *ddr = qc_software_ddr(machine, op->region, offset, op->line_words * sizeof(word));
        if (!ddr || (store && op->region != QC_REGION_SCRATCH && op->region != QC_REGION_OUTPUT))
            return false;
        copy_line(op, store, (word *)ddr, features, address);
        return true;
    }
    const uint8_t *line = machine->line;
    if (opcode == QC_LOAD_PIXELS_OPCODE && op->pixels)
        line = qc_software_ddr(machine, op->region, offset, op->pixels * op->channels);
    if (!line || (opcode == QC_LOAD_VIDEO_OPCODE && !resample_line(machine, op, row)))
        return false;
    cut_into_words(op, line, features, address);
    return true;
}

uint32_t qc_software_transfer(struct qc_software *machine, const uint8_t *code) {
    uint32_t lanes = machine->lanes;
    if (*code == QC_LOAD_TABLE_OPCODE)
        return load_table(machine, code);
    transfer op = *code == QC_LOAD_VIDEO_OPCODE    ? (transfer){QC_LOAD_VIDEO_FIELDS(DECODE)}
                  : *code == QC_LOAD_PIXELS_OPCODE ? (transfer){QC_LOAD_PIXELS_FIELDS(DECODE)}
                                                   : (transfer){QC_LOAD_FIELDS(DECODE)};
    for (uint32_t row = 0; row < op.rows; row++)
        for (uint32_t block = 0; block < op.blocks; block++) {
            if (!move_line(machine, *code, &op, row, block))
                return QC_FAULT_OUT_OF_REGION;
            if (is_overdue(machine, op.line_words + op.pixels))
                return QC_FAULT_STALL;
        }
    return QC_FAULT_NONE;
}
