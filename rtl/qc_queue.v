// An engine's instruction queue. It assembles the next instruction, starts it when its tokens allow, and
// holds it until the engine is done.
`default_nettype none
`include "qc_isa.vh"

module qc_queue #(
    parameter QUEUE_BYTES = 512,
    parameter BEATS       = 4      // of 64 bits, in the longest instruction
) (
    input  wire                clk,
    input  wire                clear,

    input  wire                beat_valid,
    output wire                beat_ready,
    input  wire                beat_last,
    input  wire [63:0]         beat_data,

    input  wire [17:0]         loads_done,
    input  wire [17:0]         computes_done,
    input  wire [17:0]         stores_done,

    output reg  [64*BEATS-1:0] instruction,  // stable from two cycles before `start`
    output reg                 start,
    output wire                running,
    input  wire                done,
    output reg  [17:0]         finished,
    output wire                idle
);
    localparam [1:0] FILL = 0, SETTLE = 1, WAIT = 2, RUN = 3;

    reg  [1:0]       state;
    reg  [BEATS-1:0] position;  // one-hot
    reg  [2:0]       allowed;
    reg              taken, taken_last;
    reg  [63:0]      taken_data;
    wire             head_valid, head_last, empty;
    wire [63:0]      head_data;

    // The queue is a block RAM, whose output is too late to decide anything.
    wire accepting = state == FILL && !(taken && taken_last);

    qc_fifo #(.WIDTH(65), .DEPTH(QUEUE_BYTES / 8)) fifo (
        .clk(clk), .clear(clear),
        .in_valid(beat_valid), .in_ready(beat_ready), .in_data({beat_last, beat_data}),
        .out_valid(head_valid), .out_ready(accepting), .out_data({head_last, head_data}),
        .empty(empty), .half_full()
    );

    assign running = state == RUN;
    assign idle    = empty && state == FILL && !taken;

    integer n;
    always @(posedge clk) begin
        taken      <= head_valid && accepting;
        taken_last <= head_last;
        taken_data <= head_data;
        if (taken) begin
            for (n = 0; n < BEATS; n = n + 1) if (position[n]) instruction[64*n +: 64] <= taken_data;
            position <= taken_last ? 1 : position << 1;
        end

        allowed <= {loads_done    >= instruction[`QC_INSTRUCTION_AFTER_LOAD],
                    computes_done >= instruction[`QC_INSTRUCTION_AFTER_COMPUTE],
                    stores_done   >= instruction[`QC_INSTRUCTION_AFTER_STORE]};
        start <= state == WAIT && &allowed;
        case (state)
            FILL:   if (taken && taken_last) state <= SETTLE;
            SETTLE: state <= WAIT;
            WAIT:   if (&allowed) state <= RUN;
            RUN:    if (done) state <= FILL;
        endcase
        if (done) finished <= finished + 1'b1;

        if (clear) begin
            state    <= FILL;
            position <= 1;
            taken    <= 1'b0;
            start    <= 1'b0;
            finished <= 18'd0;
        end
    end
endmodule

`default_nettype wire
