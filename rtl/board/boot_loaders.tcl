# Builds the FSBL, and the ZCU102's PMU firmware, from out/qcompile.xsa. build.tcl runs this with Vitis's xsct.

cd [file dirname [file normalize [info script]]]
source settings.tcl

# Opening an archive unpacks it in place, so work on a copy.
file delete -force build/boot
file mkdir build/boot
file copy out/qcompile.xsa build/boot
set hardware [hsi::open_hw_design build/boot/qcompile.xsa]

foreach {name processor template} $settings(boot_loaders) {
    hsi::generate_app -hw $hardware -os standalone -proc $processor -app $template -compile -sw $name \
        -dir build/boot/$name
    file copy -force build/boot/$name/executable.elf out/$name.elf
}
