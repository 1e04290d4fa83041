// Cuts the beats of a line, which starts at any byte, into pixels of up to PART_BYTES: one a cycle.
`default_nettype none

module qc_unpack #(
    parameter BUS_BYTES  = 8,
    parameter PART_BYTES = 4      // or 8
) (
    input  wire                    clk,
    input  wire                    clear,
    input  wire [2:0]              channels,      // less one

    input  wire                    line_valid,
    output wire                    line_ready,
    input  wire [3:0]              line_skew,     // the low bits of its offset
    input  wire [15:0]             line_pixels,

    input  wire                    beat_valid,
    output wire                    beat_ready,
    input  wire [8*BUS_BYTES-1:0]  beat_data,

    output reg                     pixel_valid,
    input  wire                    pixel_ready,
    output reg  [8*PART_BYTES-1:0] pixel_data,    // bytes beyond its channels mean nothing
    output reg                     pixel_last
);
    localparam WIDTH     = 8 * PART_BYTES;
    localparam BYTE_BITS = $clog2(PART_BYTES);
    localparam PARTS     = BUS_BYTES / PART_BYTES;
    localparam PART_BITS = PARTS > 1 ? $clog2(PARTS) : 1;
    localparam [1:0] IDLE = 0, PRIME = 1, RUN = 2, DROP = 3;

    reg [1:0]           state;
    reg [PART_BITS-1:0] part;        // which part of the beat comes next
    reg [WIDTH-9:0]     spare;       // the top of the part before; its last `spare_bytes` are unused
    reg [BYTE_BITS-1:0] spare_bytes;
    reg [15:0]          left;

    wire [WIDTH-1:0]   fresh  = beat_data[WIDTH*part +: WIDTH];
    wire [2*WIDTH-9:0] joined = {fresh, spare};

    wire lacking = spare_bytes <= channels[BYTE_BITS-1:0];
    wire emit    = state == RUN && (!pixel_valid || pixel_ready) && (!lacking || beat_valid);
    wire consume = (emit && lacking) || (state == PRIME && beat_valid);

    assign line_ready = state == IDLE;
    assign beat_ready = (consume && (PARTS == 1 || &part)) || (state == DROP && part != 0);

    always @(posedge clk) begin
        if (pixel_ready) pixel_valid <= 1'b0;
        if (consume) begin
            spare <= fresh[WIDTH-1:8];
            part  <= PARTS > 1 ? part + 1'b1 : {PART_BITS{1'b0}};
        end
        case (state)
            IDLE: begin
                part        <= PARTS > 1 ? line_skew[BYTE_BITS +: PART_BITS] : {PART_BITS{1'b0}};
                spare_bytes <= -line_skew[BYTE_BITS-1:0];
                left        <= line_pixels;
                if (line_valid) state <= line_skew[BYTE_BITS-1:0] != 0 ? PRIME : RUN;
            end
            PRIME: if (beat_valid) state <= RUN;
            RUN: if (emit) begin
                pixel_valid <= 1'b1;
                pixel_data  <= joined[{1'b0, ~spare_bytes, 3'd0} +: WIDTH];
                pixel_last  <= left == 16'd1;
                spare_bytes <= spare_bytes + ~channels[BYTE_BITS-1:0];
                left        <= left - 1'b1;
                if (left == 16'd1) state <= DROP;
            end
            DROP: state <= IDLE;
        endcase
        if (clear) begin
            state       <= IDLE;
            pixel_valid <= 1'b0;
        end
    end
endmodule

`default_nettype wire
