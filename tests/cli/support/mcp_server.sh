#!/bin/sh
# An MCP server on standard input and output. It logs what it receives to mcp.log.
# With the argument `noisy`, it also writes what is no message to both of its outputs.
# While there is a file `down`, it exits at any message. Some words make a tool misbehave.

# Sets $value to that of the first field of this name, which must be a simple string or a number.
field() {
    value=${line#*\""$1"\":}
    value=${value%%[,\}]*}
}

send() {
    if [ "$mode" = noisy ]; then
        echo "Listening on standard input..."
        printf '%0200000d\n' 0 >&2
    fi
    printf '{"jsonrpc":"2.0","id":%s,%s}\n' "$id" "$1"
}

say() {
    send "\"result\":{\"content\":[{\"type\":\"text\",\"text\":$1}],\"isError\":${2:-false}}"
}

tool() {
    printf '{"name":"%s","description":"The %s tool.","inputSchema":%s}' "$1" "$1" \
        '{"type":"object","properties":{"word":{"type":"string"}}}'
}

# Reads and answers nothing more, until SIGTERM.
freeze() {
    trap 'echo terminated >>mcp.log; exit' TERM
    while sleep 0.1; do :; done
}

mode=$1
while IFS= read -r line; do
    printf '%s\n' "$line" >>mcp.log
    [ -e down ] && exit 1
    case $line in *'"id":'*) field id && id=$value ;; *) continue ;; esac
    case $line in
    *'"method":"initialize"'*)
        send '"result":{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"sh","version":"1"}}' ;;
    *'"cursor":"page-2"'*) send "\"result\":{\"tools\":[$(tool stall),$(tool quit),$(tool odd.name/here)]}" ;;
    *'"method":"tools/list"'*)
        send "\"result\":{\"tools\":[$(tool repeat),$(tool refuse),$(tool secrets)],\"nextCursor\":\"page-2\"}" ;;
    *'"word":"freeze"'*) freeze ;;
    *'"word":"slow"'*) sleep 2 && say '"at last"' ;;
    *'"word":"missing"'*) echo "LookupError with $GRANTED" >&2 && say '"no such thing"' true ;;
    *'"word":"lose"'*) echo "MemoryError with $GRANTED" >&2 && exit 1 ;;
    *'"word":"hang"'*) ;;
    *'"name":"repeat"'* | *'"name":"odd.name/here"'*) field word && say "$value" ;;
    *'"name":"refuse"'*) say '"out of stock"' true ;;
    *'"name":"secrets"'*) say "\"key=$MOCK_KEY granted=$GRANTED\"" ;;
    *'"name":"stall"'*) ;;
    *'"name":"quit"'*) exit 1 ;;
    *) send '"error":{"code":-32601,"message":"no such method"}' ;;
    esac
done
