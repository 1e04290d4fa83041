# Sourced by the other scripts, from the root of the checkout.

YOSYS_VERSION=0.69  # the logic-depth limits are set for this release's mapper

say() { printf '== %s\n' "$*" >&2; }

# Installs the checkout, with an extra, into the active virtual environment or else into .venv.
install_package() {
    local python=python$(cat .python-version)
    if python3 -c 'import sys; sys.exit(sys.prefix != sys.base_prefix)'; then
        if [ ! -x ".venv/bin/$python" ] && ! "$python" -m venv --clear .venv; then
            say "qcompile needs $python with its venv module: onnxruntime has no build for later releases yet"
            exit 1
        fi
        PATH=$PWD/.venv/bin:$PATH
    fi
    prefix=$(python3 -c 'import sys; print(sys.prefix)')

    local stamp=$prefix/.qcompile-$1 wanted
    wanted="$PWD $(cksum < pyproject.toml)"
    if [ ! -f "$stamp" ] || [ "$(cat "$stamp")" != "$wanted" ]; then
        say "Installing qcompile into $prefix. With PyTorch, the first time takes some minutes."
        python3 -m pip install --disable-pip-version-check --editable ".[$1]" |
            sed -n '/^ *\(Downloading\|Installing collected\)/p'
        rm -f "$prefix"/.qcompile-*
        echo "$wanted" > "$stamp"
    fi
}

# Debian 12's Yosys is too old, so take conda-forge's. Only the one program goes on the PATH.
install_yosys() {
    case $(yosys -V 2>/dev/null) in "Yosys $YOSYS_VERSION"*) return ;; esac
    local conda
    if ! conda=$(command -v micromamba || command -v mamba || command -v conda); then
        say "Without micromamba, mamba or conda, Yosys $YOSYS_VERSION cannot be installed. Another release maps"
        say "differently, and may fail the tests of logic depth."
        return
    fi
    if [ ! -x .tools/yosys-$YOSYS_VERSION/bin/yosys ]; then
        say "Installing Yosys $YOSYS_VERSION into .tools"
        "$conda" create --quiet --yes --prefix "$PWD/.tools/yosys-$YOSYS_VERSION" \
            --override-channels --channel conda-forge "yosys=$YOSYS_VERSION"
    fi
    ln -sf "$PWD/.tools/yosys-$YOSYS_VERSION/bin/yosys" "$prefix/bin/yosys"
    hash -r
}

install_debian_packages() {
    local packages library sudo=
    packages=$(python3 -c 'from qcompile.sim.programs import missing_packages; print(*missing_packages())')
    if command -v dpkg >/dev/null; then  # a cross compiler can be there without its C library
        for library in libnewlib-arm-none-eabi picolibc-aarch64-linux-gnu; do
            dpkg --status $library >/dev/null 2>&1 || packages="$packages $library"
        done
    fi
    [ -n "$packages" ] || return 0
    [ "$(id -u)" = 0 ] || sudo=sudo
    say "Installing the Debian packages $packages"
    if ! { $sudo apt-get update -qq &&
           $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $packages >/dev/null; }
    then
        say "That needs apt-get and root. Install their programs another way, then run this again."
        exit 1
    fi
}

set_up_for_tests() {
    install_package test
    install_yosys
    install_debian_packages
}
