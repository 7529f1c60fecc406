# From the top of the repository: docker build -f cmd/ratelimit/deploy/Dockerfile -t ratelimit:0.4.0 .
FROM golang:1.26-bookworm AS build
WORKDIR /src
COPY . .
RUN CGO_ENABLED=0 go -C cmd/ratelimit build -trimpath -buildvcs=false -ldflags='-s -w' -o /out/ratelimit . && mkdir /out/state

# The time zones are compiled into the command.
FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/ratelimit /usr/bin/ratelimit
COPY --from=build --chown=65532:65532 /out/state /var/lib/ratelimit
USER 65532:65532
ENV PATH=/usr/bin STATE_DIRECTORY=/var/lib/ratelimit
VOLUME /var/lib/ratelimit
EXPOSE 8080
ENTRYPOINT ["ratelimit"]
CMD ["serve", "--listen", ":8080", "--config", "/etc/ratelimit/ratelimit.yaml"]
