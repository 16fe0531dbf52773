//! The manual and the example configs say what the code does.

use std::path::Path;

use crate::support::{Site, files_in, read_all};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

#[test]
fn the_settings_page_is_current() {
    const MARKER: &str = "<!-- Generated from here on. To update: UPDATE_DOCS=1 cargo test -F full settings_page -->\n";
    let path = Path::new(ROOT).join("docs/settings.md");
    let page = std::fs::read_to_string(&path).unwrap();
    let (introduction, _) = page.split_once(MARKER).unwrap();
    let current = format!("{introduction}{MARKER}{}", flumix::Types::default().reference());
    if cfg!(not(feature = "full")) {
        // The page also has the types that this build lacks.
        let stale = current.lines().find(|line| !page.contains(line));
        assert_eq!(stale, None, "docs/settings.md is out of date\n{MARKER}");
    } else if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, current).unwrap();
    } else {
        assert!(page == current, "docs/settings.md is out of date\n{MARKER}");
    }
}

#[test]
fn the_tests_that_rule_out_flumes_faults_exist() {
    let (_, table) = include_str!("../../docs/flume.md").split_once("## Flume's faults").unwrap();
    let cells = table.lines().filter_map(|row| row.split('|').nth(2));
    let names = Vec::from_iter(cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)));
    let code = ["src", "tests"].map(|folder| read_all(&Path::new(ROOT).join(folder))).concat();
    let code = String::from_utf8_lossy(&code);
    let missing = Vec::from_iter(names.iter().filter(|it| !code.contains(&format!("fn {it}("))));
    assert!(!names.is_empty() && missing.is_empty(), "{missing:?}");
}

#[test]
fn the_shipped_configs_have_no_warning() {
    for config in ["examples/uptime.conf", "examples/uptime.toml", "packaging/flumix.conf"] {
        let site = Site::new("");
        let mut check = site.command("check --deny-warnings -f");
        site.spawn(check.arg(Path::new(ROOT).join(config))).wait().succeeded();
    }
}

#[test]
fn the_example_configs_run() {
    let mut configs = files_in(&Path::new(ROOT).join("examples"));
    configs.retain(|path| path.file_stem().is_some_and(|stem| stem == "uptime"));
    assert_eq!(configs.len(), 2);
    for config in configs {
        let site = Site::new("");
        let agent = site.spawn(site.command("agent -f").arg(config));
        site.wait_for_lines(2);
        agent.stop().succeeded().never_logged("WARN");
    }
}
