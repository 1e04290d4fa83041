// Takes a feature address from each lane and presents them to the banks. Lanes that want the same bank take
// turns in lane order, and `go` stays low meanwhile, which freezes everything upstream.
`default_nettype none

module qc_access #(
    parameter LANES    = 1,
    parameter TAG_BITS = 1
) (
    input  wire                clk,
    input  wire                clear,
    output reg                 go,

    input  wire [LANES-1:0]    lanes,
    input  wire [19*LANES-1:0] words,
    input  wire [13:0]         base,
    input  wire [13:0]         ring_mask,
    input  wire [TAG_BITS-1:0] tag,

    output reg  [LANES-1:0]    bank_used,
    output reg  [5*LANES-1:0]  bank_lane,
    output reg  [14*LANES-1:0] bank_index,
    output reg  [LANES-1:0]    lane_served,
    output reg  [5*LANES-1:0]  lane_bank,
    output reg  [TAG_BITS-1:0] out_tag,
    output reg                 last_turn      // of the access that `out_tag` came with
);
    localparam BITS = LANES > 1 ? $clog2(LANES) : 1;

    reg  [LANES-1:0]    lanes_1, lanes_2, waiting_3, served_4;
    reg  [TAG_BITS-1:0] tag_1, tag_2, tag_3, tag_4;
    reg                 last_4;
    wire [LANES-1:0]    must_wait_2, must_wait_more_3, served_3;
    wire [4:0]          banks_3 [0:LANES-1];
    wire [14*LANES-1:0] indices_4;

    always @(posedge clk) begin
        if (go) begin
            {lanes_2, lanes_1}    <= {lanes_1, lanes};
            {tag_3, tag_2, tag_1} <= {tag_2, tag_1, tag};
        end
        waiting_3 <= go ? lanes_2 : waiting_3 & ~served_3;
        go        <= go ? must_wait_2 == 0 : must_wait_more_3 == 0;
        {served_4, tag_4, last_4}         <= {served_3, tag_3, go};
        {lane_served, out_tag, last_turn} <= {served_4, tag_4, last_4};
        if (clear) go <= 1'b1;
    end

    genvar n;
    generate
        for (n = 0; n < LANES; n = n + 1) begin : lane
            localparam TRIOS = n / 3 + 1;

            reg [4:0]         bank_4;
            reg [13:0]        index_1, index_2, index_3, index_4;
            reg [2*TRIOS-1:0] rivals, rivals_1;     // how many of each three earlier lanes are in the same bank
            reg [5:0]         turn;
            reg [BITS-1:0]    turn_2, turn_3;

            integer i;
            always @* begin
                rivals = 0;
                for (i = 0; i < n; i = i + 1) begin
                    if (words[19*i +: 5] == words[19*n +: 5])
                        rivals[i/3*2 +: 2] = {|rivals[i/3*2 +: 2], !rivals[i/3*2]};
                end
            end

            // Lanes in use are the lowest ones, so a lane's rivals are in use whenever it is.
            integer j;
            always @* begin
                turn = 0;
                for (j = 0; j < TRIOS; j = j + 1) turn = turn + {4'd0, rivals_1[2*j +: 2]};
            end

            assign must_wait_2[n]        = turn_2 != 0;
            assign must_wait_more_3[n]   = turn_3 >> 1 != 0;
            assign served_3[n]           = waiting_3[n] && turn_3 == 0;
            assign indices_4[14*n +: 14] = index_4;

            qc_delay #(.WIDTH(5), .CYCLES(3)) bank_delay (
                .clk(clk), .enable(go), .in(words[19*n +: 5]), .out(banks_3[n])
            );

            always @(posedge clk) begin
                if (go) begin
                    {index_3, index_2, index_1} <= {index_2, index_1, base + (words[19*n+5 +: 14] & ring_mask)};
                    rivals_1 <= rivals;
                    turn_2   <= lanes_1[n] ? turn[BITS-1:0] : 0;
                    turn_3   <= turn_2;
                end else if (turn_3 != 0) begin
                    turn_3 <= turn_3 - 1'b1;
                end
                {bank_4, index_4}   <= {banks_3[n], index_3};
                lane_bank[5*n +: 5] <= bank_4;
            end
        end

        for (n = 0; n < LANES; n = n + 1) begin : bank
            reg         used, used_4;
            reg  [4:0]  guest, guest_4;
            wire [13:0] index_4;

            integer i;
            always @* begin
                used  = 1'b0;
                guest = 0;
                for (i = 0; i < LANES; i = i + 1) begin
                    used  = used | (served_3[i] && banks_3[i] == n);
                    guest = guest | (i[4:0] & {5{served_3[i] && banks_3[i] == n}});
                end
            end

            qc_choose #(.WIDTH(14), .CHOICES(LANES)) choose (.choices(indices_4), .choice(guest_4), .chosen(index_4));

            always @(posedge clk) begin
                {used_4, guest_4}      <= {used, guest};
                bank_used[n]           <= used_4;
                bank_lane[5*n +: 5]    <= guest_4;
                bank_index[14*n +: 14] <= index_4;
            end
        end
    endgenerate
endmodule

`default_nettype wire
