# A tag such as v0.1.0 publishes archives, the shell installer, the npm packages and both images. It needs the secret NPM_TOKEN.
name: Release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
defaults:
  run:
    shell: bash

jobs:
  build:
    strategy:
      matrix:
        # The oldest Linux, for its glibc.
        runner: [ubuntu-22.04, ubuntu-22.04-arm, macos-15, macos-15-intel, windows-2025]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 24
      - name: Build
        run: |
          rustup update stable --no-self-update
          TIELINE_RELEASE_IMAGE="ghcr.io/$(tr '[:upper:]' '[:lower:]' <<<"$GITHUB_REPOSITORY")-computer:${GITHUB_REF_NAME#v}"
          export TIELINE_RELEASE_IMAGE
          packages=(--package tieline)
          [ "$RUNNER_OS" != Linux ] || packages+=(--package tieline-computer)
          cargo build --release --locked "${packages[@]}"
      - name: Try it
        run: |
          test "$(target/release/tieline --version)" = "tieline ${GITHUB_REF_NAME#v}"
          scripts/smoke target/release/tieline
          [ "$RUNNER_OS" = Windows ] || target/release/tieline demo </dev/null
      - run: RELEASE_URL="$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/$GITHUB_REF_NAME" scripts/package
      # Every system makes the same installer and the same picking package, so one copy of each is kept.
      - if: matrix.runner != 'ubuntu-22.04'
        run: rm target/dist/install.sh "target/dist/tieline-${GITHUB_REF_NAME#v}.tgz"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: target/dist

  images:
    needs: build
    strategy:
      matrix:
        include:
          - { runner: ubuntu-22.04, arch: amd64 }
          - { runner: ubuntu-22.04-arm, arch: arm64 }
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
      packages: write
    env:
      ARCH: ${{ matrix.arch }}
      TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          name: ${{ matrix.runner }}
      - run: |
          tar --strip-components=1 -xzf tieline-linux-*.tar.gz
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          image="ghcr.io/${GITHUB_REPOSITORY,,}" tag="${GITHUB_REF_NAME#v}-$ARCH"
          docker build --push --file deploy/Containerfile --tag "$image:$tag" bin
          docker build --push --file Containerfile --tag "$image-computer:$tag" bin

  publish:
    needs: images
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - uses: actions/setup-node@v4
        with:
          node-version: 24
          registry-url: https://registry.npmjs.org
      - name: Join each image's two architectures
        env:
          TOKEN: ${{ github.token }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          for image in "ghcr.io/${GITHUB_REPOSITORY,,}"{,-computer}; do
            version="$image:${GITHUB_REF_NAME#v}"
            docker buildx imagetools create --tag "$version" --tag "$image:latest" "$version-amd64" "$version-arm64"
          done
      - name: Publish the archives
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --generate-notes ./*.tar.gz ./*.sha256 install.sh
      - name: Publish to npm, with the picking package last
        env:
          NODE_AUTH_TOKEN: ${{ secrets.NPM_TOKEN }}
        run: |
          for package in ./tieline-[a-z]*.tgz "./tieline-${GITHUB_REF_NAME#v}.tgz"; do
            npm publish "$package"
          done
