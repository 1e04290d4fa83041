#include "yuv_source.h"

#include <string.h>

#include "app.h"

static qc_status read_checksums(yuv_file *video, const fat_entry *entry) {
    fat_entry found;
    QC_TRY(fat_find_sibling(entry, ".qcv", &found));
    if (!found.name[0]) {
        say("%s: no .qcv file has its checksums, so it plays unchecked", entry->name);
        return QC_OK;
    }
    void *file;
    QC_TRY(memory_load(found.file, &file));
    QC_TRY(qc_check_file(file, found.file.bytes, QC_MAGIC_VIDEO, found.name));
    qc_bytes section = qc_section(file, QC_SECTION_TYPE_FRAME_CHECKSUMS);
    uint32_t frames = section.bytes / (uint32_t)sizeof *video->checksums;
    video->checksums = (const uint32_t *)section.start;
    if (frames != video->frames)
        return qc_fail(QC_DAMAGED, "it is damaged: it has %u frames and should have %u; copy it again",
                       video->frames, frames);
    return QC_OK;
}

static qc_status read_frame(yuv_file *video, uint32_t number, void *buffer) {
    video->file.position = number * video->frame_bytes;
    QC_TRY(fat_read(&video->file, buffer, video->frame_bytes));
    if (video->checksums && qc_crc32(buffer, video->frame_bytes) != video->checksums[number])
        return qc_fail(QC_DAMAGED, "frame %u is damaged: its checksum is wrong; copy the file again", number);
    return QC_OK;
}

qc_status yuv_open(yuv_file *video, const fat_entry *entry, uint32_t frame_bytes, bool preload) {
    uint32_t bytes = entry->file.bytes;
    if (!bytes || bytes % frame_bytes)
        return qc_fail(QC_DAMAGED, "it is damaged, or has another format: %u bytes are not whole frames of %u",
                       bytes, frame_bytes);
    *video = (yuv_file){.file = entry->file, .frames = bytes / frame_bytes, .frame_bytes = frame_bytes};
    QC_TRY(read_checksums(video, entry));
    if (!preload || qc_align(bytes) > memory_left())
        return QC_OK;
    uint8_t *contents = memory_take(bytes);
    for (uint32_t number = 0; number < video->frames; number++)
        QC_TRY(read_frame(video, number, contents + (size_t)number * frame_bytes));
    video->contents = contents;
    return QC_OK;
}

static qc_frame_state poll_file(void *context, qc_frame *frame) {
    yuv_file *video = context;
    if (video->next == video->frames)
        return QC_FRAME_END;
    if (video->next == 0)
        video->began_us = qc_port_microseconds();
    frame->number = video->next;
    if (video->frame_rate && video->next > 0) {
        uint64_t newest = (qc_port_microseconds() - video->began_us) * video->frame_rate / 1000000;
        if (newest < video->next)
            return QC_FRAME_PENDING;
        frame->number = (uint32_t)QC_MIN(newest, video->frames - 1);
    }
    video->next = frame->number + 1;
    if (video->contents)
        memcpy(frame->buffer, video->contents + (size_t)frame->number * frame->bytes, frame->bytes);
    else if (!succeeds(read_frame(video, frame->number, frame->buffer), "video"))
        return QC_FRAME_FAILED;
    return QC_FRAME_READY;
}

qc_frame_source yuv_source(yuv_file *video) {
    video->next = 0;
    return (qc_frame_source){.context = video, .poll = poll_file};
}
