# shellcheck shell=bash
# SeaweedFS as an S3 server, with the bucket `logs`. It needs micromamba.

s3_install() {
  debian_packages curl
  [[ -x ${cache:?}/seaweedfs/bin/weed ]] ||
    micromamba create -y -q -p "$cache/seaweedfs" -c conda-forge seaweedfs=4.18
}

s3_start() {
  local dir=$1 port=$2
  export S3_ENDPOINT=http://127.0.0.1:$port S3_KEY=TESTKEYID S3_SECRET=test/secret+key
  cat > "$dir/identities.json" << END
{"identities": [{"name": "tests", "actions": ["Admin", "Read", "Write", "List"],
  "credentials": [{"accessKey": "$S3_KEY", "secretKey": "$S3_SECRET"}]}]}
END
  spawn s3 env -C "$dir" "$cache/seaweedfs/bin/weed" -logtostderr server -dir=. \
    -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.volumeSizeLimitMB=256 \
    -volume.max=32 -volume.minFreeSpace=100MiB \
    -master.port=$((port + 1)) -volume.port=$((port + 2)) -filer.port=$((port + 3)) \
    -s3 -s3.port="$port" -s3.port.iceberg=0 -s3.config=identities.json
}

# s3_curl PATH ARGS...
s3_curl() {
  curl -sf --noproxy '*' -m 10 --aws-sigv4 aws:amz:us-east-1:s3 -u "$S3_KEY:$S3_SECRET" \
    -H 'x-amz-content-sha256: UNSIGNED-PAYLOAD' "${@:2}" "$S3_ENDPOINT/$1"
}

s3_ready() {
  s3_curl logs -X PUT
  s3_curl logs/ready -X PUT -d ready
}
