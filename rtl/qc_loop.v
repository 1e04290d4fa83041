// One level of a loop nest: `last` is high in the final one of `limit + 1` turns, then it starts again.
`default_nettype none

module qc_loop #(
    parameter BITS = 8
) (
    input  wire            clk,
    input  wire            restart,
    input  wire            step,
    input  wire [BITS-1:0] limit,
    output reg             last
);
    reg [BITS-1:0] next_turn;

    always @(posedge clk) begin
        if (restart || (step && last)) begin
            next_turn <= 1;
            last      <= limit == 0;
        end else if (step) begin
            next_turn <= next_turn + 1'b1;
            last      <= next_turn == limit;
        end
    end
endmodule

`default_nettype wire
