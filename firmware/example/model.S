// Links a model's two files into the application. qc_load needs each at a multiple of 256 bytes.
.macro embed name, file
    .balign 256
    .global \name, \name\()_end
\name:
    .incbin "\file"
\name\()_end:
.endm

    .section .rodata
    embed model_program, model.qcp
    embed model_weights, model.qcw

    .section .note.GNU-stack, "", %progbits
