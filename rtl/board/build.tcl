# Builds the bitstream, the boot loaders and the reports into out/.
#
#     vivado -mode batch -source build.tcl [-tclargs [mhz=N] [boards=FOLDER] [jobs=N] [fsbl=no]]

set launched_in [pwd]
cd [file dirname [file normalize [info script]]]
source settings.tcl
source block_design.tcl

set MAX_ATTEMPTS 5
set MAX_VCO_MHZ 1200
set VCO_STEP_MHZ 25
set MIN_CLOCK_MHZ 25
set STAGING build/results

proc read_options {arguments} {
    array set ::options [list mhz $::settings(clock_mhz) boards "" jobs 4 fsbl yes]
    foreach argument $arguments {
        if {![regexp {^(mhz|boards|jobs|fsbl)=(.+)$} $argument -> name value]} {
            error "unknown option $argument: use mhz=N, boards=FOLDER, jobs=N or fsbl=no"
        }
        set ::options($name) $value
    }
    set mhz $::options(mhz)
    if {![string is double -strict $mhz] || $mhz < $::MIN_CLOCK_MHZ || $mhz > $::settings(clock_mhz)} {
        error "mhz must be a number from $::MIN_CLOCK_MHZ to $::settings(clock_mhz), not $mhz"
    }
    if {![string is boolean -strict $::options(fsbl)]} {
        error "fsbl must be yes or no, not $::options(fsbl)"
    }
    if {$::options(fsbl) && [auto_execok xsct] eq ""} {
        error "xsct, which builds the FSBL, is not on your PATH: source Vitis's settings64 script, or add\
               `-tclargs fsbl=no` if you need only the bitstream, as for PYNQ"
    }
}

proc find_board_part {} {
    if {$::options(boards) ne ""} {
        set_param board.repoPaths [list [file normalize [file join $::launched_in $::options(boards)]]]
    }
    set found [get_board_parts -quiet -latest_file_version *:$::settings(vivado_board):part0:*]
    if {[llength $found] == 0} {
        error "Vivado has no board files for $::settings(vivado_board), which set up the DDR and the pins:\
               install them, or name their folder with `-tclargs boards=FOLDER`"
    }
    return [lindex $found 0]
}

# The MMCM's VCO frequency and divisor for the fastest fabric clock that is not above `mhz`.
proc mmcm_setting {mhz} {
    set divide [expr {int($::MAX_VCO_MHZ / (2.0 * $mhz))}]
    return [list [expr {int(2.0 * $mhz * $divide / $::VCO_STEP_MHZ) * $::VCO_STEP_MHZ}] $divide]
}

proc implement {board_part vco_mhz divide} {
    create_project -force -part $::settings(part) qcompile build/vivado
    set_property board_part $board_part [current_project]
    add_files [lsort [glob rtl/*]]
    set_property file_type {Verilog Header} [get_files *.vh]
    add_files -fileset constrs_1 [lsort [glob constraints/*.xdc]]
    set_property used_in_synthesis false [get_files -of_objects [get_filesets constrs_1]]
    update_compile_order -fileset sources_1

    create_system $vco_mhz $divide
    set system [get_files system.bd]
    set_property synth_checkpoint_mode None $system
    generate_target all $system
    add_files [make_wrapper -top -files $system]
    set_property top system_wrapper [current_fileset]

    set_property strategy Performance_ExplorePostRoutePhysOpt [get_runs impl_1]
    launch_runs impl_1 -to_step write_bitstream -jobs $::options(jobs)
    wait_on_run impl_1
    if {[get_property PROGRESS [get_runs impl_1]] ne "100%"} {
        error "synthesis or implementation failed: see the runme.log files in build/vivado/qcompile.runs"
    }
    open_run impl_1
    report_timing_summary -file $::STAGING/timing.rpt
    report_utilization -file $::STAGING/utilization.rpt
    report_power -file $::STAGING/power.rpt
}

# Vivado writes a bitstream even when timing fails.
proc timing_is_met {} {
    foreach slack {WNS WHS TPWS} {
        if {[get_property STATS.$slack [get_runs impl_1]] < 0} {
            return 0
        }
    }
    return 1
}

# The clock at which the late paths would just arrive, less 3%, since the next placement will differ.
proc slower_clock {mhz} {
    set stretch 1.0
    foreach path [get_timing_paths -quiet -setup -sort_by group -max_paths 100 -slack_lesser_than 0] {
        set stretch [expr {max($stretch, 1.0 - [get_property SLACK $path] / [get_property REQUIREMENT $path])}]
    }
    return [expr {max(0.97 * $mhz / $stretch, $::MIN_CLOCK_MHZ)}]
}

# Leaves open a project that meets timing, and returns its fabric clock.
proc close_timing {board_part mhz} {
    for {set attempt 1} {1} {incr attempt} {
        lassign [mmcm_setting $mhz] vco_mhz divide
        set mhz [expr {$vco_mhz / (2.0 * $divide)}]
        puts "qcompile: building at [format %.1f $mhz] MHz"
        implement $board_part $vco_mhz $divide
        if {[timing_is_met]} {
            return $mhz
        }
        puts "qcompile: timing is not met at [format %.1f $mhz] MHz"
        if {$attempt == $::MAX_ATTEMPTS} {
            error "timing is not met after $attempt builds, so no bitstream was kept: see $::STAGING/timing.rpt"
        }
        set mhz [slower_clock $mhz]
        close_project
    }
}

proc export_hardware {} {
    write_hw_platform -fixed -include_bit -force $::STAGING/qcompile.xsa
    file copy build/vivado/qcompile.runs/impl_1/system_wrapper.bit $::STAGING/qcompile.bit
    file copy build/vivado/qcompile.gen/sources_1/bd/system/hw_handoff/system.hwh $::STAGING/qcompile.hwh
}

proc write_summary {mhz} {
    set summary "The $::settings(target) overlay for the $::settings(board) meets timing at [format %.1f $mhz] MHz."
    if {$mhz < $::settings(clock_mhz)} {
        append summary [format " That is below its nominal %d MHz: expect at least %.0f%% of the estimated frame\
                                rates. Models need no recompiling." \
                            $::settings(clock_mhz) [expr {floor(100 * $mhz / $::settings(clock_mhz))}]]
    }
    set file [open $::STAGING/summary.txt w]
    puts $file $summary
    close $file
    return $summary
}

proc build_boot_loaders {} {
    # xsct's exit status does not tell whether the compiler succeeded; the files do.
    file delete -force out/fsbl.elf out/pmufw.elf
    catch {exec {*}[auto_execok xsct] boot_loaders.tcl >& build/boot_loaders.log}
    foreach {name processor template} $::settings(boot_loaders) {
        if {![file exists out/$name.elf]} {
            error "the bitstream is in out/, but $name.elf failed to build: see build/boot_loaders.log,\
                   then run `xsct boot_loaders.tcl`"
        }
    }
}

read_options $argv
set board_part [find_board_part]
file delete -force $STAGING
file mkdir $STAGING out
set summary [write_summary [close_timing $board_part $options(mhz)]]
export_hardware
close_project
file copy -force {*}[glob $STAGING/*] out
puts "qcompile: $summary"
if {$options(fsbl)} {
    build_boot_loaders
}
puts "qcompile: the results are in [file normalize out]"
