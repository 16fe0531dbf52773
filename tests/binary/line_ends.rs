//! The `lineEnd` setting of the sources that read pipes and files.

use crate::script;
use crate::support::Site;

const PRINTED: &str = "a\rb\r\nc\n\nd\0e\r\0f";
/// What a text sink makes of the events.
const CASES: [(&str, &str); 3] = [
    ("lf", "a\rb\nc\n\nd\0e\r\0f\n"),
    ("cr", "a\nb\nc\n\nd\0e\n\0f\n"),
    ("nul", "a\rb\r\nc\n\nd\ne\r\nf\n"),
];

#[test]
fn a_command_has_the_line_end_that_is_set() {
    for (line_end, expected) in CASES {
        let site = script("cat in", &format!("lineEnd = {line_end}"));
        site.write("in", PRINTED);
        site.run_to_end().succeeded();
        assert_eq!(site.output(), expected.as_bytes(), "{line_end}");
    }
}

#[test]
fn a_progress_bar_is_sent_at_its_cr_and_a_late_lf_adds_no_line() {
    let bar = r"printf '50%%\r'; until [ -e seen ]; do sleep 0.01; done; printf '\ndone\n'";
    let site = script(bar, "lineEnd = cr");
    let agent = site.spawn(&mut site.command("agent -f agent.conf --exit-when-done"));
    site.wait_for_lines(1);
    site.write("seen", "");
    agent.wait().succeeded();
    assert_eq!(site.lines(), ["50%", "done"]);
}

#[cfg(feature = "tail")]
#[test]
fn taildir_resumes_between_a_cr_and_its_lf() {
    let site = Site::with_source("type = taildir\nfilegroups = g\nfilegroups.g = in\nlineEnd = cr");
    for (content, lines) in [("a\rb\r", 1), ("a\rb\r\nc\n", 3)] {
        let mut file = std::fs::File::options();
        let file = file.create(true).write(true).truncate(false).open(site.path("in")).unwrap();
        std::os::unix::fs::FileExt::write_all_at(&file, content.as_bytes(), 0).unwrap();
        let agent = site.start();
        site.wait_for_lines(lines);
        agent.stop().succeeded();
    }
    assert_eq!(site.lines(), ["a", "b", "c"]);
}

#[cfg(feature = "tail")]
#[test]
fn spooldir_has_the_line_end_that_is_set() {
    // With `lf` it keeps the CR of a CRLF, as Flume does.
    for (line_end, expected) in &CASES[1..] {
        let site =
            Site::with_source(&format!("type = spooldir\nspoolDir = in\nlineEnd = {line_end}"));
        site.write("in/file", PRINTED);
        let agent = site.start();
        site.wait_for_lines(expected.matches('\n').count());
        agent.stop().succeeded();
        assert_eq!(site.output(), expected.as_bytes(), "{line_end}");
    }
}
