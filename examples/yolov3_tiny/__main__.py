"""Compiles YOLOv3-tiny at 416x416 for the Zynq-7020, in INT8 and at 16 bits, and profiles both on the RTL."""

from examples import steps


def main() -> None:
    parser = steps.new_parser(__doc__, "yolov3_tiny")
    steps.add_data_options(parser)
    arguments = parser.parse_args()

    model = steps.save_seeded("yolov3_tiny", arguments.output)
    settings = ("--target", "zynq7020", "--detect", "yolov3", "--fit", "letterbox")
    for precision in ("int8", "int16"):
        compiled = arguments.output / precision
        steps.qcompile(
            *model, *settings, *steps.data_flags(arguments), "--precision", precision, "-o", compiled
        )
        steps.qcompile("run", compiled, steps.PHOTOS / "astronaut.jpg", "--on", "rtl", "--profile")


if __name__ == "__main__":
    main()
