// Makes the RGB pixels of a LoadVideo. Source columns stream past a window of two, so no line is stored.
//
// A planner writes a move for each pixel: how many columns to advance, then how to blend the two. One more
// move, which makes no pixel, uses up the rest of the line.
`default_nettype none
`include "qc_isa.vh"

module qc_video #(
    parameter BUS_BYTES = 8
) (
    input  wire                   clk,
    input  wire                   clear,
    input  wire [1023:0]          instruction,
    input  wire                   start,
    output wire                   busy,            // the last line's columns are still being used up

    output wire                   request_valid,
    input  wire                   request_ready,
    output wire [31:0]            request_offset,
    output wire [7:0]             request_extent,
    input  wire                   beat_valid,
    output wire                   beat_ready,
    input  wire [8*BUS_BYTES-1:0] beat_data,

    input  wire                   pixels_crowded,  // up to ten more pixels follow
    output wire                   pixel_valid,
    output wire [23:0]            pixel_data,
    output wire                   pixel_last
);
    localparam [1:0] IDLE = 0, BEGIN = 1, PIXELS = 2, REST = 3;

    wire [11:0] last_column = instruction[`QC_LOAD_VIDEO_SOURCE_WIDTH];

    reg has_pixels, has_picture;

    always @(posedge clk) begin
        has_pixels  <= instruction[`QC_LOAD_PIXELS_PIXELS] != 0;
        has_picture <= instruction[`QC_LOAD_PIXELS_PIXELS] != 0 && instruction[`QC_LOAD_VIDEO_PICTURE_PIXELS] != 0;
    end

    wire        column_valid, column_ready, column_last;
    wire [29:0] column;

    qc_video_columns #(.BUS_BYTES(BUS_BYTES)) columns (
        .clk(clk), .clear(clear), .instruction(instruction), .start(start && has_picture),
        .request_valid(request_valid), .request_ready(request_ready),
        .request_offset(request_offset), .request_extent(request_extent),
        .beat_valid(beat_valid), .beat_ready(beat_ready), .beat_data(beat_data),
        .column_valid(column_valid), .column_ready(column_ready), .column_data(column), .column_last(column_last)
    );

    // The planner.
    reg  [1:0]  state;
    reg  [15:0] pixels_left, inset_left, picture_left;
    reg         planned_1, planned_2, border_1, border_2, last_1, last_2, rest_1, rest_2;
    reg  [12:0] wanted_2, advanced;   // columns into the window, since the line began
    reg  [7:0]  fraction_2;
    wire [11:0] whole_1;
    wire [7:0]  fraction_1;
    wire        moves_crowded, last_line;

    wire planning   = state == PIXELS && !moves_crowded;
    wire in_picture = inset_left == 0 && picture_left != 0;

    qc_loop #(.BITS(16)) lines (
        .clk(clk), .restart(start), .step(state == REST), .limit(instruction[`QC_TRANSFER_ROWS]), .last(last_line)
    );
    qc_video_position axis (
        .clk(clk), .restart(state == BEGIN), .step(planning && inset_left == 0),
        .first(instruction[`QC_LOAD_VIDEO_X_START]), .stride(instruction[`QC_LOAD_VIDEO_X_STEP]),
        .last_pixel(last_column), .whole(whole_1), .fraction(fraction_1)
    );

    always @(posedge clk) begin
        case (state)
            IDLE: if (start && has_pixels) state <= BEGIN;
            BEGIN: begin
                pixels_left  <= instruction[`QC_LOAD_PIXELS_PIXELS];
                inset_left   <= instruction[`QC_LOAD_VIDEO_INSET];
                picture_left <= instruction[`QC_LOAD_VIDEO_PICTURE_PIXELS];
                state        <= PIXELS;
            end
            PIXELS: if (planning) begin
                pixels_left <= pixels_left - 1'b1;
                if (inset_left != 0) inset_left <= inset_left - 1'b1;
                if (in_picture) picture_left <= picture_left - 1'b1;
                if (pixels_left == 16'd1) state <= REST;
            end
            REST: state <= last_line ? IDLE : BEGIN;
        endcase

        planned_1 <= planning || (state == REST && has_picture);
        rest_1    <= state == REST;
        border_1  <= state == PIXELS && !in_picture;
        last_1    <= pixels_left == 16'd1;

        {planned_2, rest_2, border_2, last_2, fraction_2} <= {planned_1, rest_1, border_1, last_1, fraction_1};
        wanted_2 <= {1'b0, rest_1 ? last_column : whole_1} + 13'd2;
        if (planned_2 && !border_2) advanced <= rest_2 ? 13'd0 : wanted_2;

        if (clear) begin
            state    <= IDLE;
            advanced <= 13'd0;
        end
    end

    // The window. Past the last column it moves once more, keeping that column.
    wire        move_valid, move_rest, move_border, move_last, move_still, moves_empty;
    wire [12:0] move_columns;
    wire [7:0]  move_fraction;
    reg  [12:0] next_column;
    reg  [29:0] left, right;
    reg  [7:0]  weight;
    reg         line_spent;

    wire can_move  = move_valid && !pixels_crowded;
    wire advance   = can_move && !move_still && (column_valid || line_spent);
    wire move_done = (can_move && move_still) || (advance && next_column == move_columns);

    qc_fifo #(.WIDTH(25), .DEPTH(32)) moves (
        .clk(clk), .clear(clear), .in_valid(planned_2), .in_ready(),
        .in_data({rest_2, border_2, last_2, border_2 || wanted_2 == advanced, wanted_2 - advanced, fraction_2}),
        .out_valid(move_valid), .out_ready(move_done),
        .out_data({move_rest, move_border, move_last, move_still, move_columns, move_fraction}),
        .empty(moves_empty), .half_full(moves_crowded)
    );

    assign busy         = !moves_empty;
    assign column_ready = can_move && !move_still && !line_spent;

    always @(posedge clk) begin
        weight <= move_fraction;
        if (advance) begin
            left        <= right;
            next_column <= next_column + 1'b1;
            if (!line_spent) {line_spent, right} <= {column_last, column};
        end
        if (move_done || clear) next_column <= 13'd1;
        if ((move_done && move_rest) || clear) line_spent <= 1'b0;
    end

    wire [29:0] yuv;
    wire [23:0] rgb;
    wire        border;

    genvar c;
    generate
        for (c = 0; c < 3; c = c + 1) begin : component
            qc_video_blend #(.BITS(10), .SHIFT(8)) columns_blend (
                .clk(clk), .from(left[10*c +: 10]), .to(right[10*c +: 10]), .fraction(weight),
                .blend(yuv[10*c +: 10])
            );
        end
    endgenerate

    qc_video_colour colour (
        .clk(clk), .bt709(instruction[`QC_LOAD_VIDEO_BT709]), .full_range(instruction[`QC_LOAD_VIDEO_FULL_RANGE]),
        .yuv(yuv), .rgb(rgb)
    );
    qc_delay #(.WIDTH(3), .CYCLES(9)) pixel_delay (
        .clk(clk), .enable(1'b1), .in({move_done && !move_rest, move_border, move_last}),
        .out({pixel_valid, border, pixel_last})
    );

    assign pixel_data = border ? {3{instruction[`QC_LOAD_VIDEO_BORDER]}} : rgb;
endmodule

`default_nettype wire
