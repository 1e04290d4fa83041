// One MMCM makes the fabric clock and its double, with aligned rising edges, from a 100 MHz reference:
//
//     clk2x = VCO_MHZ / DIVIDE        clk = clk2x / 2
//
// QC_MMCME2 selects the 7-series primitives and QC_MMCME4 the UltraScale+ ones. With neither, this is a
// behavioural twin for simulation.
`default_nettype none

module qc_mmcm #(
    parameter integer VCO_MHZ = 1200,  // a multiple of 25, from 800 to 1200: legal on every speed grade
    parameter integer DIVIDE  = 4
) (
    input  wire reference,
    input  wire rst,     // asynchronous
    output wire locked,  // asynchronous
    output wire clk,
    output wire clk2x
);
    generate
        if (VCO_MHZ < 800 || VCO_MHZ > 1200 || VCO_MHZ % 25 != 0 || DIVIDE < 2 || DIVIDE > 64) begin : check
            qc_mmcm_parameters_are_out_of_range stop ();
        end
    endgenerate

    // Nothing is timed against the reference, so the feedback needs no buffer.
`ifdef QC_MMCME2
    wire feedback, fast, slow;
    MMCME2_BASE #(
        .CLKIN1_PERIOD(10.0), .DIVCLK_DIVIDE(1), .CLKFBOUT_MULT_F(VCO_MHZ / 100.0),
        .CLKOUT0_DIVIDE_F(DIVIDE * 1.0), .CLKOUT1_DIVIDE(2 * DIVIDE)
    ) mmcm (
        .CLKIN1(reference), .CLKFBIN(feedback), .CLKFBOUT(feedback), .RST(rst), .PWRDWN(1'b0),
        .CLKOUT0(fast), .CLKOUT1(slow), .LOCKED(locked)
    );
    BUFG fast_buffer (.I(fast), .O(clk2x));
    BUFG slow_buffer (.I(slow), .O(clk));
`elsif QC_MMCME4
    // Dividing one output in the buffers keeps the MMCM's phase error out of the paths between the two
    // clocks (UG949, "Synchronous CDC").
    wire feedback, fast;
    MMCME4_BASE #(
        .CLKIN1_PERIOD(10.0), .DIVCLK_DIVIDE(1), .CLKFBOUT_MULT_F(VCO_MHZ / 100.0),
        .CLKOUT0_DIVIDE_F(DIVIDE * 1.0)
    ) mmcm (
        .CLKIN1(reference), .CLKFBIN(feedback), .CLKFBOUT(feedback), .RST(rst), .PWRDWN(1'b0),
        .CLKOUT0(fast), .LOCKED(locked)
    );
    BUFGCE_DIV #(.BUFGCE_DIVIDE(1), .SIM_DEVICE("ULTRASCALE_PLUS")) fast_buffer (
        .I(fast), .CE(1'b1), .CLR(1'b0), .O(clk2x)
    );
    BUFGCE_DIV #(.BUFGCE_DIVIDE(2), .SIM_DEVICE("ULTRASCALE_PLUS")) slow_buffer (
        .I(fast), .CE(1'b1), .CLR(1'b0), .O(clk)
    );
`else
    localparam [4:0] LOCK_CYCLES = 16;
    reg [4:0] cycles = 0;
    reg [1:0] phase = 0;
    real last_edge = 0.0, period = 0.0;

    always @(posedge reference) begin
        period <= $realtime - last_edge;
        last_edge <= $realtime;
    end

    always @(posedge reference or posedge rst)
        if (rst) cycles <= 0;
        else if (!locked) cycles <= cycles + 5'd1;

    // The clocks start before the lock, as real ones do.
    always begin
        wait (cycles > LOCK_CYCLES / 2);
        #(period * 50.0 * DIVIDE / VCO_MHZ) phase <= phase - 2'd1;
    end

    assign locked = cycles == LOCK_CYCLES;
    assign {clk, clk2x} = phase;
`endif
endmodule

`default_nettype wire
