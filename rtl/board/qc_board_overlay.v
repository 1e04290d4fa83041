// The overlay with one named AXI interface for each PS port, which Vivado infers from the port names.
// A cell of the block design. `qcompile overlay` writes qc_target.vh.
//
// The masters are AXI3 on Zynq-7000 and AXI4 on Zynq UltraScale+, so that both connect to the HP ports
// with nothing between. The test suite compares every port with the PS7 and PS8 primitives.
`default_nettype none
`include "qc_target.vh"

`ifdef QC_ZYNQ7000
`define QC_HP_PARAMETERS "PROTOCOL AXI3, MAX_BURST_LENGTH 16, NUM_READ_OUTSTANDING 8, NUM_WRITE_OUTSTANDING 8"
`define QC_LEN_BITS 4
`define QC_LOCK_BITS 2
`else
`define QC_HP_PARAMETERS "PROTOCOL AXI4, MAX_BURST_LENGTH 16, NUM_READ_OUTSTANDING 8, NUM_WRITE_OUTSTANDING 8"
`define QC_LEN_BITS 8
`define QC_LOCK_BITS 1
`endif

module qc_board_overlay (
    (* X_INTERFACE_INFO = "xilinx.com:signal:clock:1.0 clk CLK" *)
    (* X_INTERFACE_PARAMETER = "ASSOCIATED_BUSIF s_axi:m_axi_hp0:m_axi_hp1:m_axi_hp2:m_axi_hp3, ASSOCIATED_RESET resetn" *)
    input  wire                       clk,
    (* X_INTERFACE_INFO = "xilinx.com:signal:clock:1.0 clk2x CLK" *)
    input  wire                       clk2x,
    (* X_INTERFACE_INFO = "xilinx.com:signal:reset:1.0 resetn RST" *)
    (* X_INTERFACE_PARAMETER = "POLARITY ACTIVE_LOW" *)
    input  wire                       resetn,

    (* X_INTERFACE_PARAMETER = "PROTOCOL AXI4LITE" *)
    input  wire                       s_axi_arvalid,
    input  wire                       s_axi_awvalid, s_axi_wvalid, s_axi_rready, s_axi_bready,
    input  wire [11:0]                s_axi_araddr, s_axi_awaddr,
    input  wire [31:0]                s_axi_wdata,
    output wire                       s_axi_arready, s_axi_awready, s_axi_wready,
    output wire                       s_axi_rvalid, s_axi_bvalid,
    output wire [1:0]                 s_axi_rresp, s_axi_bresp,
    output wire [31:0]                s_axi_rdata,

    (* X_INTERFACE_PARAMETER = `QC_HP_PARAMETERS *)
    output wire                       m_axi_hp0_arvalid,
    output wire                       m_axi_hp0_awvalid, m_axi_hp0_wvalid, m_axi_hp0_wlast,
    output wire                       m_axi_hp0_rready, m_axi_hp0_bready,
    output wire [5:0]                 m_axi_hp0_arid, m_axi_hp0_awid,
    output wire [31:0]                m_axi_hp0_araddr, m_axi_hp0_awaddr,
    output wire [`QC_LEN_BITS-1:0]    m_axi_hp0_arlen, m_axi_hp0_awlen,
    output wire [`QC_LOCK_BITS-1:0]   m_axi_hp0_arlock, m_axi_hp0_awlock,
    output wire [1:0]                 m_axi_hp0_arburst, m_axi_hp0_awburst,
    output wire [2:0]                 m_axi_hp0_arsize, m_axi_hp0_awsize,
    output wire [2:0]                 m_axi_hp0_arprot, m_axi_hp0_awprot,
    output wire [3:0]                 m_axi_hp0_arcache, m_axi_hp0_awcache,
    output wire [3:0]                 m_axi_hp0_arqos, m_axi_hp0_awqos,
    output wire [8*`QC_BUS_BYTES-1:0] m_axi_hp0_wdata,
    output wire [`QC_BUS_BYTES-1:0]   m_axi_hp0_wstrb,
    input  wire                       m_axi_hp0_arready, m_axi_hp0_awready, m_axi_hp0_wready,
    input  wire                       m_axi_hp0_rvalid, m_axi_hp0_rlast, m_axi_hp0_bvalid,
    input  wire [5:0]                 m_axi_hp0_rid, m_axi_hp0_bid,
    input  wire [1:0]                 m_axi_hp0_rresp, m_axi_hp0_bresp,
    input  wire [8*`QC_BUS_BYTES-1:0] m_axi_hp0_rdata,

    (* X_INTERFACE_PARAMETER = `QC_HP_PARAMETERS *)
    output wire                       m_axi_hp1_arvalid,
    output wire                       m_axi_hp1_awvalid, m_axi_hp1_wvalid, m_axi_hp1_wlast,
    output wire                       m_axi_hp1_rready, m_axi_hp1_bready,
    output wire [5:0]                 m_axi_hp1_arid, m_axi_hp1_awid,
    output wire [31:0]                m_axi_hp1_araddr, m_axi_hp1_awaddr,
    output wire [`QC_LEN_BITS-1:0]    m_axi_hp1_arlen, m_axi_hp1_awlen,
    output wire [`QC_LOCK_BITS-1:0]   m_axi_hp1_arlock, m_axi_hp1_awlock,
    output wire [1:0]                 m_axi_hp1_arburst, m_axi_hp1_awburst,
    output wire [2:0]                 m_axi_hp1_arsize, m_axi_hp1_awsize,
    output wire [2:0]                 m_axi_hp1_arprot, m_axi_hp1_awprot,
    output wire [3:0]                 m_axi_hp1_arcache, m_axi_hp1_awcache,
    output wire [3:0]                 m_axi_hp1_arqos, m_axi_hp1_awqos,
    output wire [8*`QC_BUS_BYTES-1:0] m_axi_hp1_wdata,
    output wire [`QC_BUS_BYTES-1:0]   m_axi_hp1_wstrb,
    input  wire                       m_axi_hp1_arready, m_axi_hp1_awready, m_axi_hp1_wready,
    input  wire                       m_axi_hp1_rvalid, m_axi_hp1_rlast, m_axi_hp1_bvalid,
    input  wire [5:0]                 m_axi_hp1_rid, m_axi_hp1_bid,
    input  wire [1:0]                 m_axi_hp1_rresp, m_axi_hp1_bresp,
    input  wire [8*`QC_BUS_BYTES-1:0] m_axi_hp1_rdata,

    (* X_INTERFACE_PARAMETER = `QC_HP_PARAMETERS *)
    output wire                       m_axi_hp2_arvalid,
    output wire                       m_axi_hp2_awvalid, m_axi_hp2_wvalid, m_axi_hp2_wlast,
    output wire                       m_axi_hp2_rready, m_axi_hp2_bready,
    output wire [5:0]                 m_axi_hp2_arid, m_axi_hp2_awid,
    output wire [31:0]                m_axi_hp2_araddr, m_axi_hp2_awaddr,
    output wire [`QC_LEN_BITS-1:0]    m_axi_hp2_arlen, m_axi_hp2_awlen,
    output wire [`QC_LOCK_BITS-1:0]   m_axi_hp2_arlock, m_axi_hp2_awlock,
    output wire [1:0]                 m_axi_hp2_arburst, m_axi_hp2_awburst,
    output wire [2:0]                 m_axi_hp2_arsize, m_axi_hp2_awsize,
    output wire [2:0]                 m_axi_hp2_arprot, m_axi_hp2_awprot,
    output wire [3:0]                 m_axi_hp2_arcache, m_axi_hp2_awcache,
    output wire [3:0]                 m_axi_hp2_arqos, m_axi_hp2_awqos,
    output wire [8*`QC_BUS_BYTES-1:0] m_axi_hp2_wdata,
    output wire [`QC_BUS_BYTES-1:0]   m_axi_hp2_wstrb,
    input  wire                       m_axi_hp2_arready, m_axi_hp2_awready, m_axi_hp2_wready,
    input  wire                       m_axi_hp2_rvalid, m_axi_hp2_rlast, m_axi_hp2_bvalid,
    input  wire [5:0]                 m_axi_hp2_rid, m_axi_hp2_bid,
    input  wire [1:0]                 m_axi_hp2_rresp, m_axi_hp2_bresp,
    input  wire [8*`QC_BUS_BYTES-1:0] m_axi_hp2_rdata,

    (* X_INTERFACE_PARAMETER = `QC_HP_PARAMETERS *)
    output wire                       m_axi_hp3_arvalid,
    output wire                       m_axi_hp3_awvalid, m_axi_hp3_wvalid, m_axi_hp3_wlast,
    output wire                       m_axi_hp3_rready, m_axi_hp3_bready,
    output wire [5:0]                 m_axi_hp3_arid, m_axi_hp3_awid,
    output wire [31:0]                m_axi_hp3_araddr, m_axi_hp3_awaddr,
    output wire [`QC_LEN_BITS-1:0]    m_axi_hp3_arlen, m_axi_hp3_awlen,
    output wire [`QC_LOCK_BITS-1:0]   m_axi_hp3_arlock, m_axi_hp3_awlock,
    output wire [1:0]                 m_axi_hp3_arburst, m_axi_hp3_awburst,
    output wire [2:0]                 m_axi_hp3_arsize, m_axi_hp3_awsize,
    output wire [2:0]                 m_axi_hp3_arprot, m_axi_hp3_awprot,
    output wire [3:0]                 m_axi_hp3_arcache, m_axi_hp3_awcache,
    output wire [3:0]                 m_axi_hp3_arqos, m_axi_hp3_awqos,
    output wire [8*`QC_BUS_BYTES-1:0] m_axi_hp3_wdata,
    output wire [`QC_BUS_BYTES-1:0]   m_axi_hp3_wstrb,
    input  wire                       m_axi_hp3_arready, m_axi_hp3_awready, m_axi_hp3_wready,
    input  wire                       m_axi_hp3_rvalid, m_axi_hp3_rlast, m_axi_hp3_bvalid,
    input  wire [5:0]                 m_axi_hp3_rid, m_axi_hp3_bid,
    input  wire [1:0]                 m_axi_hp3_rresp, m_axi_hp3_bresp,
    input  wire [8*`QC_BUS_BYTES-1:0] m_axi_hp3_rdata,

`ifdef QC_ZYNQ7000
    output wire [5:0]                 m_axi_hp0_wid, m_axi_hp1_wid, m_axi_hp2_wid, m_axi_hp3_wid,
`endif

    (* X_INTERFACE_INFO = "xilinx.com:signal:interrupt:1.0 irq INTERRUPT" *)
    (* X_INTERFACE_PARAMETER = "SENSITIVITY LEVEL_HIGH" *)
    output wire                       irq
);
    localparam [2:0] SIZE     = `QC_BUS_BYTES == 16 ? 3'd4 : 3'd3;
    localparam [1:0] INCR     = 2'b01;
    localparam [3:0] BUFFERED = 4'b0011;

    assign {m_axi_hp3_arsize, m_axi_hp2_arsize, m_axi_hp1_arsize, m_axi_hp0_arsize} = {4{SIZE}};
    assign {m_axi_hp3_arburst, m_axi_hp2_arburst, m_axi_hp1_arburst, m_axi_hp0_arburst} = {4{INCR}};
    assign {m_axi_hp3_arcache, m_axi_hp2_arcache, m_axi_hp1_arcache, m_axi_hp0_arcache} = {4{BUFFERED}};
    assign {m_axi_hp3_arlock, m_axi_hp2_arlock, m_axi_hp1_arlock, m_axi_hp0_arlock} = 0;
    assign {m_axi_hp3_arprot, m_axi_hp2_arprot, m_axi_hp1_arprot, m_axi_hp0_arprot} = 0;
    assign {m_axi_hp3_arqos, m_axi_hp2_arqos, m_axi_hp1_arqos, m_axi_hp0_arqos} = 0;
    assign {m_axi_hp3_awsize, m_axi_hp2_awsize, m_axi_hp1_awsize, m_axi_hp0_awsize} = {4{SIZE}};
    assign {m_axi_hp3_awburst, m_axi_hp2_awburst, m_axi_hp1_awburst, m_axi_hp0_awburst} = {4{INCR}};
    assign {m_axi_hp3_awcache, m_axi_hp2_awcache, m_axi_hp1_awcache, m_axi_hp0_awcache} = {4{BUFFERED}};
    assign {m_axi_hp3_awlock, m_axi_hp2_awlock, m_axi_hp1_awlock, m_axi_hp0_awlock} = 0;
    assign {m_axi_hp3_awprot, m_axi_hp2_awprot, m_axi_hp1_awprot, m_axi_hp0_awprot} = 0;
    assign {m_axi_hp3_awqos, m_axi_hp2_awqos, m_axi_hp1_awqos, m_axi_hp0_awqos} = 0;
    assign {m_axi_hp3_wstrb, m_axi_hp2_wstrb, m_axi_hp1_wstrb, m_axi_hp0_wstrb} = {4 * `QC_BUS_BYTES{1'b1}};

    wire [15:0] arlen, awlen;
    assign m_axi_hp0_arlen = {{(`QC_LEN_BITS - 4){1'b0}}, arlen[3:0]};
    assign m_axi_hp1_arlen = {{(`QC_LEN_BITS - 4){1'b0}}, arlen[7:4]};
    assign m_axi_hp2_arlen = {{(`QC_LEN_BITS - 4){1'b0}}, arlen[11:8]};
    assign m_axi_hp3_arlen = {{(`QC_LEN_BITS - 4){1'b0}}, arlen[15:12]};
    assign m_axi_hp0_awlen = {{(`QC_LEN_BITS - 4){1'b0}}, awlen[3:0]};
    assign m_axi_hp1_awlen = {{(`QC_LEN_BITS - 4){1'b0}}, awlen[7:4]};
    assign m_axi_hp2_awlen = {{(`QC_LEN_BITS - 4){1'b0}}, awlen[11:8]};
    assign m_axi_hp3_awlen = {{(`QC_LEN_BITS - 4){1'b0}}, awlen[15:12]};

`ifdef QC_ZYNQ7000
    assign {m_axi_hp3_wid, m_axi_hp2_wid, m_axi_hp1_wid, m_axi_hp0_wid} =
           {m_axi_hp3_awid, m_axi_hp2_awid, m_axi_hp1_awid, m_axi_hp0_awid};
`endif

    (* MAX_FANOUT = 256 *) reg rst = 1;
    always @(posedge clk) rst <= !resetn;

    qc_overlay #(
        .TARGET_CODE(`QC_TARGET_CODE), .LANES(`QC_LANES), .BANK_WORDS(`QC_BANK_WORDS),
        .WEIGHT_ROWS(`QC_WEIGHT_ROWS), .BUS_BYTES(`QC_BUS_BYTES), .PROFILE_SLOTS(`QC_PROFILE_SLOTS),
        .VIDEO(`QC_VIDEO)
    ) overlay (
        .clk(clk), .clk2x(clk2x), .rst(rst), .irq(irq),

        .s_axi_awaddr(s_axi_awaddr), .s_axi_awvalid(s_axi_awvalid), .s_axi_awready(s_axi_awready),
        .s_axi_wdata(s_axi_wdata), .s_axi_wvalid(s_axi_wvalid), .s_axi_wready(s_axi_wready),
        .s_axi_bresp(s_axi_bresp), .s_axi_bvalid(s_axi_bvalid), .s_axi_bready(s_axi_bready),
        .s_axi_araddr(s_axi_araddr), .s_axi_arvalid(s_axi_arvalid), .s_axi_arready(s_axi_arready),
        .s_axi_rdata(s_axi_rdata), .s_axi_rresp(s_axi_rresp), .s_axi_rvalid(s_axi_rvalid),
        .s_axi_rready(s_axi_rready),

        .m_axi_arid({m_axi_hp3_arid, m_axi_hp2_arid, m_axi_hp1_arid, m_axi_hp0_arid}),
        .m_axi_araddr({m_axi_hp3_araddr, m_axi_hp2_araddr, m_axi_hp1_araddr, m_axi_hp0_araddr}),
        .m_axi_arlen(arlen),
        .m_axi_arvalid({m_axi_hp3_arvalid, m_axi_hp2_arvalid, m_axi_hp1_arvalid, m_axi_hp0_arvalid}),
        .m_axi_arready({m_axi_hp3_arready, m_axi_hp2_arready, m_axi_hp1_arready, m_axi_hp0_arready}),
        .m_axi_rid({m_axi_hp3_rid, m_axi_hp2_rid, m_axi_hp1_rid, m_axi_hp0_rid}),
        .m_axi_rdata({m_axi_hp3_rdata, m_axi_hp2_rdata, m_axi_hp1_rdata, m_axi_hp0_rdata}),
        .m_axi_rresp({m_axi_hp3_rresp, m_axi_hp2_rresp, m_axi_hp1_rresp, m_axi_hp0_rresp}),
        .m_axi_rlast({m_axi_hp3_rlast, m_axi_hp2_rlast, m_axi_hp1_rlast, m_axi_hp0_rlast}),
        .m_axi_rvalid({m_axi_hp3_rvalid, m_axi_hp2_rvalid, m_axi_hp1_rvalid, m_axi_hp0_rvalid}),
        .m_axi_rready({m_axi_hp3_rready, m_axi_hp2_rready, m_axi_hp1_rready, m_axi_hp0_rready}),
        .m_axi_awid({m_axi_hp3_awid, m_axi_hp2_awid, m_axi_hp1_awid, m_axi_hp0_awid}),
        .m_axi_awaddr({m_axi_hp3_awaddr, m_axi_hp2_awaddr, m_axi_hp1_awaddr, m_axi_hp0_awaddr}),
        .m_axi_awlen(awlen),
        .m_axi_awvalid({m_axi_hp3_awvalid, m_axi_hp2_awvalid, m_axi_hp1_awvalid, m_axi_hp0_awvalid}),
        .m_axi_awready({m_axi_hp3_awready, m_axi_hp2_awready, m_axi_hp1_awready, m_axi_hp0_awready}),
        .m_axi_wdata({m_axi_hp3_wdata, m_axi_hp2_wdata, m_axi_hp1_wdata, m_axi_hp0_wdata}),
        .m_axi_wlast({m_axi_hp3_wlast, m_axi_hp2_wlast, m_axi_hp1_wlast, m_axi_hp0_wlast}),
        .m_axi_wvalid({m_axi_hp3_wvalid, m_axi_hp2_wvalid, m_axi_hp1_wvalid, m_axi_hp0_wvalid}),
        .m_axi_wready({m_axi_hp3_wready, m_axi_hp2_wready, m_axi_hp1_wready, m_axi_hp0_wready}),
        .m_axi_bid({m_axi_hp3_bid, m_axi_hp2_bid, m_axi_hp1_bid, m_axi_hp0_bid}),
        .m_axi_bresp({m_axi_hp3_bresp, m_axi_hp2_bresp, m_axi_hp1_bresp, m_axi_hp0_bresp}),
        .m_axi_bvalid({m_axi_hp3_bvalid, m_axi_hp2_bvalid, m_axi_hp1_bvalid, m_axi_hp0_bvalid}),
        .m_axi_bready({m_axi_hp3_bready, m_axi_hp2_bready, m_axi_hp1_bready, m_axi_hp0_bready})
    );
endmodule

`default_nettype wire
