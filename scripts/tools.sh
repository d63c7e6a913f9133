# shellcheck shell=bash
# Finds or installs what the tests and benchmarks need. Sourced from the repository's root.

TOOLS="$PWD/target/tools"
export PATH="$TOOLS/node/bin:$PATH"

missing() {
    echo "This needs $1. $2" >&2
    exit 1
}

# debian PACKAGE...: installs the packages that are not there, when it may.
debian() {
    local package wanted=() sudo=()
    for package in "$@"; do
        dpkg-query --show --showformat='${Status}' "$package" 2>/dev/null | grep --quiet 'ok installed' || wanted+=("$package")
    done
    [ ${#wanted[@]} -gt 0 ] || return 0
    [ "$(id -u)" = 0 ] || sudo=(sudo --non-interactive)
    if ! { "${sudo[@]}" apt-get update -qq &&
        "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${wanted[@]}"; } >/dev/null; then
        missing "Debian's ${wanted[*]}" "Run: sudo apt-get install ${wanted[*]}"
    fi
}

# conda NAME SPEC...: installs programs from conda-forge into target/tools/NAME.
conda() {
    command -v micromamba >/dev/null || missing "$2" "Install it, or install micromamba and this script will."
    micromamba create --yes --quiet --prefix "$TOOLS/$1" --channel conda-forge "${@:2}"
    hash -r
}

# The real coding agents and the tests need a newer Node.js than Debian has.
node_packages() {
    node --eval 'process.exit(+(parseInt(process.versions.node) < 24))' 2>/dev/null || conda node nodejs=24
    [ node_modules/.package-lock.json -nt package-lock.json ] || npm ci --no-audit --no-fund --loglevel=error
}

powershell() {
    command -v pwsh >/dev/null && return
    [ -x "$TOOLS/powershell/bin/pwsh" ] || conda powershell powershell
    export PATH="$PATH:$TOOLS/powershell/bin"
}

# A program from conda-forge whose package has its name, unless it is installed.
conda_program() {
    command -v "$1" >/dev/null && return
    [ -x "$TOOLS/$1/bin/$1" ] || conda "$1" "$1"
    export PATH="$PATH:$TOOLS/$1/bin"
}

# 600 MB, so it is not among the packages that the linters need.
openclaw_package() {
    local version=2026.9.6
    [ -x "$TOOLS/openclaw-$version/node_modules/.bin/openclaw" ] ||
        npm install --prefix "$TOOLS/openclaw-$version" --ignore-scripts --omit=optional --no-audit --no-fund --loglevel=error "openclaw@$version"
    export PATH="$PATH:$TOOLS/openclaw-$version/node_modules/.bin"
}

desktop() {
    debian xvfb openbox dbus-daemon dbus-session-bus-common at-spi2-core gnome-keyring libsecret-tools libgl1-mesa-dri \
        fonts-dejavu-core fonts-noto-cjk fonts-noto-color-emoji python3-gi gir1.2-gtk-3.0 zenity procps tzdata chromium iproute2 xterm \
        nix-bin
}

# A Debian base image made from packages, so that no image registry is needed.
base_image() {
    debian podman runc mmdebstrap netavark iptables
    mkdir -p "$TOOLS"
    export CONTAINERS_CONF="$TOOLS/containers.conf" TIELINE_TEST_BASE=localhost/tieline-test-base
    # Podman's own runtime and limits do not work on every machine that runs tests.
    printf '%s\n' '[engine]' 'runtime = "runc"' '[containers]' \
        'default_ulimits = ["nofile=16384:16384", "nproc=16384:16384"]' >"$CONTAINERS_CONF"
    podman image exists "$TIELINE_TEST_BASE" && return
    # shellcheck source=/dev/null
    mmdebstrap --quiet --variant=minbase "$(source /etc/os-release && echo "$VERSION_CODENAME")" |
        podman import --quiet - "$TIELINE_TEST_BASE" >/dev/null
}

kubernetes() {
    [ -x "$TOOLS/kubernetes/bin/kube-apiserver" ] || conda kubernetes kubernetes-server kubernetes-client etcd
    export PATH="$PATH:$TOOLS/kubernetes/bin"
}

postgres_programs() {
    compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null || debian postgresql
    TIELINE_TEST_POSTGRES_BIN=$(printf '%s\n' /usr/lib/postgresql/*/bin | sort --version-sort | tail -n 1)
    export TIELINE_TEST_POSTGRES_BIN
}

# Starts a PostgreSQL that only this script's children know of, and stops it when the script ends.
private_postgres() {
    [ -z "${PG_FOLDER:-}" ] || return 0
    postgres_programs
    PG_FOLDER=$(mktemp --directory)
    PG_AS=()
    # PostgreSQL refuses to run as root.
    if [ "$(id -u)" = 0 ]; then
        chown nobody "$PG_FOLDER"
        PG_AS=(runuser --user nobody --)
    fi
    trap 'postgres_program pg_ctl stop --mode immediate || true; rm -rf "$PG_FOLDER"' EXIT
    postgres_program initdb --username tieline --auth trust --encoding UTF8 --no-locale --no-sync
    postgres_program pg_ctl start --log "$PG_FOLDER/log" --options "-c listen_addresses='' -c max_connections=300 -k $PG_FOLDER"
    export TIELINE_TEST_POSTGRES="postgres://tieline@localhost/postgres?host=$PG_FOLDER"
}

postgres_program() {
    (cd "$PG_FOLDER" && "${PG_AS[@]}" "$TIELINE_TEST_POSTGRES_BIN/$1" --pgdata "$PG_FOLDER/data" "${@:2}" >/dev/null)
}

# Toolchains that work from any home, which those of rustup and nvm do not.
field_toolchains() {
    [ -x "$TOOLS/field/bin/node" ] || conda field nodejs=24 rust uv
}
