//! Secrets come from files and variables, and reach no message.

use crate::support::{Site, wait_until};

#[test]
fn a_file_gives_a_secret_and_is_read_again_at_a_reload() {
    let site = Site::with_source("type = exec\ncommand = echo <${file:token}>${file:none:-!}");
    site.check().succeeded().logged("there is no such file");
    site.run_to_end().with_status(1).logged("`${file:token}` has no value");
    for (content, cause) in
        [(vec![b'\n'], "empty"), (vec![0xE9], "UTF-8"), (vec![1; 2 << 20], "MiB")]
    {
        site.write("token", content);
        site.run_to_end().with_status(1).logged(cause);
    }

    site.write("token", "\u{feff}hunter${2}\r\n");
    let agent = site.start();
    site.wait_for_lines(1);
    site.write("token", "renewed");
    wait_until("it is reloaded", || site.run("reload -f agent.conf").status.success());
    site.wait_for_lines(2);
    agent.stop().succeeded().never_logged("hunter");
    assert_eq!(site.lines(), ["<hunter${2}>!", "<renewed>!"]);
}

#[test]
fn a_value_from_a_variable_is_in_no_log_status_or_probe() {
    let site = Site::with_source("type = exec\ncommand = /nope/${env:API_TOKEN}");
    let start = |arguments| site.spawn(site.command(arguments).env("API_TOKEN", "hunter2"));
    let probed = start("check -f agent.conf --live").wait().with_status(1).stdout;

    let agent = start("agent -f agent.conf");
    let status = || site.run("status -f agent.conf --json").stdout;
    wait_until("the status has the fault", || status().contains("cannot run"));
    for shown in [probed, status(), agent.stop().log] {
        assert!(shown.contains("/nope/${env:API_TOKEN}") && !shown.contains("hunter2"), "{shown}");
    }

    site.write("blocked", "");
    let site =
        site.and("a.channels.c.type = file\na.channels.c.dataDirs = blocked/${env:API_TOKEN}");
    let mut agent = site.command("agent -f agent.conf");
    let ended = site.spawn(agent.env("API_TOKEN", "hunter2")).wait().with_status(1);
    ended.logged("cannot open channel c").never_logged("hunter2");
}
