// Asks DDR for the source rows of each line, 256 pixels at a time from each of up to six streams in turn.
//
// Streams 0, 1 and 2 are the upper row's Y, U and V, and 3 to 5 the lower row's. A lower row is left out
// where it has no weight or repeats the upper one, and NV12 has its V in the U streams.
`default_nettype none
`include "qc_isa.vh"

module qc_video_requests (
    input  wire          clk,
    input  wire          clear,
    input  wire [1023:0] instruction,
    input  wire          start,

    output wire          row_valid,
    input  wire          row_ready,
    output wire [7:0]    row_fraction,
    output reg  [5:0]    row_streams,

    output wire          request_valid,
    input  wire          request_ready,
    output reg  [31:0]   request_offset,
    output reg  [7:0]    request_extent,    // bytes, less one
    output reg  [7:0]    request_samples,   // less one
    output reg  [2:0]    request_stream
);
    localparam [2:0] IDLE = 0, PLACE = 1, SEEK = 2, ROW = 3, CHOOSE = 4, LOCATE = 5, ASK = 6, NEXT = 7;

    wire        interleaved  = instruction[`QC_LOAD_VIDEO_INTERLEAVED];
    wire [11:0] last_column  = instruction[`QC_LOAD_VIDEO_SOURCE_WIDTH];
    wire [31:0] luma_bytes   = {4'd0, instruction[`QC_TRANSFER_ROW_BYTES]};
    wire [31:0] chroma_bytes = {16'd0, instruction[`QC_LOAD_VIDEO_CHROMA_ROW_BYTES]};

    reg  [2:0]  state;
    reg  [11:0] source_row;
    reg  [31:0] luma_row, chroma_row, plane, within_row;
    reg  [3:0]  chunk;
    reg         last_chunk;
    wire [11:0] wanted_row;
    wire        last_line;

    wire luma       = request_stream == 3'd0 || request_stream == 3'd3;
    wire lower      = request_stream >= 3'd3;
    wire is_v       = request_stream == 3'd2 || request_stream == 3'd5;
    wire line_ends  = state == NEXT && request_stream == 3'd5 && last_chunk;
    wire two_rows   = row_fraction != 8'd0;
    wire two_chroma = two_rows && source_row[0];

    wire [7:0] last_pixel = last_chunk ? last_column[7:0] : 8'd255;

    qc_loop #(.BITS(16)) lines (
        .clk(clk), .restart(start), .step(line_ends), .limit(instruction[`QC_TRANSFER_ROWS]), .last(last_line)
    );
    qc_video_position axis (
        .clk(clk), .restart(start), .step(line_ends),
        .first(instruction[`QC_LOAD_VIDEO_Y_START]), .stride(instruction[`QC_LOAD_VIDEO_Y_STEP]),
        .last_pixel(instruction[`QC_LOAD_VIDEO_SOURCE_HEIGHT]), .whole(wanted_row), .fraction(row_fraction)
    );

    assign row_valid     = state == ROW;
    assign request_valid = state == ASK;

    always @(posedge clk) begin
        last_chunk <= chunk == last_column[11:8];
        case (state)
            IDLE: begin
                source_row <= 12'd0;
                luma_row   <= 32'd0;
                chroma_row <= 32'd0;
                if (start) state <= PLACE;
            end
            PLACE: begin
                chunk          <= 4'd0;
                request_stream <= 3'd0;
                state          <= SEEK;
            end
            SEEK: begin
                row_streams <= {two_chroma && !interleaved, two_chroma, two_rows, !interleaved, 2'b11};
                if (source_row == wanted_row) begin
                    state <= ROW;
                end else begin
                    source_row <= source_row + 1'b1;
                    luma_row   <= luma_row + luma_bytes;
                    if (source_row[0]) chroma_row <= chroma_row + chroma_bytes;
                end
            end
            ROW: if (row_ready) state <= CHOOSE;
            CHOOSE: begin
                plane <= luma ? instruction[`QC_TRANSFER_OFFSET] + luma_row
                       : (is_v ? instruction[`QC_LOAD_VIDEO_V_OFFSET] : instruction[`QC_LOAD_VIDEO_U_OFFSET])
                         + chroma_row;
                within_row <= (!lower ? 32'd0 : luma ? luma_bytes : chroma_bytes)
                              + (luma || interleaved ? {20'd0, chunk, 8'd0} : {21'd0, chunk, 7'd0});
                state <= row_streams[request_stream] ? LOCATE : NEXT;
            end
            LOCATE: begin
                request_offset  <= plane + within_row;
                request_samples <= luma ? last_pixel : last_pixel >> 1;
                request_extent  <= luma ? last_pixel : interleaved ? last_pixel | 8'd1 : last_pixel >> 1;
                state           <= ASK;
            end
            ASK: if (request_ready) state <= NEXT;
            NEXT: begin
                request_stream <= request_stream == 3'd5 ? 3'd0 : request_stream + 1'b1;
                if (request_stream == 3'd5) chunk <= chunk + 1'b1;
                state <= !line_ends ? CHOOSE : last_line ? IDLE : PLACE;
            end
        endcase
        if (clear) state <= IDLE;
    end
endmodule

`default_nettype wire
