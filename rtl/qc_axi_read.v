// One AXI read master.
//
// Bursts carry the ID `epoch`, which changes with each segment, and beats with another ID are dropped. So a
// segment can be abandoned with reads in flight, even with one that never gets its answer. The port itself
// holds ARREADY low at its limit of outstanding bursts.
`default_nettype none

module qc_axi_read #(
    parameter BUS_BYTES = 8
) (
    input  wire                   clk,
    input  wire                   rst,
    input  wire                   clear,
    input  wire [5:0]             epoch,

    input  wire                   burst_valid,
    output wire                   burst_ready,
    input  wire [31:0]            burst_address,
    input  wire [3:0]             burst_length,

    input  wire                   room,        // for at least three more beats
    output reg                    beat_valid,
    output reg  [8*BUS_BYTES-1:0] beat_data,
    output reg                    bus_error,

    output reg  [5:0]             arid,
    output reg  [31:0]            araddr,
    output reg  [3:0]             arlen,
    output reg                    arvalid,
    input  wire                   arready,
    input  wire [5:0]             rid,
    input  wire [8*BUS_BYTES-1:0] rdata,
    input  wire [1:0]             rresp,
    input  wire                   rvalid,
    output reg                    rready
);
    wire wanted = rvalid && rready && rid == epoch && !clear;

    assign burst_ready = !arvalid;

    always @(posedge clk) begin
        if (!arvalid) begin
            arid    <= epoch;
            araddr  <= burst_address;
            arlen   <= burst_length;
            arvalid <= burst_valid && !clear;
        end else if (arready) begin
            arvalid <= 1'b0;
        end
        if (rst) arvalid <= 1'b0;

        rready     <= room || clear;
        beat_data  <= rdata;
        beat_valid <= wanted && !rresp[1];
        bus_error  <= wanted && rresp[1];
    end
endmodule

`default_nettype wire
