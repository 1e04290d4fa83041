// Tells logic on the doubled clock which half of the slow cycle it is in.
`default_nettype none

module qc_phase (
    input  wire clk2x,
    input  wire toggle,        // changes on every edge of the slow clock
    (* max_fanout = 64 *)
    output reg  second_half
);
    reg toggle_seen;

    always @(posedge clk2x) begin
        toggle_seen <= toggle;
        second_half <= toggle != toggle_seen;
    end
endmodule

`default_nettype wire
