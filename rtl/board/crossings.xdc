# Vivado derives both overlay clocks from the PS's PL clock, and times the paths between them as synchronous,
# in one period of the faster. Never declare those two asynchronous.
#
# The only asynchronous signal is the MMCM's lock, which qc_board_clocks synchronizes to each clock.
set_false_path -to [get_pins -hierarchical -filter {NAME =~ */lock_watch_reg[0]/D}]
set_false_path -to [get_pins -hierarchical -filter {NAME =~ */lock_held_reg[*]/CLR}]
set_false_path -to [get_pins -hierarchical -filter {NAME =~ */lock_synced_reg[0]/D}]
