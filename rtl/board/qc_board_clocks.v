// The overlay's clocks and reset, from the PS's first PL clock at 100 MHz. A cell of the block design.
//
// `resetn` stays low until the MMCM has been locked for 64 cycles. An MMCM that loses its lock, as when
// software changes the PL clock, does not regain it by itself (UG472), so a timer resets it.
`default_nettype none

module qc_board_clocks #(
    parameter integer VCO_MHZ = 1200,
    parameter integer DIVIDE  = 4
) (
    (* X_INTERFACE_INFO = "xilinx.com:signal:clock:1.0 ps_clk CLK" *)
    input  wire ps_clk,
    (* X_INTERFACE_INFO = "xilinx.com:signal:reset:1.0 ps_resetn RST" *)
    (* X_INTERFACE_PARAMETER = "POLARITY ACTIVE_LOW" *)
    input  wire ps_resetn,  // asynchronous

    (* X_INTERFACE_INFO = "xilinx.com:signal:clock:1.0 clk CLK" *)
    (* X_INTERFACE_PARAMETER = "ASSOCIATED_RESET resetn" *)
    output wire clk,
    (* X_INTERFACE_INFO = "xilinx.com:signal:clock:1.0 clk2x CLK" *)
    output wire clk2x,
    (* X_INTERFACE_INFO = "xilinx.com:signal:reset:1.0 resetn RST" *)
    (* X_INTERFACE_PARAMETER = "POLARITY ACTIVE_LOW" *)
    output wire resetn
);
    wire locked;
    reg  restart = 0;

    qc_mmcm #(.VCO_MHZ(VCO_MHZ), .DIVIDE(DIVIDE)) mmcm (
        .reference(ps_clk), .rst(restart || !ps_resetn), .locked(locked), .clk(clk), .clk2x(clk2x)
    );

    // 2**15 cycles are 328 us; the data sheets allow a lock to take 100 us.
    (* ASYNC_REG = "TRUE" *) reg [1:0] lock_watch = 0;
    reg [14:0] unlocked_cycles = 0;

    always @(posedge ps_clk) begin
        lock_watch <= {lock_watch[0], locked};
        unlocked_cycles <= lock_watch[1] ? 15'd0 : unlocked_cycles + 15'd1;
        restart <= &unlocked_cycles[14:3];
    end

    // Cleared without a clock, since `clk` may stop together with the lock.
    wire unlocked = !locked;
    (* ASYNC_REG = "TRUE" *) reg [2:0] lock_held = 0;
    reg [6:0] locked_cycles = 0;

    always @(posedge clk or posedge unlocked)
        if (unlocked) lock_held <= 0;
        else lock_held <= {lock_held[1:0], 1'b1};

    (* ASYNC_REG = "TRUE" *) reg [1:0] lock_synced = 0;

    always @(posedge clk) begin
        lock_synced <= {lock_synced[0], lock_held[2]};
        if (!lock_synced[1]) locked_cycles <= 0;
        else if (!resetn) locked_cycles <= locked_cycles + 7'd1;
    end

    assign resetn = locked_cycles[6];
endmodule

`default_nettype wire
