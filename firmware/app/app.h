// The firmware: it runs every model on the card, on the inputs that it finds there. See docs/firmware.md.
#ifndef APP_H
#define APP_H

#include "fat.h"
#include "qc_pipeline.h"

#define MAX_MODELS 32

// memory.c. DDR is handed out as a stack, in pieces of whole cache lines.
void memory_init(void);
void *memory_take(uint64_t bytes);  // NULL, with an error message, if there is not that much
qc_status memory_load(fat_file file, void **contents);
size_t memory_left(void);
uint8_t *memory_mark(void);
void memory_release(uint8_t *mark);  // everything taken since the mark

// settings.c
typedef enum { ON_OVERLAY, ON_ARM, ON_BOTH } device_choice;

typedef struct {
    uint32_t device, check, profile, outputs, video_outputs, frame_rate, switch_frames;
} card_settings;

extern card_settings settings;
qc_status settings_read(fat_volume *card);

// log.c. Lines go to the console, and to a new file on the card.
void log_init(void);
void log_attach(fat_volume *card);
void say(const char *format, ...);
bool succeeds(qc_status status, const char *subject);  // otherwise counts and says the error
void log_output(const void *data, size_t bytes);
void log_save(void);
void log_finish(void);

// models.c
typedef struct {
    qc_model model;
    char stem[FAT_NAME_BYTES];  // of its files, and the name of its folder of inputs
} card_model;

uint32_t models_load(fat_volume *card, const qc_device *device, card_model *models);

// diagnosis.c
qc_status self_test(qc_device *device);
qc_status diagnose(qc_device *device, const card_model *loaded, qc_device *arm);

// results.c
typedef struct {
    float scale, offset;  // from the model's input to the picture
    float size;           // 0 if it is not known
} picture_axis;

typedef struct {
    char name[256];
    uint32_t number;
    picture_axis x, y;
} frame_origin;

void results_report(const qc_frame *frame, const frame_origin *origin, bool save_outputs);
qc_status results_take_slots(qc_pipeline *pipeline, uint64_t job_bytes);
qc_status results_run(qc_pipeline *pipeline, const char *subject);

// stills.c and video.c
qc_status stills_run(fat_volume *card, qc_device *device, const card_model *loaded);
void video_run(fat_volume *card, qc_device *device, const card_model *const *models, uint32_t count);

#endif
