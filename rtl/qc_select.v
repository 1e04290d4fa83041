// One of up to four: a LUT per bit. Being a module keeps synthesis from merging it into something larger.
`default_nettype none

module qc_select #(
    parameter WIDTH   = 8,
    parameter CHOICES = 4
) (
    input  wire [CHOICES*WIDTH-1:0] choices,
    input  wire [1:0]               choice,
    output wire [WIDTH-1:0]         chosen
);
    wire [WIDTH-1:0] first  = choices[0 +: WIDTH];
    wire [WIDTH-1:0] second = choices[1%CHOICES*WIDTH +: WIDTH];
    wire [WIDTH-1:0] third  = choices[2%CHOICES*WIDTH +: WIDTH];
    wire [WIDTH-1:0] last   = choices[(CHOICES-1)*WIDTH +: WIDTH];

    assign chosen = choice[1] ? (choice[0] ? last : third) : (choice[0] ? second : first);
endmodule

`default_nettype wire
