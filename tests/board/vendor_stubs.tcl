# Stands in for vivado and xsct: `tclsh vendor_stubs.tcl SCRIPT ARGUMENT...`. Each call is written to calls.tsv,
# and makes the files that the real one would. A command that is not listed here is an error.
#
# The environment sets the scene: CLOSES_AT_MHZ, HOLD_SLACK, PROGRESS, BOARD_FILES and BROKEN_TEMPLATE.

set calls [open [file normalize calls.tsv] a]

proc stub {name {body {}}} {
    proc $name args "puts \$::calls \[join \[linsert \$args 0 $name\] \\t\]; flush \$::calls; $body"
}

proc option {arguments name} {
    lindex $arguments [lsearch -exact $arguments $name]+1
}

proc make_file {path} {
    file mkdir [file dirname $path]
    set file [open $path w]
    puts $file [expr {[info exists ::mhz] ? $::mhz : ""}]
    close $file
}

proc setup_slack {} {
    expr {500.0 / $::mhz - 500.0 / $::env(CLOSES_AT_MHZ)}
}

foreach name {
    apply_bd_automation assign_bd_address close_project connect_bd_intf_net connect_bd_net create_bd_cell
    create_bd_design current_fileset current_project open_run save_bd_design set_param update_compile_order
    validate_bd_design wait_on_run
} {
    stub $name
}
foreach name {
    get_bd_addr_segs get_bd_addr_spaces get_bd_cells get_bd_intf_pins get_bd_pins get_files get_filesets get_runs
} {
    stub $name {lindex $args end}
}
foreach name {report_power report_timing_summary report_utilization write_hw_platform} {
    stub $name {make_file [lindex $args end]}
}

stub get_board_parts {lsearch -all -inline $::env(BOARD_FILES) [lindex $args end]}
stub create_project {file delete -force [lindex $args end]}
stub generate_target {make_file build/vivado/qcompile.gen/sources_1/bd/system/hw_handoff/system.hwh}
stub make_wrapper {make_file build/vivado/system_wrapper.v; return build/vivado/system_wrapper.v}
stub launch_runs {make_file build/vivado/qcompile.runs/impl_1/system_wrapper.bit}
stub get_timing_paths {expr {[setup_slack] < 0 ? "path" : ""}}

stub add_files {
    foreach path [lindex $args end] {
        if {![file exists $path]} {error "no file $path"}
    }
}

stub set_property {
    if {[lindex $args end] eq "clocks/clk"} {set ::mhz [expr {[lindex $args 1] / 1e6}]}
}

stub get_property {
    dict get [list PROGRESS $::env(PROGRESS) STATS.WNS [setup_slack] STATS.WHS $::env(HOLD_SLACK) STATS.TPWS 0.0 \
                   SLACK [setup_slack] REQUIREMENT [expr {500.0 / $::mhz}]] [lindex $args 0]
}

namespace eval hsi {}
stub hsi::open_hw_design {file size [lindex $args 0]}
stub hsi::generate_app {
    if {[option $args -app] ne $::env(BROKEN_TEMPLATE)} {make_file [option $args -dir]/executable.elf}
}

set argv [lassign $argv script]
source $script
