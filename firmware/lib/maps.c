// Between the overlay's integer maps and the ARM's float arrays. quantizer/graph.py defines the arithmetic.
#include <math.h>
#include <string.h>

#include "qc_internal.h"

#define BLOCK_CHANNELS QC_WORD_BYTES

// Where one channel lies, in the map and in the array.
typedef struct {
    size_t map_offset, pixel_bytes;
    size_t array_offset, pixel_elements;
    float scale;
    int32_t zero_point;
} channel_view;

uint64_t qc_map_bytes(const qc_map_record *map) {
    uint64_t last_row = (uint64_t)(map->height - 1) * map->row_bytes;
    if (map->layout != QC_LAYOUT_BLOCKS)
        return last_row + (uint64_t)map->width * map->channels;
    uint64_t last_block = (uint64_t)((map->channels - 1) / BLOCK_CHANNELS) * map->block_bytes;
    uint64_t last_plane = map->element == QC_ELEMENT_INT16 ? map->plane_bytes : 0;
    return last_row + last_block + last_plane + map->width * QC_WORD_BYTES;
}

static channel_view view(const qc_model *model, const qc_map_record *map, uint32_t order, size_t channel) {
    const double *scales = qc_items(model->data, map->scale, sizeof *scales);
    const int64_t *zero_points = qc_items(model->data, map->zero_point, sizeof *zero_points);
    bool blocks = map->layout == QC_LAYOUT_BLOCKS, planar = order == QC_ORDER_CHW;
    return (channel_view){
        .map_offset = blocks ? channel / BLOCK_CHANNELS * map->block_bytes + channel % BLOCK_CHANNELS : channel,
        .pixel_bytes = blocks ? QC_WORD_BYTES : map->channels,
        .array_offset = planar ? channel * map->height * map->width : channel,
        .pixel_elements = planar ? 1 : map->channels,
        .scale = (float)scales[channel],
        .zero_point = (int32_t)zero_points[channel],
    };
}

// A frame of a map, as DDR has it. A writer needs this too: its first and last lines may hold other maps.
static uint8_t *fresh_frame(const qc_job *job, const qc_map_record *map, uint32_t frame) {
    uint8_t *start = job->regions[map->region] + map->offset + (size_t)frame * map->frame_bytes;
    if (!job->device->software && map->region >= QC_REGION_SCRATCH)
        qc_port_invalidate(start, (size_t)qc_map_bytes(map));
    return start;
}

static int32_t element(const qc_map_record *map, const uint8_t *low) {
    if (map->element == QC_ELEMENT_INT16)
        return (int8_t)low[map->plane_bytes] * 256 + *low;
    return map->element == QC_ELEMENT_INT8 ? (int8_t)*low : *low;
}

// Both conversions take a row at a time, so that the channels that share its cache lines find them there.
void qc_to_array(const qc_job *job, const qc_step_record *step, uint32_t frame, float *values) {
    const uint32_t *input = qc_items(job->model->data, step->inputs, sizeof *input);
    const qc_map_record map = job->model->maps[*input];
    const uint8_t *start = fresh_frame(job, &map, frame);
    for (size_t y = 0; y < map.height; y++)
        for (size_t c = 0; c < map.channels; c++) {
            channel_view channel = view(job->model, &map, step->order, c);
            const uint8_t *from = start + y * map.row_bytes + channel.map_offset;
            float *to = values + channel.array_offset + y * map.width * channel.pixel_elements;
            for (size_t x = 0; x < map.width; x++) {
                int32_t steps = element(&map, from + x * channel.pixel_bytes) - channel.zero_point;
                to[x * channel.pixel_elements] = (float)steps * channel.scale;
            }
        }
}

static int32_t quantize(float value, const channel_view *channel, uint32_t type) {
    static const int32_t lowest[] = {[QC_ELEMENT_INT8] = INT8_MIN, [QC_ELEMENT_INT16] = INT16_MIN};
    static const int32_t highest[] = {
        [QC_ELEMENT_UINT8] = UINT8_MAX, [QC_ELEMENT_INT8] = INT8_MAX, [QC_ELEMENT_INT16] = INT16_MAX};
    double steps = rintf(value / channel->scale);
    double level = (isnan(steps) ? 0 : steps) + channel->zero_point;
    return (int32_t)QC_MAX(lowest[type], QC_MIN(highest[type], level));
}

static void zero_last_block(const qc_map_record *map, uint8_t *row) {
    uint8_t *block = row + (size_t)((map->channels - 1) / BLOCK_CHANNELS) * map->block_bytes;
    memset(block, 0, map->width * QC_WORD_BYTES);
    if (map->element == QC_ELEMENT_INT16)
        memset(block + map->plane_bytes, 0, map->width * QC_WORD_BYTES);
}

void qc_to_map(const qc_job *job, const qc_step_record *step, uint32_t frame, const float *values) {
    const qc_map_record map = job->model->maps[step->output];
    uint8_t *start = fresh_frame(job, &map, frame);
    for (size_t y = 0; y < map.height; y++) {
        uint8_t *row = start + y * map.row_bytes;
        if (map.layout == QC_LAYOUT_BLOCKS)
            zero_last_block(&map, row);
        for (size_t c = 0; c < map.channels; c++) {
            channel_view channel = view(job->model, &map, step->order, c);
            const float *from = values + channel.array_offset + y * map.width * channel.pixel_elements;
            for (size_t x = 0; x < map.width; x++) {
                int32_t level = quantize(from[x * channel.pixel_elements], &channel, map.element);
                uint8_t *low = row + channel.map_offset + x * channel.pixel_bytes;
                *low = (uint8_t)level;
                if (map.element == QC_ELEMENT_INT16)
                    low[map.plane_bytes] = (uint8_t)(level >> 8);
            }
        }
    }
    qc_port_clean(start, (size_t)qc_map_bytes(&map));
}
