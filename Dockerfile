# An image with the `regie` binary. Untested: this file has not been built under Docker.

FROM rust:1-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --profile dist --locked --bin regie

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home regie
COPY --from=build /src/target/dist/regie /usr/local/bin/
USER regie
WORKDIR /home/regie
ENTRYPOINT ["regie"]
