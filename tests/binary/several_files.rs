//! `-f` with several files, or with a folder.

use crate::support::{Site, files_in, wait_until};

/// A pipeline that prints its `name` once. All its parts have that name.
fn pipeline(name: &str) -> String {
    "agent.sources = NAME
    agent.channels = NAME
    agent.sinks = NAME
    agent.sources.NAME.type = exec
    agent.sources.NAME.command = echo NAME
    agent.sources.NAME.channels = NAME
    agent.channels.NAME.type = memory
    agent.sinks.NAME.type = file_roll
    agent.sinks.NAME.channel = NAME
    agent.sinks.NAME.sink.directory = out/NAME"
        .replace("NAME", name)
}

const IN_TOML: &str = "
sources.toml = { type = 'exec', command = 'echo toml', channels = 'toml' }
channels.toml.type = 'memory'
sinks.toml = { type = 'file_roll', channel = 'toml', sink.directory = 'out/toml' }";

#[test]
fn pipelines_add_up_and_a_later_key_wins() {
    let site = Site::new(&pipeline("one"));
    site.write("t.toml", IN_TOML);
    site.write("two.conf", pipeline("two"));
    site.write("local.toml", "sources.one.command = 'echo local'");
    let files = "-f agent.conf -f t.toml -f two.conf -f ./two.conf -f local.toml";
    site.run(&format!("agent {files} --exit-when-done")).succeeded().never_logged("WARN");
    assert_eq!(site.lines(), ["local", "toml", "two"]);
}

#[test]
fn two_files_cannot_define_one_name() {
    let site = Site::new(&pipeline("one"));
    site.write("two.conf", pipeline("one").replace("echo one", "echo two"));
    let ended = site.run("agent -f agent.conf -f two.conf --exit-when-done").with_status(1);
    ended.logged("agent.channels.one.type: `one` is defined in agent.conf too");

    for (file, name) in [("agent.conf", "one"), ("two.conf", "two")] {
        let config = pipeline(name).replace(&format!("out/{name}"), "${folder}");
        site.write(file, format!("{config}\nfolder = out/{name}"));
    }
    let ended = site.run("check -f agent.conf -f two.conf").with_status(1);
    ended.logged("folder: agent.conf uses this variable too");
}

#[test]
fn a_folder_is_watched_and_keeps_its_state_folder() {
    let site = Site::new("");
    for leftover in ["one.conf~", "one.conf.dpkg-old", ".one.conf", "old.conf/one.conf"] {
        site.write(&format!("conf.d/{leftover}"), pipeline("one"));
    }
    site.run("check -f conf.d").with_status(1).logged("holds no .conf");

    site.write("conf.d/one.conf", pipeline("one"));
    let agent = site.spawn(&mut site.command("agent -f conf.d -i 20ms"));
    site.wait_for_lines(1);
    site.write("conf.d/t.toml", IN_TOML);
    site.wait_for_lines(2);
    std::fs::remove_file(site.path("conf.d/one.conf")).unwrap();
    wait_until("the first pipeline is gone", || {
        let status = site.run("status -f conf.d/ --json").stdout;
        status.contains("\"toml\"") && !status.contains("\"one\"")
    });
    agent.stop().succeeded();
    assert_eq!(site.lines(), ["one", "toml"]);
    assert_eq!(files_in(&site.path("state")).iter().filter(|it| it.ends_with("lock")).count(), 1);
}
