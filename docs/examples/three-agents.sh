#!/bin/sh
# Asks claude, codex and grok the same thing at once, and saves each one's whole reply to AGENT.txt.
# Usage: three-agents.sh PROMPT
set -eu
prompt=$1 sessions="" asks="" status=0
trap 'if [ -n "$sessions" ]; then dpty stop $sessions; dpty forget $sessions; fi' EXIT
trap 'exit 130' INT TERM

for agent in claude codex grok; do
    session=$(dpty new -d -- "$agent")
    sessions="$sessions $session"
    dpty ask "$session" --timeout 600 -- "$prompt" > "$agent.txt" &
    asks="$asks $!"
done
for ask in $asks; do
    wait "$ask" || status=$?
done
exit "$status"
