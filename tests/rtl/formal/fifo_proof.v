// Any one entry leaves `qc_fifo` unchanged and in its turn, and the flags tell the truth.
`default_nettype none

module fifo_proof #(
    parameter DEPTH = 4
) (
    input  wire clk,
    input  wire any_clear, in_valid, in_data, out_ready,
    input  wire choose,    // follow the entry that goes in now
    output wire broken,
    output wire reached
);
    reg                   started = 1'b0, following = 1'b0, waiting = 1'b0;
    reg                   followed;
    reg [$clog2(DEPTH):0] count, ahead;
    wire                  in_ready, out_valid, out_data, empty, half_full;

    wire clear = any_clear || !started;
    wire push  = in_valid && in_ready;
    wire pop   = out_valid && out_ready;

    qc_fifo #(.WIDTH(1), .DEPTH(DEPTH)) fifo (
        .clk(clk), .clear(clear), .in_valid(in_valid), .in_ready(in_ready), .in_data(in_data),
        .out_valid(out_valid), .out_ready(out_ready), .out_data(out_data), .empty(empty), .half_full(half_full)
    );

    always @(posedge clk) begin
        started <= 1'b1;
        waiting <= count != 0 && !pop;
        count   <= count + push - pop;
        if (!following) begin
            following <= push && choose;
            followed  <= in_data;
            ahead     <= count - pop;
        end else if (pop) begin
            following <= ahead != 0;
            ahead     <= ahead - 1'b1;
        end
        if (clear) {count, following, waiting} <= 0;
    end

    wire at_head = following && ahead == 0 && out_valid;

    assign broken = started && (
           (at_head && out_data != followed)
        || (out_valid && count == 0)
        || (waiting && !out_valid)             // an entry shows after a cycle, and stays until it is taken
        || empty != (count == 0)
        || count > DEPTH + 1
        || (count < DEPTH && !in_ready)
        || (count > DEPTH / 2 && !half_full));
    assign reached = started && at_head && count == DEPTH + 1;
endmodule
