//! Settings that are refused.

use crate::support::Site;

#[test]
fn mistakes_in_a_cursor_are_refused() {
    for (settings, message) in [
        ("cursor.stepBack = true", "set one of `regex`, `jsonField` and `count`"),
        ("cursor.count = lines\ncursor.jsonField = id", "set one of"),
        ("cursor.regex = [0-9]+", "needs a group"),
        ("cursor.regex = ([0-9]", "cursor.regex"),
        ("cursor.count = lines\nmultiline.startPattern = ^a", "count `bytes`"),
        ("cursor.count = lines\ncursor.stepBack = true", "no two lines share a count"),
        ("cursor.count = lines\ncursor.resumeArgs.x = a", "as in `cursor.resumeArgs.1`"),
        ("cursor.count = lines\nargs.1 = {cursor}", "filled in only in `cursor.resumeArgs`"),
    ] {
        let site = Site::with_source(&format!("type = exec\ncommand = cat\n{settings}"));
        site.check().with_status(1).logged(message);
    }
}

#[test]
fn a_position_is_never_given_to_a_shell_as_code() {
    let check = |command: &str| {
        let cursor = "cursor.count = lines\ncursor.resumeArgs.1 = --from={cursor}";
        Site::with_source(&format!("type = exec\n{cursor}\n{command}")).check()
    };
    for command in [
        "/bin/sh -c",
        "sudo bash -o pipefail -ec",
        "sh",
        "ssh host journalctl",
        "ssh host sh ./fetch",
    ] {
        check(&format!("command = {command}")).with_status(1).logged("as code");
    }
    check("shell = /bin/sh -c\ncommand = fetch").succeeded().logged("as `$0`");
    for command in ["shell = sh -c\ncommand = fetch \"$@\"\nargs.1 = name", "command = sh fetch.sh"]
    {
        check(command).succeeded().never_logged("warning");
    }
}

#[test]
fn mistakes_in_journald_are_refused() {
    let check = |settings: &str| Site::with_source(&format!("type = journald\n{settings}")).check();
    check("priority = 8").with_status(1).logged("from 0 to 7, or one of emerg");
    check("units = a,b").with_status(1).logged("separate with blanks");
    check("units = a b\npriority = WARNING").succeeded();
}
