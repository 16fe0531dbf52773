//! `flumix check`, and configs as people write them.

use crate::support::{Site, TO_FILES};

#[test]
fn draws_the_topology_and_touches_nothing() {
    let site = Site::with_source("type = exec\ncommand = touch ran")
        .and("a.sinks = k l\na.sinks.l.type = logger\na.sinks.l.channel = c")
        .and("a.configfilters = f\na.configfilters.f.type = external")
        .and("a.configfilters.f.command = touch\na.channels.c.capacity = ${f['filtered']}");
    let drawing = "\
r (exec) ───▶ c (memory) ─┬─▶ k (file_roll)
                          └─▶ l (logger)
";
    assert_eq!(site.check().succeeded().stdout, format!("agent a is valid\n\n{drawing}\n"));
    assert_eq!(std::fs::read_dir(site.path("")).unwrap().count(), 1);
}

#[test]
fn reports_every_problem_at_once_with_its_line() {
    let site = Site::new(
        "a.sources = r s t
a.channels = c
a.sinks = k l
a.sources.r.type = exce
a.sources.r.channels = c
a.sources.s.type = com.example.MySource
a.sources.s.channels = nowhere
a.sources.t.type = exec
a.sources.t.restartThrottle = soon
a.channels.c.type = memory
a.channels.c.capacity = 5000 # events
a.sinks.k.type = file_roll
a.sinks.k.channel = c
a.sinks.k.sink.directory = out
a.sinks.k.sink.rollIntervall = 5
a.sinks.l.type = null
a.sinks.l.channel = c
a.sinks.l.ssl = true
",
    );
    let expected = [
        "did you mean `exec`?",
        "is a Java class",
        "there is no channel `nowhere`",
        "a.sources.t.command",
        "this source has no channel",
        "9 | a.sources.t.restartThrottle = soon",
        "`#` comment",
        "did you mean `sink.rollInterval`?",
        "error: a.sinks.l.ssl",
    ];
    for ended in [site.check(), site.run("agent -f agent.conf")] {
        expected.iter().fold(ended.with_status(1), |ended, problem| ended.logged(problem));
    }
    assert!(!site.path("out").exists());
}

#[test]
fn names_the_usual_wiring_mistakes() {
    let seq = || Site::with_source("type = seq");
    let cases = [
        (seq().and("a.sources.r.channels = c,d"), "blanks, not commas"),
        (seq().and("a.sources = \"r\""), "quotes and commas"),
        (seq().and("a.sources = r web.1"), "the name `web.1` has a dot"),
        (seq().and("a.sources ="), "no source is listed"),
        (seq().and("a.sources = r ghost"), "a.sources.ghost.type"),
        (
            seq().and("a.sources.r.channels =\na.source.r.channels = c"),
            "this source has no channel",
        ),
        (seq().and("a.sinks.k.channel =\na.sinks.k.channels = c"), "did you mean `channel`?"),
        (seq().and("a.sources.r.selector.optional = d"), "not one of this source's channels"),
        (seq().and("a.sinks.k.type = hive"), "not available"),
    ];
    cases.into_iter().for_each(|(site, problem)| drop(site.check().with_status(1).logged(problem)));
}

#[test]
fn warns_of_shell_syntax_without_a_shell() {
    for (command, effect) in
        [("a | b", "no pipe"), ("a > b", "redirect nothing"), ("a 'b'", "quotes")]
    {
        let site = Site::with_source(&format!("type = exec\ncommand = {command}"))
            .and("a.channels.c.acceptLoss = true");
        site.check().succeeded().logged(effect).logged("shell = /bin/sh -c");
        assert_eq!(site.and("a.sources.r.shell = /bin/sh -c").check().succeeded().log, "");
    }
}

