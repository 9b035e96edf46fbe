# A Bayesian ring of three synthetic plants, through a cloud that only relays.
#   docker compose up --build --detach && docker compose logs --follow submit
#   docker compose cp submit:/demo/run/report.html . && docker compose down --volumes
# All keys are made in one place and share one volume, which is fit for a demo only.
name: fedfault-ring

x-image: &image
  image: fedfault
  pull_policy: never
  init: true
  cap_drop: [ALL]
  volumes:
    - demo:/demo
    - ./federation.toml:/federation.toml:ro

x-host: &host
  <<: *image
  restart: unless-stopped
  depends_on:
    provision: {condition: service_completed_successfully}

x-health: &health
  interval: 30s
  timeout: 30s
  start_period: 120s

services:
  provision:
    <<: *image
    build: {context: ../.., dockerfile: docker/Dockerfile}
    entrypoint: [sh, -ec]
    command:
      - |
        test -d /demo/local || fedfault demo --out /demo/local
        fedfault provision /federation.toml --out /demo/kits --central-keys
    healthcheck: {disable: true}

  cloud:
    <<: *host
    command: [serve, /demo/kits/cloud]
    healthcheck: {<<: *health, test: [CMD, fedfault, status, /demo/kits/cloud]}

  plant-1:
    <<: *host
    command: [serve, /demo/kits/plant-1]
    healthcheck: {<<: *health, test: [CMD, fedfault, status, /demo/kits/plant-1]}

  plant-2:
    <<: *host
    command: [serve, /demo/kits/plant-2]
    healthcheck: {<<: *health, test: [CMD, fedfault, status, /demo/kits/plant-2]}

  plant-3:
    <<: *host
    command: [serve, /demo/kits/plant-3]
    healthcheck: {<<: *health, test: [CMD, fedfault, status, /demo/kits/plant-3]}

  submit:
    <<: *image
    network_mode: service:cloud  # the Control API listens on the cloud's loopback only
    depends_on:
      cloud: {condition: service_healthy}
    command: >-
      submit /demo/kits/cloud --out /demo/run --resume
      --strategy ring --set rounds=2
    healthcheck: {disable: true}

networks:
  default: {internal: true}

volumes:
  demo:
