/* The FSBL loads nothing below 1 MiB. The rest of DDR, from image_end on, holds models and frames. */
ENTRY(_start)

PHDRS {
    code PT_LOAD FLAGS(5);
    data PT_LOAD FLAGS(6);
}

SECTIONS {
    . = 0x00100000;
    .text : { KEEP(*(.entry)) *(.text .text.*) } :code
    .rodata : { *(.rodata .rodata.*) } :code
    .ARM.exidx : { *(.ARM.exidx*) } :code
    .data : ALIGN(4096) { *(.data .data.* .got .got.*) } :data
    .bss (NOLOAD) : ALIGN(16) {
        bss_start = .;
        *(.bss .bss.* COMMON)
        . = ALIGN(16);
        bss_end = .;
        . += 16K;
        interrupt_stack_top = .;
        . += 256K;
        stack_top = .;
        . = ALIGN(4096);
        image_end = .;
    } :data
    /DISCARD/ : { *(.eh_frame .note.*) }
}

ASSERT(_start == ADDR(.text), "the A9's vectors need _start to come first")
