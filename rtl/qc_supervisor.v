// Starts and ends segments, watches for stalls, and keeps the first fault.
//
// The engines are held clear whenever no segment runs. Their pipelines have no reset of their own, so after
// a reset they get 64 cycles to run empty.
`default_nettype none
`include "qc_isa.vh"

module qc_supervisor (
    input  wire         clk,
    input  wire         rst,

    input  wire [2:0]   control,
    input  wire         interrupt_enable,
    input  wire [31:0]  timeout_cycles,
    output wire [2:0]   status,
    output reg  [2:0]   error_code,
    output reg  [31:0]  error_address,
    output reg  [31:0]  cycles,
    output reg          irq,
    output reg          awake,

    (* max_fanout = 128 *)
    output reg          clear,
    output reg          start,
    output reg  [5:0]   epoch,

    input  wire         all_done,
    input  wire         writes_drained,
    input  wire         progress,
    // Load, store, compute, weights and fetch, from the low bits: the order in which a stall is blamed.
    input  wire [14:0]  faults,
    input  wire [159:0] addresses,
    input  wire [3:0]   running
);
    localparam [1:0] DRAIN = 0, IDLE = 1, RUN = 2, FAILED = 3;

    reg [1:0]  state;
    reg [2:0]  culprit, fault;
    reg [31:0] quiet_cycles;
    reg        done, finished, moved, timed_out, settled;

    wire starting  = (control & `QC_CONTROL_START) != 0 && state == IDLE;
    wire resetting = (control & `QC_CONTROL_RESET) != 0;

    assign status = (state == IDLE || state == FAILED ? 3'd0 : `QC_STATUS_BUSY)
                  | (done ? `QC_STATUS_DONE : 3'd0) | (state == FAILED ? `QC_STATUS_ERROR : 3'd0);

    integer n;
    always @(posedge clk) begin
        clear    <= state != RUN;
        start    <= state == RUN && clear;
        finished <= all_done && !clear;
        moved    <= progress;
        irq      <= interrupt_enable && (done || state == FAILED);

        quiet_cycles <= quiet_cycles + 1'b1;
        timed_out    <= quiet_cycles >= timeout_cycles;
        settled      <= settled || quiet_cycles[6];
        if (moved && state == RUN) quiet_cycles <= 32'd0;

        if (fault == `QC_FAULT_NONE) begin
            culprit <= 3'd4;
            for (n = 3; n >= 0; n = n - 1) if (running[n]) culprit <= n[2:0];
            if (timed_out) fault <= `QC_FAULT_STALL;
            for (n = 4; n >= 0; n = n - 1) begin
                if (faults[3*n +: 3] != `QC_FAULT_NONE) {culprit, fault} <= {n[2:0], faults[3*n +: 3]};
            end
        end
        if (state != RUN) fault <= `QC_FAULT_NONE;

        if ((control & `QC_CONTROL_ACKNOWLEDGE) != 0) done <= 1'b0;
        case (state)
            DRAIN: if (settled && (writes_drained || timed_out)) {state, awake} <= {IDLE, 1'b1};
            RUN: begin
                cycles <= cycles + 1'b1;
                if (fault != `QC_FAULT_NONE) begin
                    state         <= FAILED;
                    error_code    <= fault;
                    error_address <= addresses[32*culprit +: 32];
                end else if (finished) begin
                    {state, done} <= {IDLE, 1'b1};
                end
            end
            default: ;
        endcase

        if (starting) begin
            {state, done} <= {RUN, 1'b0};
            epoch         <= epoch + 1'b1;
            cycles        <= 32'd0;
        end
        if (starting || resetting || rst) {quiet_cycles, timed_out, settled} <= 34'd0;
        if (resetting || rst) {state, done, error_code, error_address} <= {DRAIN, 1'b0, `QC_FAULT_NONE, 32'd0};
        if (rst) begin
            {awake, irq, start, epoch, cycles} <= 0;
            clear <= 1'b1;
        end
    end
endmodule

`default_nettype wire
