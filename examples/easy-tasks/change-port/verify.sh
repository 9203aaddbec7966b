#!/bin/bash
[ "$(cat server.conf)" = $'host=localhost\nport=9090' ] || { echo "FAIL: server.conf does not have its host and the new port"; exit 1; }
