// Entered from the FSBL at EL3, with the MMU and the caches off and the data cache flushed.

#define ROUTE_INTERRUPTS_AND_ERRORS_HERE 0x43e  // SCR_EL3
#define NORMAL_THEN_DEVICE 0x00ff               // MAIR_EL3: write-back, and Device-nGnRnE
#define FOUR_GIB_IN_CACHED_TABLES 0x80803520    // TCR_EL3
#define MMU_AND_CACHES_ON 0x30c5183d            // SCTLR_EL3
#define COHERENT (1 << 6)                       // CPUECTLR_EL1
#define MEMORY 0x701                            // a block: accessed, inner shareable
#define DEVICE (0x405 | 1 << 54)                // a block: accessed, never executed

    .section .entry, "ax"
    .global _start
    .type _start, %function
_start:
    msr     daifset, #0xf
    msr     spsel, #1
    ldr     x0, =stack_top
    mov     sp, x0
    adr     x0, vectors
    msr     vbar_el3, x0
    mov     x0, #ROUTE_INTERRUPTS_AND_ERRORS_HERE
    msr     scr_el3, x0
    msr     cptr_el3, xzr               // floating point and NEON, before any C
    isb
    msr     fpcr, xzr
    mrs     x0, s3_1_c15_c2_1
    orr     x0, x0, #COHERENT
    msr     s3_1_c15_c2_1, x0

    adr     x0, translation_table
    msr     ttbr0_el3, x0
    mov     x0, #NORMAL_THEN_DEVICE
    msr     mair_el3, x0
    ldr     x0, =FOUR_GIB_IN_CACHED_TABLES
    msr     tcr_el3, x0
    tlbi    alle3
    ic      iallu
    dsb     sy
    isb
    ldr     x0, =MMU_AND_CACHES_ON
    msr     sctlr_el3, x0
    isb

    ldr     x0, =bss_start
    ldr     x1, =bss_end
1:  stp     xzr, xzr, [x0], #16
    cmp     x0, x1
    b.lo    1b
    b       board_run

// What a C function may change: x0-x18, x29, x30, fpsr, and at least the upper half of every vector register.
.macro move_registers pair, vectors
    mov     x0, sp
    \pair   x2, x3, [x0], #16
    \pair   x4, x5, [x0], #16
    \pair   x6, x7, [x0], #16
    \pair   x8, x9, [x0], #16
    \pair   x10, x11, [x0], #16
    \pair   x12, x13, [x0], #16
    \pair   x14, x15, [x0], #16
    \pair   x16, x17, [x0], #16
    \pair   x18, x29, [x0], #16
    \pair   x30, x1, [x0], #16
    \vectors {v0.2d-v3.2d}, [x0], #64
    \vectors {v4.2d-v7.2d}, [x0], #64
    \vectors {v8.2d-v11.2d}, [x0], #64
    \vectors {v12.2d-v15.2d}, [x0], #64
    \vectors {v16.2d-v19.2d}, [x0], #64
    \vectors {v20.2d-v23.2d}, [x0], #64
    \vectors {v24.2d-v27.2d}, [x0], #64
    \vectors {v28.2d-v31.2d}, [x0], #64
.endm
#define SAVED_BYTES (10 * 16 + 8 * 64)

interrupt:
    stp     x0, x1, [sp, #-16]!
    sub     sp, sp, #SAVED_BYTES
    mrs     x1, fpsr
    move_registers stp, st1
    bl      interrupts_dispatch
    move_registers ldp, ld1
    msr     fpsr, x1
    add     sp, sp, #SAVED_BYTES
    ldp     x0, x1, [sp], #16
    eret

exception:
    ldr     x0, =stack_top
    mov     sp, x0
    adr     x0, 1f
    mrs     x1, elr_el3
    mrs     x2, far_el3
    b       board_exception
1:  .asciz  "abort"
    .ltorg

    .balign 2048
vectors:
    .rept   4
    .irp    handler, exception, interrupt, exception, exception
    b       \handler
    .balign 128
    .endr
    .endr

    .balign 4096
translation_table:  // 1 GiB blocks: the low DDR, then the PL and the peripherals
    .quad   0x00000000 | MEMORY, 0x40000000 | MEMORY, 0x80000000 | DEVICE, 0xc0000000 | DEVICE
