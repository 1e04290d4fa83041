// A feature address that moves by `stride` on each step.
`default_nettype none

module qc_word_counter #(
    parameter BANKS     = 1,
    parameter FROM_ZERO = 0     // says that `first` is 0, so that the registers' reset can serve
) (
    input  wire        clk,
    input  wire        restart,
    input  wire        step,
    input  wire [18:0] first,
    input  wire [18:0] stride,
    output reg  [18:0] address
);
    wire [18:0] next;

    qc_word_add #(.BANKS(BANKS)) add (.a(address), .b(stride), .sum(next));

    always @(posedge clk) begin
        if (restart) address <= FROM_ZERO != 0 ? 19'd0 : first;
        else if (step) address <= next;
        if (BANKS == 1) address[4:0] <= 5'd0;
    end
endmodule

`default_nettype wire
