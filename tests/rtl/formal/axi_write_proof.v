// `qc_axi_write` keeps AXI's handshake rules whatever its client and the slave do: an address holds until it
// is taken, each one is followed by exactly its beats with WLAST on the last, and `clear` cuts no burst
// short. It is not `idle` while any burst is unanswered. That the data holds too is left to the bench.
`default_nettype none

module axi_write_proof #(
    parameter BUS_BYTES = 8
) (
    input  wire        clk,
    input  wire        any_rst, clear, burst_valid, word_valid, word_last, awready, wready, any_answer,
    input  wire [31:0] burst_address,
    input  wire [3:0]  burst_length,
    input  wire [1:0]  bresp,
    output wire        broken,
    output wire        reached
);
    reg         started = 1'b0;
    reg         address_waits, answered;
    reg  [41:0] address_before;
    reg  [4:0]  beats_owed;     // of the burst that was last announced
    reg  [5:0]  open_bursts;    // announced, and not answered before the last cycle
    wire        awvalid, wvalid, wlast, idle;
    wire [5:0]  awid;
    wire [31:0] awaddr;
    wire [3:0]  awlen;

    wire       rst       = any_rst || !started;
    wire       announced = awvalid && !address_waits;
    wire [4:0] owed      = announced ? awlen + 5'd1 : beats_owed;
    wire       bvalid    = any_answer && open_bursts > answered;

    qc_axi_write #(.BUS_BYTES(BUS_BYTES)) master (
        .clk(clk), .rst(rst), .clear(clear), .forget(1'b0), .epoch(6'd0),
        .burst_valid(burst_valid), .burst_address(burst_address), .burst_length(burst_length),
        .word_valid(word_valid), .word_last(word_last), .word_data(128'd0), .idle(idle),
        .awid(awid), .awaddr(awaddr), .awlen(awlen), .awvalid(awvalid), .awready(awready),
        .wlast(wlast), .wvalid(wvalid), .wready(wready), .bid(6'd0), .bresp(bresp), .bvalid(bvalid)
    );

    always @(posedge clk) begin
        started        <= 1'b1;
        address_waits  <= awvalid && !awready;
        address_before <= {awid, awaddr, awlen};
        beats_owed     <= owed - (wvalid && wready);
        answered       <= bvalid;
        open_bursts    <= open_bursts + announced - answered;
        if (rst) {address_waits, beats_owed, open_bursts, answered} <= 0;
    end

    assign broken = started && (
           (address_waits && (!awvalid || {awid, awaddr, awlen} != address_before))
        || (announced && beats_owed != 0)
        || wvalid != (owed != 0)
        || (wvalid && wlast != (owed == 1))
        || (idle && (open_bursts != 0 || announced)));
    assign reached = started && wvalid && wlast && awlen == 3 && open_bursts == 2 && clear;
endmodule
