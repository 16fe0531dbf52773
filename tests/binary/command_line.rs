//! `flumix agent` and its flags.

use crate::script;
use crate::support::files_in;

#[test]
fn a_flume_start_script_keeps_working() {
    let site = script("echo hello", "");
    site.write("conf/flume-env.sh", "export JAVA_OPTS=-Xmx1g");
    let ended = site.run(
        "-Dflume.root.logger=INFO,console agent -Xmx512m -c conf -conf-file agent.conf -name a \
         -C lib/x.jar --plugins-path plugins -javaagent:jmx.jar=secret --no-reload-conf --exit-when-done",
    );
    let ended = ended.succeeded().never_logged("secret");
    let notices: Vec<_> = ended.log.lines().filter(|line| line.contains("ignored")).collect();
    let [notice] = notices[..] else { panic!("{}", ended.log) };
    assert!(
        ["-Xmx512m", "-javaagent", "flume-env.sh", "--classpath"]
            .iter()
            .all(|it| notice.contains(it))
    );
    assert_eq!(site.lines(), ["hello"]);
}

#[test]
fn configs_from_elsewhere_are_refused_by_name() {
    let site = script("echo hello", "");
    site.run("agent -n a -z localhost:2181 -p /flume").with_status(1).logged("ZooKeeper");
    let from_url = site.run("agent -n a -u http://ada:hunter2@localhost/agent.conf");
    from_url.with_status(1).logged("`http:` URL").never_logged("hunter2");
    site.run("agent -f missing.conf").with_status(1).logged("cannot read missing.conf");
    site.run("agent -u file:agent.conf --exit-when-done").succeeded();
}

#[test]
fn logs_can_be_json() {
    let ended = script("exit 2", "").run("agent -f agent.conf --exit-when-done --log-format json");
    let lines: Vec<serde_json::Value> =
        ended.log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let error = lines.iter().find(|line| line["level"] == "ERROR").unwrap();
    assert_eq!(error["message"], "source r: the command ended with status 2");
}

#[test]
fn two_agents_cannot_share_a_state_folder() {
    let site = script("echo up; exec sleep 600", "");
    let first = site.start();
    site.wait_for_lines(1);
    site.run("agent -f ./agent.conf").with_status(1).logged("another agent is using");
    assert!(files_in(&site.path("state/flumix/a")).iter().any(|file| file.ends_with("lock")));

    let second = site.spawn(&mut site.command("agent -f agent.conf --state-dir elsewhere"));
    site.wait_for_lines(2);
    first.stop().succeeded();
    second.stop().succeeded();
}

#[test]
fn under_the_name_flume_ng_it_takes_that_commands_arguments() {
    let site = script("echo hello", "");
    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_flumix"), site.path("flume-ng")).unwrap();
    let run = |arguments: &str| {
        site.spawn(site.program(site.path("flume-ng")).args(arguments.split(' '))).wait()
    };
    run("node --conf conf --conf-file agent.conf --name a -Xms1g --exit-when-done").succeeded();
    assert_eq!(site.lines(), ["hello"]);
    assert!(run("version").succeeded().stdout.starts_with("flumix "));
    assert!(run("help").succeeded().stdout.contains("Usage: flume-ng"));
    run("tool FCINTEGRITYTOOL -l data").with_status(1).logged("channel verify");
}
