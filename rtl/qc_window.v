// Pads lines of pixels and slides a 16-byte window along them: the words of a LoadPixels.
`default_nettype none
`include "qc_isa.vh"

module qc_window #(
    parameter PAIRS = 0
) (
    input  wire         clk,
    input  wire         enable,        // low between instructions
    input  wire [511:0] instruction,
    input  wire         paired,        // each step takes two RGB pixels

    input  wire         pixel_valid,
    output wire         pixel_ready,
    input  wire [47:0]  pixel_data,
    input  wire         pixel_last,

    output reg          word_valid,
    input  wire         word_ready,
    output reg  [127:0] word_data
);
    localparam [1:0] BEGIN = 0, LEAD = 1, BODY = 2, TRAIL = 3;

    wire        by_two = PAIRS != 0 && paired;
    wire [15:0] lead   = instruction[`QC_LOAD_PIXELS_LEAD] >> by_two;
    wire [7:0]  first  = instruction[`QC_LOAD_PIXELS_FIRST] >> by_two;
    wire [7:0]  every  = instruction[`QC_LOAD_PIXELS_EVERY] >> by_two;
    wire [31:0] pad    = instruction[`QC_LOAD_PIXELS_PAD];

    reg [1:0]  phase;
    reg        no_pixels, no_lead, repeat_edge;
    reg [15:0] lead_left;
    reg [7:0]  until_word;
    reg        word_due, line_fresh;
    reg        next_valid, next_emits, next_fresh;
    reg [47:0] next_pixel;
    wire       last_word;

    wire go          = !word_valid || word_ready;
    wire reads_input = phase == BODY || (phase == LEAD && repeat_edge);
    wire step        = go && phase != BEGIN && (pixel_valid || !reads_input);

    assign pixel_ready = go && phase == BODY;

    qc_loop #(.BITS(16)) words (
        .clk(clk), .restart(!enable), .step(step && word_due),
        .limit(instruction[`QC_TRANSFER_LINE_WORDS]), .last(last_word)
    );

    // A line starts from zeros. Below the top 32 bits, the registers' reset sees to that.
    wire [127:0] kept = {next_fresh ? 24'd0 : word_data[127:104], word_data[103:0]};
    wire [127:0] slid;

    qc_select #(.WIDTH(128)) slide (
        .choices({next_pixel[31:0], kept[127:32], next_pixel[23:0], kept[127:24],
                  next_pixel[15:0], kept[127:16], next_pixel[7:0], kept[127:8]}),
        .choice(instruction[`QC_LOAD_PIXELS_CHANNELS]), .chosen(slid)
    );

    always @(posedge clk) begin
        no_pixels   <= instruction[`QC_LOAD_PIXELS_PIXELS] == 0;
        no_lead     <= lead == 0;
        repeat_edge <= instruction[`QC_LOAD_PIXELS_EDGE] && !no_pixels;

        if (phase == BEGIN) begin
            phase      <= no_pixels ? TRAIL : no_lead ? BODY : LEAD;
            lead_left  <= lead;
            until_word <= first;
            word_due   <= first == 0;
            line_fresh <= 1'b1;
        end
        if (step) begin
            lead_left  <= lead_left - 1'b1;
            until_word <= word_due ? every : until_word - 1'b1;
            word_due   <= word_due ? every == 0 : until_word == 8'd1;
            line_fresh <= 1'b0;
            if (phase == LEAD && lead_left == 16'd1) phase <= BODY;
            if (phase == BODY && pixel_last) phase <= TRAIL;
            if (word_due && last_word) phase <= BEGIN;

            next_emits <= word_due;
            next_fresh <= line_fresh;
            if (reads_input) next_pixel <= pixel_data;
            else if (!repeat_edge) next_pixel <= {pad[23:8], by_two ? pad[7:0] : pad[31:24], pad[23:0]};
        end

        if (go) begin
            next_valid <= step;
            word_valid <= next_valid && next_emits;
        end
        if (go && next_valid) word_data <= by_two ? {next_pixel, kept[127:48]} : slid;
        if (go && next_valid && next_fresh) word_data[79:0] <= 80'd0;
        if (go && next_valid && next_fresh && !by_two) word_data[95:80] <= 16'd0;

        if (!enable) begin
            phase      <= BEGIN;
            next_valid <= 1'b0;
            word_valid <= 1'b0;
        end
    end
endmodule

`default_nettype wire
