// From power-up to results. An error in one model or input is reported, and the others still run.
#include "app.h"

#define UART_DRAIN_US 10000

static qc_status open_card(fat_volume *card) {
    QC_TRY(disk_open(memory_take(DISK_WORK_BYTES)));
    QC_TRY(fat_mount(card, memory_take(FAT_WORK_BYTES)));
    say("card: FAT%u, %.0f MB", card->fat32 ? 32 : 16, (double)card->clusters * card->cluster_bytes / 1e6);
    return QC_OK;
}

static qc_status open_overlay(qc_device *overlay) {
    if (!chip_has_bitstream())
        return qc_fail(QC_BAD_OVERLAY, "no bitstream is loaded: make BOOT.BIN with `qcompile sd --bitstream`");
    chip_prepare_overlay();
    // A read that the PL does not answer hangs the CPU for good, so this line must be out first.
    say("overlay: reading its ID at 0x%08x", CHIP_OVERLAY);
    console_flush();
    qc_sleep(UART_DRAIN_US);
    interrupts_connect_overlay();
    QC_TRY(qc_open(overlay, CHIP_OVERLAY));
    const qc_target *target = qc_find_target(overlay->target);
    say("overlay: %s at %.1f MHz, designed for %u", target->name, overlay->clock_khz / 1e3, target->clock_mhz);
    if (overlay->target != board.target)
        return qc_fail(QC_INCOMPATIBLE, "the bitstream has target %s, and this firmware is for %s", target->name,
                       qc_find_target(board.target)->name);
    return QC_OK;
}

static qc_status open_arm(qc_device *arm) {
    return qc_open_software(arm, memory_take(qc_software_bytes()), qc_software_bytes());
}

static void run_models(fat_volume *card, qc_device *device, qc_device *arm_to_compare) {
    static card_model models[MAX_MODELS];
    const card_model *video_models[MAX_MODELS];
    uint32_t count = models_load(card, device, models), video_count = 0;
    for (const card_model *loaded = models; loaded < models + count; loaded++) {
        uint8_t *mark = memory_mark();
        if (succeeds(diagnose(device, loaded, arm_to_compare), loaded->stem)) {
            succeeds(stills_run(card, device, loaded), loaded->stem);
            if (loaded->model.record->inputs.count == 1 && loaded->model.inputs[0].kind == QC_INPUT_KIND_VIDEO)
                video_models[video_count++] = loaded;
        }
        memory_release(mark);
        log_save();
    }
    if (video_count)
        video_run(card, device, video_models, video_count);
}

static void run(void) {
    static fat_volume card;
    qc_device overlay, arm;
    if (!succeeds(open_card(&card), "card"))
        return;
    log_attach(&card);
    if (!succeeds(settings_read(&card), "qcompile.txt") ||
        (settings.device != ON_OVERLAY && !succeeds(open_arm(&arm), "ARM")) ||
        (settings.device != ON_ARM && !succeeds(open_overlay(&overlay), "overlay")))
        return;
    if (settings.device == ON_ARM)
        say("every layer runs on the ARM, as qcompile.txt asks");
    qc_device *device = settings.device == ON_ARM ? &arm : &overlay;
    if (succeeds(self_test(device), "self-test"))
        run_models(&card, device, settings.device == ON_BOTH ? &arm : NULL);
}

int main(void) {
    memory_init();
    log_init();
    say("qcompile firmware for %s: format version %u, ISA version %u", board.name, QC_FORMAT_VERSION,
        QC_ISA_VERSION);
    run();
    log_finish();
    return 0;
}
