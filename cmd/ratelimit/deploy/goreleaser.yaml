# "make release" builds everything into bin/dist, and publishes nothing. Paths are from the top of the repository.
version: 2
project_name: ratelimit
dist: bin/dist

snapshot:
  version_template: "{{ .Env.VERSION }}"

builds:
  - dir: cmd/ratelimit
    env: [CGO_ENABLED=0]
    flags: [-trimpath]
    ldflags: [-s -w]
    mod_timestamp: "{{ .CommitTimestamp }}"
    goos: [linux, darwin, windows]
    goarch: [amd64, arm64]

archives:
  - files:
      - LICENSE
      - CHANGELOG.md
      - README.md
      - docs/*
      - {src: cmd/ratelimit/proxies/*, dst: cmd/ratelimit/proxies}
    format_overrides:
      - {goos: windows, formats: [zip]}

checksum:
  name_template: checksums.txt

nfpms:
  - formats: [deb]
    file_name_template: "{{ .ConventionalFileName }}"
    maintainer: The ratelimit project
    homepage: https://github.com/ratelimit/ratelimit
    license: MIT
    section: web
    description: |-
      Rate limits and quotas in front of any HTTP application
      A reverse proxy or forward-auth service that limits callers by address,
      API key or session. Instances share their counts through Redis,
      Memcached or SQL.
    dependencies: [passwd]
    recommends: [ca-certificates]
    contents:
      - {src: cmd/ratelimit/deploy/ratelimit.service, dst: /lib/systemd/system/ratelimit.service, file_info: {mode: 0644}}
      - {src: cmd/ratelimit/deploy/ratelimit.yaml, dst: /etc/ratelimit/ratelimit.yaml, type: config|noreplace, file_info: {mode: 0644}}
      - {src: cmd/ratelimit/deploy/env, dst: /etc/ratelimit/env, type: config|noreplace, file_info: {mode: 0600}}
      - {src: cmd/ratelimit/proxies/*, dst: /usr/share/doc/ratelimit/examples, file_info: {mode: 0644}}
      - {src: LICENSE, dst: /usr/share/doc/ratelimit/copyright, file_info: {mode: 0644}}
    scripts:
      postinstall: cmd/ratelimit/deploy/postinst
      preremove: cmd/ratelimit/deploy/prerm

release:
  github: {owner: ratelimit, name: ratelimit}
  draft: true

changelog:
  disable: true # CHANGELOG.md is the one for users.
