#!/bin/sh
# Asks claude, codex and grok the same thing, and saves each one's screen to AGENT.txt.
# Usage: three-agents.sh PROMPT
set -eu
agents="claude codex grok"

for agent in $agents; do
    dpty new -d -n "ask-$agent" -l batch=ask -- "$agent" > /dev/null
done
trap 'ids=$(dpty ls -q -l batch=ask); dpty stop $ids; dpty forget $ids' EXIT

for agent in $agents; do
    dpty send "ask-$agent" -- "$1"
done
for agent in $agents; do
    dpty wait "ask-$agent" --activity idle --timeout 600
    dpty screen "ask-$agent" > "$agent.txt"
done
