# The block design: the PS with the board's presets, the clocks, and the overlay on all four HP ports.

proc connect {from args} {
    foreach to $args {
        connect_bd_net [get_bd_pins $from] [get_bd_pins $to]
    }
}

proc connect_bus {from to} {
    connect_bd_intf_net [get_bd_intf_pins $from] [get_bd_intf_pins $to]
}

proc configure {cell args} {
    set properties {}
    foreach {name value} $args {
        lappend properties CONFIG.$name $value
    }
    set_property -dict $properties [get_bd_cells $cell]
}

proc map_memory {master segment args} {
    assign_bd_address {*}$args -target_address_space [get_bd_addr_spaces $master] [get_bd_addr_segs $segment]
}

proc add_zynq7000_ps {} {
    create_bd_cell -type ip -vlnv xilinx.com:ip:processing_system7 ps
    apply_bd_automation -rule xilinx.com:bd_rule:processing_system7 \
        -config {make_external "FIXED_IO, DDR" apply_board_preset "1" Master "Disable" Slave "Disable"} \
        [get_bd_cells ps]
    # The firmware counts on the UART and SD clocks, whatever a board file's version says.
    configure ps \
        PCW_UART_PERIPHERAL_FREQMHZ $::settings(uart_clock_mhz) PCW_SDIO_PERIPHERAL_FREQMHZ 50 \
        PCW_EN_CLK0_PORT 1 PCW_FPGA0_PERIPHERAL_FREQMHZ 100 PCW_EN_RST0_PORT 1 PCW_USE_M_AXI_GP0 1 \
        PCW_USE_FABRIC_INTERRUPT 1 PCW_IRQ_F2P_INTR 1 PCW_IRQ_F2P_MODE DIRECT
    connect ps/FCLK_CLK0 clocks/ps_clk
    connect ps/FCLK_RESET0_N clocks/ps_resetn
    connect overlay/irq ps/IRQ_F2P
    connect clocks/clk ps/M_AXI_GP0_ACLK
    connect_bus ps/M_AXI_GP0 to_lite/S_AXI
    map_memory ps/Data overlay/s_axi/reg0 -offset 0x40000000 -range 4K

    foreach port {0 1 2 3} {
        configure ps PCW_USE_S_AXI_HP$port 1 PCW_S_AXI_HP${port}_DATA_WIDTH 64
        connect clocks/clk ps/S_AXI_HP${port}_ACLK
        connect_bus overlay/m_axi_hp$port ps/S_AXI_HP$port
        map_memory overlay/m_axi_hp$port ps/S_AXI_HP$port/HP${port}_DDR_LOWOCM
    }
}

proc add_zynqmp_ps {} {
    create_bd_cell -type ip -vlnv xilinx.com:ip:zynq_ultra_ps_e ps
    apply_bd_automation -rule xilinx.com:bd_rule:zynq_ultra_ps_e -config {apply_board_preset "1"} \
        [get_bd_cells ps]
    # Master GP2 is HPM0_LPD, the one at 0x80000000. The preset turns on GP0 and GP1, which have no clock here.
    configure ps \
        PSU__CRL_APB__UART0_REF_CTRL__FREQMHZ $::settings(uart_clock_mhz) \
        PSU__FPGA_PL0_ENABLE 1 PSU__CRL_APB__PL0_REF_CTRL__FREQMHZ 100 PSU__NUM_FABRIC_RESETS 1 \
        PSU__USE__M_AXI_GP0 0 PSU__USE__M_AXI_GP1 0 PSU__USE__M_AXI_GP2 1 PSU__MAXIGP2__DATA_WIDTH 32 \
        PSU__USE__IRQ0 1
    connect ps/pl_clk0 clocks/ps_clk
    connect ps/pl_resetn0 clocks/ps_resetn
    connect overlay/irq ps/pl_ps_irq0
    connect clocks/clk ps/maxihpm0_lpd_aclk
    connect_bus ps/M_AXI_HPM0_LPD to_lite/S_AXI
    map_memory ps/Data overlay/s_axi/reg0 -offset 0x80000000 -range 4K

    # Slaves GP2 to GP5 are HP0 to HP3.
    foreach port {0 1 2 3} slave {2 3 4 5} {
        configure ps PSU__USE__S_AXI_GP$slave 1 PSU__SAXIGP${slave}__DATA_WIDTH 128
        connect clocks/clk ps/saxihp${port}_fpd_aclk
        connect_bus overlay/m_axi_hp$port ps/S_AXI_HP${port}_FPD
        map_memory overlay/m_axi_hp$port ps/SAXIGP$slave/HP${port}_DDR_LOW
    }
}

proc create_system {vco_mhz divide} {
    create_bd_design system

    create_bd_cell -type module -reference qc_board_clocks clocks
    configure clocks VCO_MHZ $vco_mhz DIVIDE $divide
    set clk_hz [expr {$vco_mhz * 500000 / $divide}]
    set_property CONFIG.FREQ_HZ $clk_hz [get_bd_pins clocks/clk]
    set_property CONFIG.FREQ_HZ [expr {2 * $clk_hz}] [get_bd_pins clocks/clk2x]

    # The converter decodes nothing, so the overlay answers the port's whole window and no read can hang.
    create_bd_cell -type module -reference qc_board_overlay overlay
    create_bd_cell -type ip -vlnv xilinx.com:ip:axi_protocol_converter to_lite
    connect_bus to_lite/M_AXI overlay/s_axi

    connect clocks/clk overlay/clk to_lite/aclk
    connect clocks/clk2x overlay/clk2x
    connect clocks/resetn overlay/resetn to_lite/aresetn

    add_$::settings(family)_ps
    validate_bd_design
    save_bd_design
}
