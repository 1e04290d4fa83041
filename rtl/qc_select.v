// One of four: a LUT per bit. Being a module keeps synthesis from merging it into something larger.
`default_nettype none

module qc_select #(
    parameter WIDTH = 8
) (
    input  wire [4*WIDTH-1:0] choices,
    input  wire [1:0]         choice,
    output wire [WIDTH-1:0]   chosen
);
    assign chosen = choices[WIDTH*choice +: WIDTH];
endmodule

`default_nettype wire
