// Steps along one axis of a resize. The outputs, clamped to the source, are those of the cycle before.
`default_nettype none

module qc_video_position (
    input  wire        clk,
    input  wire        restart,
    input  wire        step,
    input  wire [29:0] first,
    input  wire [27:0] stride,
    input  wire [11:0] last_pixel,
    output reg  [11:0] whole,
    output reg  [7:0]  fraction
);
    reg [30:0] position;

    wire negative = position[30];
    wire beyond   = !negative && position[29:16] >= {2'd0, last_pixel};

    always @(posedge clk) begin
        // Far past any source it stops, so that it cannot wrap.
        if (restart) position <= {first[29], first};
        else if (step && position[30:29] != 2'b01) position <= position + {3'd0, stride};
        whole    <= negative ? 12'd0 : beyond ? last_pixel : position[27:16];
        fraction <= negative || beyond ? 8'd0 : position[15:8];
    end
endmodule

`default_nettype wire
