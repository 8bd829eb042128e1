# docker buildx build --platform linux/amd64,linux/arm64 --tag <your registry>/azscale:0.1.0 --push .
FROM --platform=$BUILDPLATFORM rust:1.95-bookworm AS build
ARG TARGETARCH
WORKDIR /src
COPY . .
RUN deploy/build-root.sh "$TARGETARCH" /out

FROM scratch
COPY --from=build /out /
USER 65532:65532
ENTRYPOINT ["/azscale"]
CMD ["serve"]
