// The overlay with its clocks, and each master port under the AXI4 names that cocotbext-axi looks for.
`timescale 1ns / 1ps

module peer_top #(
    parameter TARGET_CODE = 0, LANES = 1, BANK_WORDS = 1024, WEIGHT_ROWS = 64, BUS_BYTES = 8,
    parameter PROFILE_SLOTS = 256, VIDEO = 0
);
    localparam BITS = 8 * BUS_BYTES;

    reg  clk = 0, clk2x = 0, rst = 1;
    wire irq;

    // One process drives both, so that their rising edges fall in one simulation step.
    always #1 {clk, clk2x} = {clk ^ !clk2x, !clk2x};

    reg  [11:0] s_axi_awaddr, s_axi_araddr;
    reg  [31:0] s_axi_wdata;
    reg  [3:0]  s_axi_wstrb;
    reg         s_axi_awvalid = 0, s_axi_wvalid = 0, s_axi_bready = 0, s_axi_arvalid = 0, s_axi_rready = 0;
    wire        s_axi_awready, s_axi_wready, s_axi_bvalid, s_axi_arready, s_axi_rvalid;
    wire [1:0]  s_axi_bresp, s_axi_rresp;
    wire [31:0] s_axi_rdata;

    wire [127:0]      m_axi_araddr, m_axi_awaddr;
    wire [4*BITS-1:0] m_axi_rdata, m_axi_wdata;
    wire [23:0]       m_axi_arid, m_axi_rid, m_axi_awid, m_axi_bid;
    wire [15:0]       m_axi_arlen, m_axi_awlen;
    wire [7:0]        m_axi_rresp, m_axi_bresp;
    wire [3:0]        m_axi_arvalid, m_axi_arready, m_axi_rlast, m_axi_rvalid, m_axi_rready;
    wire [3:0]        m_axi_awvalid, m_axi_awready, m_axi_wlast, m_axi_wvalid, m_axi_wready;
    wire [3:0]        m_axi_bvalid, m_axi_bready;

    qc_overlay #(
        .TARGET_CODE(TARGET_CODE), .LANES(LANES), .BANK_WORDS(BANK_WORDS), .WEIGHT_ROWS(WEIGHT_ROWS),
        .BUS_BYTES(BUS_BYTES), .PROFILE_SLOTS(PROFILE_SLOTS), .VIDEO(VIDEO)
    ) overlay (.*);

    // cocotbext-axi refuses an unknown address or datum. This latches an unknown handshake.
    reg  unknown = 0;
    wire [25:0] handshakes = {irq, s_axi_awready, s_axi_wready, s_axi_bvalid, s_axi_arready, s_axi_rvalid,
                              m_axi_arvalid, m_axi_rready, m_axi_awvalid, m_axi_wvalid, m_axi_bready};

    always @(posedge clk) if (!rst && ^handshakes === 1'bx) unknown <= 1;

    genvar n;
    for (n = 0; n < 4; n = n + 1) begin : port
        reg                  axi_arready = 0, axi_rlast, axi_rvalid = 0;
        reg                  axi_awready = 0, axi_wready = 0, axi_bvalid = 0;
        reg  [5:0]           axi_rid, axi_bid;
        reg  [1:0]           axi_rresp, axi_bresp;
        reg  [BITS-1:0]      axi_rdata;
        wire [5:0]           axi_arid = m_axi_arid[6*n +: 6], axi_awid = m_axi_awid[6*n +: 6];
        wire [31:0]          axi_araddr = m_axi_araddr[32*n +: 32], axi_awaddr = m_axi_awaddr[32*n +: 32];
        wire [7:0]           axi_arlen = m_axi_arlen[4*n +: 4], axi_awlen = m_axi_awlen[4*n +: 4];
        wire [2:0]           axi_arsize = $clog2(BUS_BYTES), axi_awsize = $clog2(BUS_BYTES);
        wire [1:0]           axi_arburst = 1, axi_awburst = 1;
        wire [BITS-1:0]      axi_wdata = m_axi_wdata[BITS*n +: BITS];
        wire [BUS_BYTES-1:0] axi_wstrb = -1;
        wire                 axi_arvalid = m_axi_arvalid[n], axi_rready = m_axi_rready[n];
        wire                 axi_awvalid = m_axi_awvalid[n], axi_bready = m_axi_bready[n];
        wire                 axi_wvalid = m_axi_wvalid[n], axi_wlast = m_axi_wlast[n];

        assign {m_axi_arready[n], m_axi_rlast[n], m_axi_rvalid[n]} = {axi_arready, axi_rlast, axi_rvalid};
        assign {m_axi_awready[n], m_axi_wready[n], m_axi_bvalid[n]} = {axi_awready, axi_wready, axi_bvalid};
        assign {m_axi_rid[6*n +: 6], m_axi_bid[6*n +: 6]} = {axi_rid, axi_bid};
        assign {m_axi_rresp[2*n +: 2], m_axi_bresp[2*n +: 2]} = {axi_rresp, axi_bresp};
        assign m_axi_rdata[BITS*n +: BITS] = axi_rdata;
    end
endmodule
