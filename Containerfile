# The computer's image. `tieline computer up` builds it; by hand, from a folder that holds the tieline-computer program:
#   podman build --file Containerfile --tag tieline-computer target/release
ARG BASE=debian:trixie-slim
FROM ${BASE}

RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        at-spi2-core bzip2 ca-certificates chromium curl dbus-bin dbus-daemon dbus-session-bus-common file fonts-dejavu-core \
        fonts-noto-cjk fonts-noto-color-emoji git gnome-keyring jq libgl1-mesa-dri libsecret-tools nix-bin openbox procps \
        python3 ripgrep tzdata unzip wget xterm xvfb xz-utils zenity zip \
    && rm -rf /var/lib/apt /var/cache/apt \
    && dpkg --purge --force-all apt \
    # A program with a file capability cannot start when all are dropped, and a copy has none.
    && cp /usr/bin/gnome-keyring-daemon /tmp/keyring && mv /tmp/keyring /usr/bin/gnome-keyring-daemon \
    && find / -xdev -type f -perm /6000 -exec chmod a-s {} + \
    && dbus-uuidgen > /etc/machine-id \
    && install --directory --mode=1777 /tmp/.X11-unix \
    && useradd --uid 1000 --create-home --shell /bin/bash agent \
    && install --directory --owner=agent --mode=700 /var/lib/tieline-computer \
    # Nix runs as the agent with no daemon. Its sandbox needs namespaces, which a container with no capabilities lacks.
    # Without /nix/var/nix, newer versions make a store elsewhere, whose programs cannot run.
    && install --directory --owner=agent --group=agent /nix /nix/var /nix/var/nix \
    && mkdir --parents /etc/nix \
    && printf '%s\n' 'experimental-features = nix-command flakes' 'sandbox = false' 'build-users-group =' > /etc/nix/nix.conf

# A task's computer runs as the user who owns its worktree, in the agent's group.
RUN chmod --recursive g=u /home/agent /var/lib/tieline-computer /nix

COPY tieline-computer /usr/local/bin/tieline-computer
USER 1000:1000
WORKDIR /home/agent
# There is no FUSE to mount an AppImage with.
ENV APPIMAGE_EXTRACT_AND_RUN=1
ENV HOME=/home/agent USER=agent TZ=UTC TIELINE_COMPUTER_PRIVATE=/var/lib/tieline-computer/own
EXPOSE 8787
ENTRYPOINT ["/usr/local/bin/tieline-computer"]
