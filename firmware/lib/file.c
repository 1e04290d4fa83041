// The envelope of every file, and checked access to what is inside it. See docs/formats.md.
#include <string.h>

#include "qc_internal.h"

#define CRC_POLYNOMIAL 0xedb88320u
#define CRC_SLICES 8

// Row `n` advances the CRC over a byte followed by `n` zeros, so that eight bytes can be taken at once.
static uint32_t crc_table[CRC_SLICES][256];

static void fill_crc_table(void) {
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;
        for (unsigned slice = 0; slice < CRC_SLICES; slice++) {
            for (unsigned bit = 0; bit < 8; bit++)
                crc = crc >> 1 ^ (crc & 1 ? CRC_POLYNOMIAL : 0);
            crc_table[slice][byte] = crc;
        }
    }
}

uint32_t qc_crc32(const void *data, size_t bytes) {
    if (!crc_table[0][1])
        fill_crc_table();
    const uint8_t *next = data;
    uint32_t crc = UINT32_MAX;
    for (; bytes >= CRC_SLICES; bytes -= CRC_SLICES, next += CRC_SLICES) {
        uint64_t word;
        memcpy(&word, next, sizeof word);
        word ^= crc;
        crc = 0;
#pragma GCC unroll 8
        for (unsigned i = 0; i < CRC_SLICES; i++)
            crc ^= crc_table[CRC_SLICES - 1 - i][(uint8_t)(word >> 8 * i)];
    }
    for (; bytes; bytes--)
        crc = crc >> 8 ^ crc_table[0][(uint8_t)(crc ^ *next++)];
    return ~crc;
}

static const qc_section_record *section_table(const qc_file_header *file) {
    return (const qc_section_record *)(file + 1);
}

static bool is_known(uint32_t type) {
    return type == QC_SECTION_TYPE_MODEL || type == QC_SECTION_TYPE_DATA || type == QC_SECTION_TYPE_CODE ||
           type == QC_SECTION_TYPE_WEIGHTS || type == QC_SECTION_TYPE_FRAME ||
           type == QC_SECTION_TYPE_FRAME_CHECKSUMS;
}

static qc_status check_sections(const qc_file_header *file, const char *what) {
    if (file->sections > (file->file_bytes - sizeof *file) / sizeof(qc_section_record))
        return qc_fail(QC_MALFORMED, "%s is malformed: its section table is too long", what);
    for (uint32_t i = 0; i < file->sections; i++) {
        const qc_section_record *section = &section_table(file)[i];
        if (section->offset % QC_SECTION_ALIGNMENT ||
            (uint64_t)section->offset + section->bytes > file->file_bytes)
            return qc_fail(QC_MALFORMED, "%s is malformed: section %u is out of place", what, i);
        if (section->flags & QC_SECTION_FLAG_REQUIRED && !is_known(section->type))
            return qc_fail(QC_INCOMPATIBLE, "%s needs later firmware: it has a section of type 0x%x", what,
                           section->type);
    }
    return QC_OK;
}

qc_status qc_check_file(const void *file, size_t bytes, uint32_t magic, const char *what) {
    const qc_file_header *header = file;
    const size_t unchecked = offsetof(qc_file_header, file_bytes);
    if ((uintptr_t)file % QC_ALIGNMENT)
        return qc_fail(QC_MISUSE, "%s must be loaded at a multiple of %u bytes", what, QC_ALIGNMENT);
    if (bytes < sizeof *header || header->magic != magic)
        return qc_fail(QC_DAMAGED, "%s is damaged, or is another kind of file: copy it again", what);
    if (header->file_bytes != bytes)
        return qc_fail(QC_DAMAGED, "%s is damaged: it has %u bytes and should have %u; copy it again", what,
                       (uint32_t)bytes, header->file_bytes);
    if (qc_crc32((const uint8_t *)file + unchecked, bytes - unchecked) != header->crc)
        return qc_fail(QC_DAMAGED, "%s is damaged: its checksum is wrong; copy it again", what);
    if (header->format_version != QC_FORMAT_VERSION)
        return qc_fail(QC_INCOMPATIBLE, "%s has format version %u, and this firmware reads format version %u",
                       what, header->format_version, QC_FORMAT_VERSION);
    return check_sections(header, what);
}

qc_bytes qc_section(const qc_file_header *file, uint32_t type) {
    for (uint32_t i = 0; i < file->sections; i++) {
        const qc_section_record *section = &section_table(file)[i];
        if (section->type == type)
            return (qc_bytes){(const uint8_t *)file + section->offset, section->bytes};
    }
    return (qc_bytes){NULL, 0};
}

const void *qc_items(qc_bytes data, qc_span span, uint32_t item_bytes) {
    bool inside = span.offset + (uint64_t)span.count * item_bytes <= data.bytes;
    return data.start && inside && span.offset % QC_DATA_ALIGNMENT == 0 ? data.start + span.offset : NULL;
}

const char *qc_text(qc_bytes data, qc_span span) {
    const char *text = qc_items(data, span, 1);
    return text && span.offset + span.count < data.bytes && text[span.count] == '\0' ? text : NULL;
}

bool qc_attributes_are_sound(qc_attributes attributes) {
    if (!attributes.records)
        return false;
    for (uint32_t i = 0; i < attributes.count; i++) {
        const qc_attribute_record *record = &attributes.records[i];
        const qc_span *values = qc_items(attributes.data, record->values, 8);  // every type has this size
        if (!values || !qc_text(attributes.data, record->name) || record->type > QC_VALUE_TYPE_TEXT)
            return false;
        for (uint32_t j = 0; record->type == QC_VALUE_TYPE_TEXT && j < record->values.count; j++)
            if (!qc_text(attributes.data, values[j]))
                return false;
    }
    return true;
}

qc_attributes qc_attributes_at(const qc_model *model, qc_span span) {
    return (qc_attributes){model->data, qc_items(model->data, span, sizeof(qc_attribute_record)), span.count};
}

static const qc_attribute_record *find(qc_attributes attributes, const char *name, uint32_t index) {
    for (uint32_t i = 0; i < attributes.count; i++) {
        const qc_attribute_record *record = &attributes.records[i];
        if (strcmp(qc_text(attributes.data, record->name), name) == 0)
            return index < record->values.count ? record : NULL;
    }
    return NULL;
}

uint32_t qc_attribute_count(qc_attributes attributes, const char *name) {
    const qc_attribute_record *record = find(attributes, name, 0);
    return record ? record->values.count : 0;
}

double qc_number(qc_attributes attributes, const char *name, uint32_t index, double otherwise) {
    const qc_attribute_record *record = find(attributes, name, index);
    if (!record || record->type == QC_VALUE_TYPE_TEXT)
        return otherwise;
    const void *values = attributes.data.start + record->values.offset;
    if (record->type == QC_VALUE_TYPE_REAL)
        return ((const double *)values)[index];
    return (double)((const int64_t *)values)[index];
}

int32_t qc_integer(qc_attributes attributes, const char *name, uint32_t index, int32_t otherwise) {
    double value = qc_number(attributes, name, index, otherwise);
    return value >= -INT32_MAX && value <= INT32_MAX ? (int32_t)value : otherwise;
}

const char *qc_word(qc_attributes attributes, const char *name, uint32_t index) {
    const qc_attribute_record *record = find(attributes, name, index);
    if (!record || record->type != QC_VALUE_TYPE_TEXT)
        return "";
    const qc_span *words = qc_items(attributes.data, record->values, sizeof *words);
    return qc_text(attributes.data, words[index]);
}
