# UltraScale+ routes each clock tree by itself: match the two, or the paths between them see the skew (UG949).
set_property CLOCK_DELAY_GROUP qc_clocks [get_nets -of_objects [get_pins -hierarchical -filter {NAME =~ */mmcm/*_buffer/O}]]
