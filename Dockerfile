FROM rust:1-bookworm AS build
WORKDIR /src
COPY . .
# Naming the target keeps the static flag away from build scripts and macros.
RUN target=$(rustc --print host-tuple) \
    && RUSTFLAGS="-C target-feature=+crt-static" cargo build --locked --release --target "$target" \
    && cp "target/$target/release/picket" /picket

# The binary alone: docker build --target binary --output dist .
FROM scratch AS binary
COPY --from=build /picket /picket

# Alpine brings nft for `picket intercept`, the CA certificates, and the cp and sh of the charts.
FROM alpine:3.22
RUN apk add --no-cache nftables
COPY --from=build /picket /usr/local/bin/picket
USER 7410:7410
ENTRYPOINT ["/usr/local/bin/picket"]
