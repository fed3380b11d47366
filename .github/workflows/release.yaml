# A tag vX.Y.Z publishes the image, the static binaries and the charts.
name: release

on:
  push:
    tags: ["v*"]

permissions: {}

env:
  # Set this repository variable to the host of GitHub's container registry.
  REGISTRY: ${{ vars.IMAGE_REGISTRY }}

jobs:
  build:
    strategy:
      matrix:
        include:
          - { arch: amd64, runner: ubuntu-24.04 }
          - { arch: arm64, runner: ubuntu-24.04-arm }
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
      packages: write
    env:
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Build the binary, and check it against the tag
        run: |
          docker build --target binary --output dist .
          test "$(dist/picket --version)" = "picket ${GITHUB_REF_NAME#v}"
          dist/picket demo
          tar -C dist -czf "picket-linux-$ARCH.tar.gz" picket
      - uses: docker/login-action@v3
        with:
          registry: ${{ env.REGISTRY }}
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - name: Build, try and push the image
        run: |
          image=$REGISTRY/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}-$ARCH
          docker build --tag "$image" .
          docker run --rm --user 0 --cap-drop ALL --cap-add NET_ADMIN \
            --volume "$PWD/config:/config:ro" "$image" intercept --config /config/accounts.yaml
          docker push "$image"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.arch }}
          path: picket-linux-*.tar.gz

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - uses: docker/login-action@v3
        with:
          registry: ${{ env.REGISTRY }}
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - uses: azure/setup-helm@v4
      - name: Join the images, and push charts that name the result
        run: |
          image=$REGISTRY/${GITHUB_REPOSITORY,,} version=${GITHUB_REF_NAME#v}
          docker buildx imagetools create --tag "$image:$version" "$image:$version"-{amd64,arm64}
          sed -i "s|^  repository: picket$|  repository: $image|" charts/picket-lib/values.yaml
          helm package --destination dist charts/*
          for chart in dist/*.tgz; do helm push "$chart" "oci://$image/charts"; done
      - name: Make the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          (cd dist && sha256sum -- * >../SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" --generate-notes dist/* SHA256SUMS
