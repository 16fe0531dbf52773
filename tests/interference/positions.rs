//! TAILDIR's position files.

use std::fs;

use crate::mounts::Namespace;
use crate::support::{Running, Site};
use crate::{append, lines, output, while_frozen};

fn tailing() -> Site {
    let site = Site::with_source(
        "type = taildir\nfilegroups = g\nfilegroups.g = logs/app\npositionFile = saved/positions",
    );
    site.write("logs/app", "");
    site
}

/// Adds ten lines to the log for each of two runs, and checks that all arrive once.
fn run_twice(site: &Site, start: impl Fn() -> Running) -> String {
    let mut log = String::new();
    for end in [10, 20] {
        append(&site.path("logs/app"), &lines(end - 10..end));
        let agent = start();
        site.wait_for_lines(end);
        log += &agent.stop().succeeded().never_logged("ERROR").log;
    }
    assert_eq!(output(site), lines(0..20));
    log
}

#[test]
fn a_deleted_folder_is_made_again_for_the_next_save() {
    let site = tailing();
    let agent = site.start();
    append(&site.path("logs/app"), &lines(0..10));
    site.wait_for_lines(10);
    while_frozen(&agent, || fs::remove_dir_all(site.path("saved")).unwrap());
    agent.stop().succeeded();
    append(&site.path("logs/app"), &lines(10..20));
    let agent = site.start();
    site.wait_for_lines(20);
    agent.stop().succeeded();
    assert_eq!(output(&site), lines(0..20));
}

#[test]
fn a_link_is_written_through() {
    let site = tailing();
    site.write("volume/positions", "[]");
    fs::create_dir(site.path("saved")).unwrap();
    std::os::unix::fs::symlink("../volume/positions", site.path("saved/positions")).unwrap();
    run_twice(&site, || site.start());
    assert!(site.read("volume/positions").contains(r#""pos":220,"#));
}

#[test]
#[ignore = "needs the right to make namespaces"]
fn a_file_that_is_mounted_by_itself_is_overwritten() {
    for (content, is_damaged) in [("", false), ("[]", false), (&*"[{\"ino".repeat(50), true)] {
        let site = tailing();
        site.write("host-file", content);
        site.write("saved/positions", "");
        let namespace = Namespace::new(&site);
        namespace.run("mount --bind host-file saved/positions");
        assert_eq!(run_twice(&site, || namespace.start()).contains("is damaged"), is_damaged);
        let saved: serde_json::Value = serde_json::from_str(&site.read("host-file")).unwrap();
        assert_eq!(saved[0]["pos"], 220);
    }
}
