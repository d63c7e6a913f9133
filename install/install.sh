#!/bin/sh
# Installs a release of tieline on Linux or macOS, with its man pages and completions. It needs curl and tar, and no root.
#
#   TIELINE_PREFIX        where it goes [default: ~/.local]
#   TIELINE_RELEASE_URL   the folder that holds the archives [default: the release that this script came with]
set -eu
published=

fail() {
    echo "tieline was not installed: $1" >&2
    exit 1
}

# All is in a function, so a download of this script that is cut short does nothing.
main() {
    from=${TIELINE_RELEASE_URL:-$published} prefix=${TIELINE_PREFIX:-$HOME/.local}
    [ -n "$from" ] || fail "this copy belongs to no release; set TIELINE_RELEASE_URL to the folder that holds the archives"
    case $from in
        https://* | file://*) ;;
        *) fail "TIELINE_RELEASE_URL must start with https:// or file://" ;;
    esac
    case "$(uname -s) $(uname -m)" in
        "Linux x86_64") name=tieline-linux-x64 ;;
        "Linux aarch64" | "Linux arm64") name=tieline-linux-arm64 ;;
        "Darwin x86_64") name=tieline-darwin-x64 ;;
        "Darwin arm64") name=tieline-darwin-arm64 ;;
        *) fail "there is no archive for $(uname -sm); use npm on Windows, or build it with cargo" ;;
    esac

    mkdir -p "$prefix/bin" "$prefix/share" || fail "cannot write in $prefix; set TIELINE_PREFIX to another folder"
    # Beside its place, so that each program is replaced in one step, also while it runs.
    work=$(mktemp -d "$prefix/.tieline.XXXXXX")
    trap 'rm -rf "$work"' EXIT
    trap 'exit 1' INT TERM
    echo "Downloading $name" >&2
    for file in "$name.tar.gz" "$name.tar.gz.sha256"; do
        curl --fail --silent --show-error --location --proto-redir =https --retry 2 --output "$work/$file" "${from%/}/$file" ||
            fail "cannot download ${from%/}/$file"
    done
    if command -v sha256sum >/dev/null; then sum=$(sha256sum <"$work/$name.tar.gz"); else sum=$(shasum -a 256 <"$work/$name.tar.gz"); fi
    [ "${sum%% *}" = "$(cut -d ' ' -f 1 "$work/$name.tar.gz.sha256")" ] || fail "the archive does not match its checksum; try again"
    tar -C "$work" --no-same-owner -xzf "$work/$name.tar.gz"
    version=$("$work/$name/bin/tieline" --version) || fail "it does not run here (Linux needs glibc 2.35); build it with cargo"

    cp -R "$work/$name/share/." "$prefix/share"
    mv -f "$work/$name"/bin/* "$prefix/bin"
    echo "Installed $version in $prefix/bin. Try: tieline demo"
    case ":$PATH:" in
        *":$prefix/bin:"*) ;;
        *) echo "First put that folder on your PATH: export PATH=\"$prefix/bin:\$PATH\"" ;;
    esac
}

main
