# From the repository's root:
#   export HOST_USER="$(id -u):$(id -g)"
#   docker compose -f docker/compose.yaml run --rm cpu sweep configs/laptop.toml
#   docker compose -f docker/compose.yaml up tensorboard
name: bayes-ucbdqn

x-common: &common
  image: bayes-ucbdqn
  pull_policy: build
  build: &build
    context: ..
    dockerfile: docker/Dockerfile
  user: ${HOST_USER:-1000:1000}
  volumes: ["..:/workspace"]
  init: true
  stop_grace_period: 2m # for runs to save

services:
  cpu:
    <<: *common
    profiles: [cpu]

  cuda:
    <<: *common
    profiles: [cuda]
    image: bayes-ucbdqn:cuda
    build:
      <<: *build
      args:
        TORCH_INDEX: https://pypi.org/simple
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: all, capabilities: [gpu] }

  tensorboard:
    <<: *common
    volumes: ["..:/workspace:ro"]
    entrypoint: [tensorboard, --logdir, runs, --host, 0.0.0.0]
    ports: ["127.0.0.1:6006:6006"] # it has no login, so only this machine may reach it
