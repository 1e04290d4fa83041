// Checks a run of bytes against its region, and cuts it into bursts that stay inside 128 aligned bytes.
`default_nettype none

module qc_bursts #(
    parameter BUS_BYTES   = 8,
    parameter EXTENT_BITS = 32
) (
    input  wire                   clk,
    input  wire                   clear,

    input  wire [31:8]            region_base,
    input  wire [31:0]            region_bytes,

    input  wire                   line_valid,
    output wire                   line_ready,     // also: idle
    input  wire [31:0]            line_offset,
    input  wire [EXTENT_BITS-1:0] line_extent,    // its bytes, less one

    output wire                   burst_valid,
    input  wire                   burst_ready,
    output reg  [31:0]            burst_address,
    output reg  [3:0]             burst_length,

    output wire                   out_of_region
);
    localparam BEAT = $clog2(BUS_BYTES);
    localparam [2:0] IDLE = 0, COMPARE = 1, DECIDE = 2, CUT = 3, OFFER = 4, REFUSED = 5;

    reg [2:0]  state;
    reg [31:0] offset;
    reg [32:0] last_byte;
    reg        fits, final_burst;

    wire       ends_here = offset[31:7] == last_byte[31:7];
    wire [6:0] end_byte  = final_burst ? last_byte[6:0] : 7'h7f;
    wire [6:0] length    = (end_byte >> BEAT) - (offset[6:0] >> BEAT);

    assign line_ready    = state == IDLE;
    assign burst_valid   = state == OFFER;
    assign out_of_region = state == REFUSED;

    always @(posedge clk) begin
        fits <= last_byte < {1'b0, region_bytes};
        if (state != CUT && (state != OFFER || burst_ready)) final_burst <= ends_here;
        case (state)
            IDLE: begin
                offset    <= line_offset;
                last_byte <= {1'b0, line_offset} + {{(33-EXTENT_BITS){1'b0}}, line_extent};
                if (line_valid) state <= COMPARE;
            end
            COMPARE: state <= DECIDE;
            DECIDE:  state <= fits ? CUT : REFUSED;
            CUT: begin
                burst_address <= {region_base + offset[31:8], offset[7:BEAT], {BEAT{1'b0}}};
                burst_length  <= length[3:0];
                offset        <= {offset[31:7] + 1'b1, 7'd0};
                state         <= OFFER;
            end
            OFFER:   if (burst_ready) state <= final_burst ? IDLE : CUT;
            default: ;
        endcase
        if (clear) state <= IDLE;
    end
endmodule

`default_nettype wire
