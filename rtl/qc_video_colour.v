// YUV with two bits of fraction to 8-bit RGB, five cycles later. quantizer/video.py gives the arithmetic.
`default_nettype none
`include "qc_isa.vh"

module qc_video_colour (
    input  wire        clk,
    input  wire        bt709,
    input  wire        full_range,
    input  wire [29:0] yuv,        // {V, U, Y}
    output reg  [23:0] rgb         // {B, G, R}
);
    reg        [39:0] gains;
    reg signed [10:0] red_v, green_u, green_v, blue_u;
    reg signed [9:0]  u_1, v_1;
    reg signed [21:0] y_1, coarse_2, fine_2, luma_3, red_2, green_u_2, green_v_2, blue_2;
    reg signed [21:0] red_3, green_u_3, green_v_3, blue_3, red_4, green_4, blue_4;

    function [7:0] level(input [21:0] sum);
        level = sum[21] ? 8'd0 : sum[20:18] != 0 ? 8'd255 : sum[17:10];
    endfunction

    always @* begin
        case ({bt709, full_range})
            2'b00: gains = `QC_CHROMA_GAINS_BT601_LIMITED;
            2'b01: gains = `QC_CHROMA_GAINS_BT601_FULL;
            2'b10: gains = `QC_CHROMA_GAINS_BT709_LIMITED;
            2'b11: gains = `QC_CHROMA_GAINS_BT709_FULL;
        endcase
    end

    always @(posedge clk) begin
        red_v   <= {1'b0, gains[39:30]};
        green_u <= {1'b0, gains[29:20]};
        green_v <= {1'b0, gains[19:10]};
        blue_u  <= {1'b0, gains[9:0]};

        y_1 <= {12'd0, yuv[9:0]} - (full_range ? 22'd0 : 22'd64);
        u_1 <= {!yuv[19], yuv[18:10]};
        v_1 <= {!yuv[29], yuv[28:20]};

        // The limited range's luma gain is 256 + 32 + 8 + 2.
        coarse_2  <= (y_1 <<< 8) + (full_range ? 22'sd0 : y_1 <<< 5);
        fine_2    <= full_range ? 22'sd512 : (y_1 <<< 3) + (y_1 <<< 1) + 22'sd512;
        red_2     <= red_v * v_1;
        green_u_2 <= green_u * u_1;
        green_v_2 <= green_v * v_1;
        blue_2    <= blue_u * u_1;

        luma_3    <= coarse_2 + fine_2;
        red_3     <= red_2;
        green_u_3 <= green_u_2;
        green_v_3 <= green_v_2;
        blue_3    <= blue_2;

        red_4   <= luma_3 + red_3;
        green_4 <= luma_3 - green_u_3 - green_v_3;
        blue_4  <= luma_3 + blue_3;

        rgb <= {level(blue_4), level(green_4), level(red_4)};
    end
endmodule

`default_nettype wire
