# shellcheck shell=bash
# Apache Flume. Tests stop and kill it at will, so they start their own agents: this puts a
# `flume-ng` on the PATH, and leaves them the 40 ports from $FLUME_PORT.

flume_install() {
  debian_packages default-jdk-headless openssl
  maven_jars "${cache:?}/flume-1.11.0" org.apache.flume:flume-ng-node:1.11.0 \
    org.apache.flume.flume-ng-channels:flume-file-channel:1.11.0 \
    org.apache.flume.flume-ng-sources:flume-taildir-source:1.11.0 org.slf4j:slf4j-simple:1.7.36
}

flume_start() {
  local dir=$1
  export FLUME_PORT=$2 FLUME_LIB=$cache/flume-1.11.0 PATH=$dir:$PATH
  # Maven Central has Flume's jars, but not its start script.
  cat > "$dir/flume-ng" << 'END'
#!/usr/bin/env bash
[[ $1 == agent ]] || exit 2
jvm=() agent=()
for word in "${@:2}"; do
  if [[ $word == -[DX]* ]]; then jvm+=("$word"); else agent+=("$word"); fi
done
exec java "${jvm[@]}" -cp "$FLUME_LIB/*" org.apache.flume.node.Application "${agent[@]}"
END
  chmod +x "$dir/flume-ng"
}

flume_ready() { [[ -f $FLUME_LIB/flume-ng-node-1.11.0.jar ]]; }
