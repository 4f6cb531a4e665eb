# Publishes a tag such as v0.1.0 to the repository's own registry and releases page.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: write
  packages: write
  # For keyless signing.
  id-token: write

jobs:
  release:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Check that the tag is the crate's version
        run: grep -qxF "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - name: Install the tools
        run: |
          sudo apt-get update
          sudo apt-get install -y binfmt-support buildah qemu-user-static
          tests/tools/get cosign helm syft
          echo "$HOME/.cache/zonal-csi/bin" >>"$GITHUB_PATH"
      - name: Make and push the release
        env:
          TOKEN: ${{ github.token }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          REGISTRY_AUTH_FILE=$HOME/.docker/config.json buildah unshare scripts/release "ghcr.io/${GITHUB_REPOSITORY_OWNER,,}"
      - name: Offer the files for download
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes dist/*/*
