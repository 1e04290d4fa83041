"""Compiles a face embedder shaped like VIPLFaceNet for the ZCU102 at 16 bits, and compares it with FP32."""

from examples import steps


def main() -> None:
    parser = steps.new_parser(__doc__, "face_embedder")
    steps.add_data_options(parser)
    arguments = parser.parse_args()

    model, compiled = steps.save_seeded("viplfacenet", arguments.output), arguments.output / "compiled"
    settings = ("--target", "zcu102", "--precision", "int16", "--classes", "none")
    steps.qcompile(*model, *settings, *steps.data_flags(arguments), "-o", compiled)
    features = arguments.output / "features.npz"
    steps.qcompile("run", compiled, steps.PHOTOS / "astronaut.jpg", "--on", "rtl", "--save", features)


if __name__ == "__main__":
    main()
