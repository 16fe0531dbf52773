# shellcheck shell=bash
# HDFS, as the processes `namenode` and `datanode`.

hdfs_install() {
  # Left to itself, Maven picks a jackson-core that is too old for Hadoop's jackson-databind.
  maven_jars "${cache:?}/hadoop-3.4.1" org.apache.hadoop:hadoop-{common,hdfs,hdfs-client,kms}:3.4.1 \
    com.fasterxml.jackson.core:jackson-core:2.12.7 org.lz4:lz4-java:1.7.1
}

# Sets `java` to the command that runs a class of Hadoop.
hdfs_java() {
  java=(java -Xmx256m "${small_jvm[@]:?}" -Djava.net.preferIPv4Stack=true
    --add-opens java.base/java.lang=ALL-UNNAMED
    -cp "$SERVERS_DIR/hdfs/conf:$cache/hadoop-3.4.1/*")
}

hdfs_start() {
  local dir=$1 port=$2 setting java
  export HDFS_URL=hdfs://127.0.0.1:$port
  # The servers insist on folders for their web pages, which their jars lack.
  mkdir -p "$dir"/conf/webapps/{datanode,hdfs,static}
  {
    echo '<configuration>'
    for setting in \
      "fs.defaultFS=$HDFS_URL" "hadoop.tmp.dir=$dir" dfs.replication=1 \
      dfs.heartbeat.interval=1 dfs.namenode.safemode.extension=0 dfs.datanode.hostname=127.0.0.1 \
      "dfs.namenode.http-address=127.0.0.1:$((port + 1))" \
      "dfs.datanode.address=127.0.0.1:$((port + 2))" \
      "dfs.datanode.ipc.address=127.0.0.1:$((port + 3))" \
      "dfs.datanode.http.address=127.0.0.1:$((port + 4))"; do
      echo "<property><name>${setting%%=*}</name><value>${setting#*=}</value></property>"
    done
    echo '</configuration>'
  } > "$dir/conf/core-site.xml"
  cp "$dir"/conf/{core,hdfs}-site.xml
  printf '%s\n' log4j.rootLogger=WARN,log log4j.appender.log=org.apache.log4j.ConsoleAppender \
    log4j.appender.log.target=System.err log4j.appender.log.layout=org.apache.log4j.SimpleLayout \
    > "$dir/conf/log4j.properties"
  hdfs_java
  "${java[@]}" org.apache.hadoop.hdfs.server.namenode.NameNode -format > "$dir/format.log" 2>&1 ||
    { cat "$dir/format.log" >&2; exit 1; }
  spawn namenode "${java[@]}" org.apache.hadoop.hdfs.server.namenode.NameNode
  spawn datanode "${java[@]}" org.apache.hadoop.hdfs.server.datanode.DataNode
}

# Hadoop's own `hadoop fs`.
hadoop_fs() {
  local java
  hdfs_java
  "${java[@]}" org.apache.hadoop.fs.FsShell "$@"
}

hdfs_ready() { hadoop_fs -put -f "$SERVERS_DIR/hdfs/conf/core-site.xml" /ready; }
