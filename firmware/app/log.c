// What the firmware says, and the outputs that it saves. Each boot makes its own RESnnnn.TXT and RESnnnn.BIN.
//
// Both are gathered in memory and written in large pieces, since a card can pause for longer than a frame.
#include <string.h>

#include "app.h"

#define LINE_BYTES 1024
#define BUFFER_BYTES (1u << 20)
#define LAST_NUMBER 9999

typedef struct {
    const char *suffix;
    uint8_t *buffer;
    uint32_t waiting_bytes;
    fat_file file;
} result_file;

static result_file text = {.suffix = "TXT"}, outputs = {.suffix = "BIN"};
static fat_volume *volume;  // NULL while there is nowhere to write
static uint32_t number, errors;

void log_init(void) {
    text.buffer = memory_take(BUFFER_BYTES);
    outputs.buffer = memory_take(BUFFER_BYTES);
}

static uint32_t result_number(const char *name) {
    char lead[4];
    qc_format(lead, sizeof lead, "%s", name);
    if (!fat_same_name(lead, "RES") || strspn(name + 3, "0123456789") != 4)
        return 0;
    uint32_t found = 0;
    for (unsigned i = 3; i < 7; i++)
        found = found * 10 + (uint32_t)(name[i] - '0');
    return found;
}

static qc_status choose_number(fat_volume *card) {
    fat_file root = fat_root(card);
    fat_entry entry;
    do {
        QC_TRY(fat_next(&root, &entry));
        number = QC_MAX(number, result_number(entry.name));
    } while (entry.name[0]);
    return ++number > LAST_NUMBER ? qc_fail(QC_IO, "RES%u is the last name: move the old ones away", LAST_NUMBER)
                                  : QC_OK;
}

void log_attach(fat_volume *card) {
    if (succeeds(choose_number(card), "results are not saved"))
        volume = card;
}

static qc_status write_out(result_file *result, uint32_t bytes) {
    if (!result->file.volume) {
        char name[12];
        qc_format(name, sizeof name, "RES%04u %s", number, result->suffix);
        QC_TRY(fat_create(volume, name, &result->file));
    }
    return fat_append(&result->file, result->buffer, bytes);
}

static void save(result_file *result) {
    uint32_t bytes = result->waiting_bytes;
    result->waiting_bytes = 0;
    qc_status status = volume && bytes ? write_out(result, bytes) : QC_OK;
    if (status != QC_OK)
        volume = NULL;
    succeeds(status, "results are no longer saved");
}

static void append(result_file *result, const void *data, size_t bytes) {
    for (const uint8_t *next = data; bytes;) {
        size_t taken = QC_MIN(bytes, BUFFER_BYTES - result->waiting_bytes);
        memcpy(result->buffer + result->waiting_bytes, next, taken);
        result->waiting_bytes += (uint32_t)taken;
        next += taken;
        bytes -= taken;
        if (result->waiting_bytes == BUFFER_BYTES)
            save(result);
    }
}

void say(const char *format, ...) {
    char line[LINE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    size_t length = qc_vformat(line, sizeof line - 2, format, arguments);
    va_end(arguments);
    line[length++] = '\r';
    line[length++] = '\n';
    console_write(line, length);
    append(&text, line, length);
}

bool succeeds(qc_status status, const char *subject) {
    if (status != QC_OK) {
        errors++;
        say("error: %s: %s", subject, qc_error());
    }
    return status == QC_OK;
}

void log_output(const void *data, size_t bytes) {
    append(&outputs, data, bytes);
}

void log_save(void) {
    save(&text);
    save(&outputs);
}

// The last line comes after the last write, so the card can be taken out once it shows.
void log_finish(void) {
    log_save();
    if (volume)
        say("saved RES%04u.TXT%s", number, outputs.file.volume ? " and .BIN" : "");
    say("finished: %u error%s", errors, errors == 1 ? "" : "s");
}
