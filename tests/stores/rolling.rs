//! When files are closed, and what they are called.

use flumix::Event;

use crate::support::wait_until;
use crate::{contents, deliver, lines, names, send, site, start_piped};

fn events(bodies: &str) -> Vec<Event> {
    bodies.split(' ').map(|body| Event::new(body.to_owned())).collect()
}

#[test]
fn rolls_by_count_and_by_the_size_of_bodies() {
    let site = site("hdfs.rollCount = 3\nhdfs.rollSize = 6");
    deliver(&site, &[events("a b"), events("c d eeee f gggggggg h")]);
    assert_eq!(contents(&site), ["a\nb\nc\n", "d\neeee\nf\n", "gggggggg\n", "h\n"]);
}

#[test]
fn thousands_of_tiny_files_hold_the_input_in_order() {
    let site = site("hdfs.rollCount = 10");
    site.write("in", lines(0..20_005));
    site.run_to_end().succeeded();
    assert_eq!(names(&site), vec!["FlumeData.N"; 2001]);
    assert!(site.output() == lines(0..20_005).as_bytes());
}

#[test]
fn time_and_idleness_close_a_file_with_no_further_event() {
    for rule in ["rollInterval", "idleTimeout"] {
        let site = site(&format!("hdfs.{rule} = 300ms"));
        let (_agent, mut pipe) = start_piped(&site);
        for round in 1..=2 {
            send(&mut pipe, 0..1);
            wait_until("the file is closed", || names(&site) == vec!["FlumeData.N"; round]);
        }
    }
}

#[test]
fn a_file_has_its_in_use_name_until_it_is_closed() {
    for (settings, in_use) in [
        ("", "FlumeData.N.TAG.log.tmp"),
        ("hdfs.inUsePrefix = _\nhdfs.inUseSuffix = .open", "_FlumeData.N.TAG.log.open"),
        ("hdfs.emptyInUseSuffix = true", "FlumeData.N.log"),
    ] {
        let site = site(&format!("hdfs.fileSuffix = .log\n{settings}"));
        let (agent, mut pipe) = start_piped(&site);
        send(&mut pipe, 0..3);
        site.wait_for_lines(3);
        assert_eq!(names(&site), [in_use]);
        agent.stop().succeeded();
        assert_eq!(names(&site), ["FlumeData.N.log"]);
    }
}

#[test]
fn the_file_that_waited_longest_makes_room() {
    let site = site("hdfs.path = OUT/%{app}\nhdfs.maxOpenFiles = 2");
    let batch = |app| vec![Event::new(app).with_header("app", app)];
    deliver(&site, &["a", "b", "a", "c", "a", "b", "c", "b", "a"].map(batch));
    assert_eq!(contents(&site), ["a\na\na\n", "a\n", "b\n", "b\nb\n", "c\n", "c\n"]);
}

#[test]
fn a_file_that_took_the_final_name_is_not_replaced() {
    let site = site("");
    let (agent, mut pipe) = start_piped(&site);
    send(&mut pipe, 0..1);
    site.wait_for_lines(1);
    let taken =
        crate::support::files_in(&site.path("out"))[0].with_extension("").with_extension("");
    std::fs::write(&taken, "theirs\n").unwrap();
    agent.stop().succeeded();
    assert_eq!(contents(&site), ["theirs\n".to_owned(), lines(0..1)]);
}
