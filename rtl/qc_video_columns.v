// Fetches the two source rows of each line and blends them: one column of Y, U and V a cycle.
`default_nettype none
`include "qc_isa.vh"

module qc_video_columns #(
    parameter BUS_BYTES = 8
) (
    input  wire                   clk,
    input  wire                   clear,
    input  wire [1023:0]          instruction,
    input  wire                   start,

    output wire                   request_valid,
    input  wire                   request_ready,
    output wire [31:0]            request_offset,
    output wire [7:0]             request_extent,
    input  wire                   beat_valid,
    output wire                   beat_ready,
    input  wire [8*BUS_BYTES-1:0] beat_data,

    output wire                   column_valid,
    input  wire                   column_ready,
    output wire [29:0]            column_data,
    output wire                   column_last
);
    localparam BEAT = $clog2(BUS_BYTES);

    wire interleaved = instruction[`QC_LOAD_VIDEO_INTERLEAVED];

    wire       new_row, row_room, wanted, owner_room;
    wire [7:0] new_fraction, samples;
    wire [5:0] new_streams, line_room;
    wire [2:0] stream;

    wire can_note = owner_room && &line_room;
    wire asking   = request_valid && request_ready;

    assign request_valid = wanted && can_note;

    qc_video_requests requests (
        .clk(clk), .clear(clear), .instruction(instruction), .start(start),
        .row_valid(new_row), .row_ready(row_room), .row_fraction(new_fraction), .row_streams(new_streams),
        .request_valid(wanted), .request_ready(request_ready && can_note), .request_offset(request_offset),
        .request_extent(request_extent), .request_samples(samples), .request_stream(stream)
    );

    // Beats come in the order in which they were asked for. Each stream's queue holds more than a request,
    // so one that is full always has a whole request that the other streams can match.
    wire [8:0] last_byte = {{(9-BEAT){1'b0}}, request_offset[BEAT-1:0]} + {1'b0, request_extent};
    wire       owner_valid;
    wire [5:0] owner, beat_room;
    wire [8-BEAT:0] last_beat;
    reg  [8-BEAT:0] beat;

    assign beat_ready = beat_valid && owner_valid && (owner & beat_room) != 0;

    qc_fifo #(.WIDTH(15 - BEAT), .DEPTH(32)) owners (
        .clk(clk), .clear(clear),
        .in_valid(asking), .in_ready(owner_room), .in_data({6'd1 << stream, last_byte[8:BEAT]}),
        .out_valid(owner_valid), .out_ready(beat_ready && beat == last_beat), .out_data({owner, last_beat}),
        .empty(), .half_full()
    );

    wire        row_valid, last_column, crowded;
    wire [7:0]  fraction;
    wire [5:0]  streams, sample_valid;
    wire [15:0] sample [0:5];
    reg         odd;

    wire take = row_valid && !crowded && (streams & ~sample_valid) == 0;

    qc_fifo #(.WIDTH(14), .DEPTH(32)) rows (
        .clk(clk), .clear(clear), .in_valid(new_row), .in_ready(row_room), .in_data({new_streams, new_fraction}),
        .out_valid(row_valid), .out_ready(take && last_column), .out_data({streams, fraction}),
        .empty(), .half_full()
    );
    qc_loop #(.BITS(12)) columns (
        .clk(clk), .restart(start), .step(take),
        .limit(instruction[`QC_LOAD_VIDEO_SOURCE_WIDTH]), .last(last_column)
    );

    genvar s;
    generate
        for (s = 0; s < 6; s = s + 1) begin : streams_of
            wire                   line_valid, line_ready, head_valid, head_ready;
            wire [3:0]             skew;
            wire [8:0]             line_samples;
            wire [8*BUS_BYTES-1:0] head;
            wire [31:0]            pixel;

            qc_fifo #(.WIDTH(13), .DEPTH(32)) lines (
                .clk(clk), .clear(clear), .in_valid(asking && stream == s), .in_ready(line_room[s]),
                .in_data({request_offset[3:0], {1'b0, samples} + 9'd1}),
                .out_valid(line_valid), .out_ready(line_ready), .out_data({skew, line_samples}),
                .empty(), .half_full()
            );
            qc_fifo #(.WIDTH(8 * BUS_BYTES), .DEPTH(512 / BUS_BYTES)) beats (
                .clk(clk), .clear(clear),
                .in_valid(beat_valid && owner_valid && owner[s]), .in_ready(beat_room[s]), .in_data(beat_data),
                .out_valid(head_valid), .out_ready(head_ready), .out_data(head), .empty(), .half_full()
            );
            qc_unpack #(.BUS_BYTES(BUS_BYTES)) unpack (
                .clk(clk), .clear(clear), .channels({2'd0, s % 3 == 1 && interleaved}),
                .line_valid(line_valid), .line_ready(line_ready), .line_skew(skew),
                .line_pixels({7'd0, line_samples}),
                .beat_valid(head_valid), .beat_ready(head_ready), .beat_data(head),
                .pixel_valid(sample_valid[s]),
                .pixel_ready(take && streams[s] && (s % 3 == 0 || odd || last_column)),
                .pixel_data(pixel), .pixel_last()
            );

            assign sample[s] = pixel[15:0];
        end
    endgenerate

    wire [23:0] upper = {interleaved ? sample[1][15:8] : sample[2][7:0], sample[1][7:0], sample[0][7:0]};
    wire [23:0] lower = {interleaved ? sample[4][15:8] : sample[5][7:0], sample[4][7:0], sample[3][7:0]};

    reg  [23:0] top, bottom;
    reg  [7:0]  weight;
    wire [29:0] blended;
    wire        blended_valid, blended_last;

    always @(posedge clk) begin
        top    <= upper;
        bottom <= {streams[4] ? lower[23:8] : upper[23:8], streams[3] ? lower[7:0] : upper[7:0]};
        weight <= fraction;
        if (take) odd <= !odd && !last_column;
        if (beat_ready) beat <= beat == last_beat ? 0 : beat + 1'b1;
        if (clear) {odd, beat} <= 0;
    end

    genvar c;
    generate
        for (c = 0; c < 3; c = c + 1) begin : component
            qc_video_blend #(.BITS(8), .SHIFT(6)) rows_blend (
                .clk(clk), .from(top[8*c +: 8]), .to(bottom[8*c +: 8]), .fraction(weight),
                .blend(blended[10*c +: 10])
            );
        end
    endgenerate

    qc_delay #(.WIDTH(2), .CYCLES(4)) blend_delay (
        .clk(clk), .enable(1'b1), .in({take, last_column}), .out({blended_valid, blended_last})
    );
    qc_fifo #(.WIDTH(31), .DEPTH(32)) out (
        .clk(clk), .clear(clear), .in_valid(blended_valid), .in_ready(), .in_data({blended_last, blended}),
        .out_valid(column_valid), .out_ready(column_ready), .out_data({column_last, column_data}),
        .empty(), .half_full(crowded)
    );
endmodule

`default_nettype wire
