// Feature memory: a bank per lane, and the crossbars between banks and lanes.
//
// The lanes' reads have the banks' A ports to themselves. On the B ports the lanes' results come first,
// then loads, then stores; a load and a store proceed together in different banks.
`default_nettype none

module qc_features #(
    parameter LANES      = 1,
    parameter BANK_WORDS = 4096
) (
    input  wire                 clk,

    input  wire [14*LANES-1:0]  read_index,     // by bank
    input  wire [LANES-1:0]     read_take,      // by lane, with the bank that it takes from
    input  wire [5*LANES-1:0]   read_bank,
    output reg  [128*LANES-1:0] read_data,      // by lane, four cycles later; held until it takes again

    input  wire                 result_valid,
    input  wire [LANES-1:0]     result_write,   // by bank, with the index and the lane that it comes from
    input  wire [14*LANES-1:0]  result_index,
    input  wire [5*LANES-1:0]   result_lane,
    input  wire [128*LANES-1:0] result_data,    // by lane

    input  wire                 load_valid,
    output wire                 load_ready,
    input  wire [4:0]           load_bank,
    input  wire [13:0]          load_index,
    input  wire [127:0]         load_data,

    input  wire                 store_valid,
    output wire                 store_ready,
    input  wire [4:0]           store_bank,
    input  wire [13:0]          store_index,
    output reg  [127:0]         store_data      // five cycles later
);
    wire [128*LANES-1:0]   a_words, b_words;
    wire [128*LANES+127:0] sources = {load_data, result_data};
    wire [127:0]           answer;
    wire [4:0]             answering_bank;

    assign load_ready  = !result_valid;
    assign store_ready = !result_valid && !(load_valid && load_bank == store_bank);

    qc_delay #(.WIDTH(5), .CYCLES(4)) store_delay (
        .clk(clk), .enable(1'b1), .in(store_bank), .out(answering_bank)
    );
    qc_choose #(.WIDTH(128), .CHOICES(LANES)) to_store (.choices(b_words), .choice(answering_bank), .chosen(answer));

    always @(posedge clk) store_data <= answer;

    genvar n;
    generate
        for (n = 0; n < LANES; n = n + 1) begin : banks
            reg          enable, write;
            reg  [13:0]  index;
            reg  [127:0] data;
            wire         take;
            wire [4:0]   source;
            wire [127:0] incoming, outgoing;

            wire loading = load_valid && load_bank == n;

            qc_choose #(.WIDTH(128), .CHOICES(LANES + 1)) to_bank (
                .choices(sources), .choice(result_valid ? result_lane[5*n +: 5] : LANES[4:0]), .chosen(incoming)
            );

            always @(posedge clk) begin
                data <= incoming;
                if (result_valid) begin
                    enable <= result_write[n];
                    write  <= 1'b1;
                    index  <= result_index[14*n +: 14];
                end else begin
                    enable <= loading || (store_valid && store_bank == n);
                    write  <= loading;
                    index  <= loading ? load_index : store_index;
                end
            end

            qc_bank #(.WORDS(BANK_WORDS)) bank (
                .clk(clk), .a_index(read_index[14*n +: 14]), .a_data(a_words[128*n +: 128]), .b_enable(enable),
                .b_write(write), .b_index(index), .b_write_data(data), .b_data(b_words[128*n +: 128])
            );

            qc_delay #(.WIDTH(6), .CYCLES(3)) read_delay (
                .clk(clk), .enable(1'b1), .in({read_take[n], read_bank[5*n +: 5]}), .out({take, source})
            );
            qc_choose #(.WIDTH(128), .CHOICES(LANES)) to_lane (.choices(a_words), .choice(source), .chosen(outgoing));

            always @(posedge clk) if (take) read_data[128*n +: 128] <= outgoing;
        end
    endgenerate
endmodule

`default_nettype wire
