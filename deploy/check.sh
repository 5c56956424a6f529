#!/usr/bin/env bash
# Checks the deployment files without running them. Needs hadolint, docker-compose, kubectl and kubernetes-validate.
set -euo pipefail
cd "$(dirname "$0")/.."

# DL3006 wants a tag on ${BASE_IMAGE}, whose default has one. DL3008 would tie binutils to one base.
# DL3059 would merge steps that may fail apart.
hadolint --ignore DL3006 --ignore DL3008 --ignore DL3059 Dockerfile

docker-compose config --quiet
docker-compose --profile gpu --profile replicas config --quiet

rendered=$(mktemp -d)
trap 'rm -r "$rendered"' EXIT
for overlay in base gpu; do
  kubectl kustomize "deploy/kubernetes/$overlay" >"$rendered/$overlay.yaml"
  kubernetes-validate --strict "$rendered/$overlay.yaml"
done