#[test]
fn runs_a_config_with_every_habit() {
    let config = "\u{FEFF}# 日志收集 – déjà vu
other.sources = x
other.sources.x.type = unknown
agent.sources = source
agent.channels = type
agent.sinks = memory
agent.configfilters = f g
agent.configfilters.f.type = env
agent.configfilters.g.type = external
agent.configfilters.g.command = echo
agent.sources.source.type = org.apache.flume.source.ExecSource \t
agent.sources.source.command = echo lost
agent.sources.source.command = echo ${env:A} ${f['B']} ${g['c']} \\
    ${sys:d}
agent.sources.source.batchSize = 500
agent.sources.source.channels = type
agent.sources.unlisted.type = nonsense
agent.channels.type.type : Memory
agent.channels.type.capacity 1000
agent.channels.type.transactionCapacity=100
agent.channels.type.keep-alive=3
agent.sinks.memory.type = FILE_ROLL
agent.sinks.memory.invented = 1
agent.sinks.memory.channel = type
agent.sinks.memory.sink.directory = out  ";
    let site = Site::new(&config.replace('\n', "\r\n"));
    let mut agent = site.command("agent -f agent.conf -n agent -Dd=4 --exit-when-done");
    site.spawn(agent.env("A", "1").env("B", "2")).wait().succeeded().logged("invented");
    assert_eq!(site.lines(), ["1 2 c 4"]);
    site.run("agent -f agent.conf").with_status(1).logged("several agents");
    site.run("agent -f agent.conf -n agnet").with_status(1).logged("did you mean `agent`?");
}

#[test]
fn toml_has_the_same_settings() {
    let site = Site::new(TO_FILES);
    site.write(
        "agent.toml",
        r#"
[sources.words]
type = "exec"
command = ["sh", "-c", "echo \"$0\" $WHO", "a  b"]
env = { WHO = "toml" }
restart = false
channels = ["queue"]

[channels.queue]
type = "memory"
byteCapacity = "1MiB"

[sinks.files]
type = "file_roll"
channel = "queue"
sink = { directory = "out", rollInterval = 0 }
"#,
    );
    site.run("agent -f agent.toml --exit-when-done").succeeded().never_logged("WARN");
    assert_eq!(site.lines(), ["a  b toml"]);
}

#[test]
fn json_and_denied_warnings() {
    let site = Site::with_source("type = seq\ntotalEvent = 1");
    site.run("check -f agent.conf --deny-warnings").with_status(1).logged("totalEvent");
    let verdicts: serde_json::Value =
        serde_json::from_str(&site.run("check -f agent.conf --json").succeeded().stdout).unwrap();
    let warning = &verdicts[0]["diagnostics"][0];
    assert_eq!((&verdicts[0]["valid"], &warning["line"]), (&true.into(), &11.into()));
    assert_eq!(warning["help"], "did you mean `totalEvents`?");
    assert!(site.run("check -f missing --json").with_status(1).stdout.contains("\"valid\": false"));
}

#[test]
fn live_tries_the_host_and_changes_nothing() {
    let site = Site::with_source("type = exec\ncommand = touch ran")
        .and("a.channels.c.type = file\na.channels.c.dataDirs = data");
    let sample =
        concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/flume-file-channel/folders.tar.gz");
    site.spawn(site.program("tar").args(["xzf", sample])).wait().succeeded();
    let before = crate::support::files_in(&site.path(""));
    let found = site.run("check -f agent.conf --live").succeeded().stdout;
    for finding in ["touch\" can be run", "40 events would be taken over", "out\" can be created"] {
        assert!(found.contains(finding), "{found}");
    }
    assert_eq!(crate::support::files_in(&site.path("")), before);

    site.write("out", "");
    let site = site.and("a.sources.r.command = no-such-program");
    let found = site.run("check -f agent.conf --live").with_status(1).stdout;
    assert!(
        found.contains("FAIL a.sources.r.command")
            && found.contains("FAIL a.sinks.k.sink.directory"),
        "{found}"
    );
}

#[test]
#[cfg(feature = "tail")]
fn live_shows_the_files_and_positions_that_taildir_would_find() {
    let site = Site::with_source(
        "type = TAILDIR\nfilegroups = g\nfilegroups.g = logs/.*log\npositionFile = at.json",
    );
    site.run("check -f agent.conf --live").with_status(1);
    site.write("logs/app.log", "line\n");
    site.write("at.json", r#"[{"inode":1,"pos":5,"file":"/logs/app.log"}]"#);
    let found = site.run("check -f agent.conf --live").succeeded().stdout;
    assert!(found.contains("1 files in") && found.contains("positions of 1 files"), "{found}");
}

#[test]
fn a_mistake_in_one_sink_starts_nothing() {
    let site = crate::script("touch ran", "")
        .and("a.sinks = k spare\na.sinks.spare.type = file_roll\na.sinks.spare.channel = c");
    site.run_to_end().with_status(1).logged("a.sinks.spare.sink.directory");
    assert!(!site.path("ran").exists() && !site.path("out").exists());
}
