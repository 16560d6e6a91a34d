#!/usr/bin/env bash
# Teaches an archive and classifies an image: curl.sh URL MODEL task.zip photo.jpg
set -euo pipefail
model="$1/v1/models/$2"
api() { curl -sS --fail-with-body -H "Authorization: Bearer ${COEN_API_KEY:-}" "$@"; }

id=$(api --data-binary "@$3" "$model/tasks" | cut -d'"' -f4)
while api "$model/tasks/$id" | grep -E '"state":"(queued|running)"' > /dev/null; do sleep 0.5; done
api --data-binary "@$4" "$model/classify?top_k=3"
