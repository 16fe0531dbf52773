//! Kills and failures on the local disk.

use std::fs;

use flumix::Event;

use crate::support::{files_in, wait_until};
use crate::{
    FILE_CHANNEL, contents, deliver, lines, names, run_again, send, site, sorted_lines, start_piped,
};

/// Sorts lines into ten folders by the last digit of their numbers.
const BY_DIGIT: &str = r"
a.sources.r.interceptors = i
a.sources.r.interceptors.i.type = regex_extractor
a.sources.r.interceptors.i.regex = ^\\d{8}(\\d)
a.sources.r.interceptors.i.serializers = s
a.sources.r.interceptors.i.serializers.s.name = digit
";

#[test]
fn after_a_kill_its_own_files_are_finished_and_no_others() {
    let site = site("hdfs.path = OUT/%{digit}").and(BY_DIGIT);
    site.write("out/0/FlumeData.1700000000000.tmp", "");
    let (agent, mut pipe) = start_piped(&site);
    send(&mut pipe, 0..100);
    site.wait_for_lines(100);
    agent.kill();
    run_again(&site).logged("finishing 10 in-use file(s)");
    assert_eq!(sorted_lines(&site.output()), lines(0..100));
    let in_use = Vec::from_iter(
        files_in(&site.path("out")).into_iter().filter(|it| it.extension().unwrap() == "tmp"),
    );
    assert_eq!(in_use, [site.path("out/0/FlumeData.1700000000000.tmp")]);
}

#[test]
fn a_write_that_a_kill_cut_short_is_removed_whole() {
    let site = site("");
    let (agent, mut pipe) = start_piped(&site);
    for numbers in [0..5, 5..10] {
        send(&mut pipe, numbers.clone());
        site.wait_for_lines(numbers.end);
    }
    agent.kill();
    let file = fs::File::options().write(true).open(&files_in(&site.path("out"))[0]).unwrap();
    file.set_len(lines(0..10).len() as u64 - 3).unwrap();
    run_again(&site);
    assert_eq!(contents(&site), [lines(0..5)]);
}

#[test]
fn with_a_file_channel_kills_lose_and_repeat_nothing() {
    const EVENTS: usize = 60_000;
    for names_in_use in ["", "hdfs.emptyInUseSuffix = true"] {
        let settings = format!(
            "hdfs.path = OUT/%{{digit}}\nhdfs.rollCount = 70\nhdfs.batchSize = 100\n{names_in_use}"
        );
        let site = site(&settings).and(BY_DIGIT).and(FILE_CHANNEL);
        // The channel fills while a file is in the way of the sink.
        site.write("out", "");
        site.write("in", lines(0..EVENTS));
        let site = site.and("a.sources.r.shell = sh -c\na.sources.r.command = cat in; touch read");
        let agent = site.start();
        wait_until("the input is read", || site.path("read").exists());
        agent.stop().succeeded().logged("cannot create");
        site.write("in", "");
        fs::remove_file(site.path("out")).unwrap();

        let size = || {
            files_in(&site.path("out"))
                .iter()
                .flat_map(fs::metadata)
                .map(|it| it.len())
                .sum::<u64>()
        };
        let whole = lines(0..EVENTS).len() as u64;
        for eighth in 1..8 {
            let agent = site.start();
            wait_until("more is written", || size() > whole * eighth / 8);
            agent.kill();
            // The channel alone is enough.
            fs::remove_dir_all(site.path("state")).unwrap();
        }
        run_again(&site);
        assert!(sorted_lines(&site.output()) == lines(0..EVENTS));
        assert!(names(&site).iter().all(|name| name.ends_with("/FlumeData.N")));
    }
}

#[test]
fn a_write_that_fails_at_one_file_is_not_repeated_in_the_others() {
    let site = site("hdfs.path = OUT/%{digit}").and(BY_DIGIT);
    let (agent, mut pipe) = start_piped(&site);
    send(&mut pipe, 0..10);
    site.wait_for_lines(10);
    fs::remove_file(&files_in(&site.path("out/9"))[0]).unwrap();
    send(&mut pipe, 10..20);
    agent.wait_for_log("cannot write to");
    agent.stop().succeeded();
    assert_eq!(sorted_lines(&site.output()), lines(0..9) + &lines(10..20));
}

#[test]
fn a_file_that_cannot_be_finished_is_tried_again_and_holds_up_no_other() {
    let site = site("hdfs.path = OUT/%{digit}\nhdfs.rollCount = 2").and(BY_DIGIT);
    let (agent, mut pipe) = start_piped(&site);
    send(&mut pipe, 0..1);
    site.wait_for_lines(1);
    agent.kill();
    // A folder in the file's place fails as a file would that is locked or out of reach.
    let file = files_in(&site.path("out")).remove(0);
    fs::rename(&file, site.path("away")).unwrap();
    fs::create_dir(&file).unwrap();
    let (agent, mut pipe) = start_piped(&site);
    agent.wait_for_log("this is tried again");
    send(&mut pipe, 1..2);
    send(&mut pipe, 11..12);
    wait_until("the other is finished", || names(&site) == ["1/FlumeData.N"]);
    let both = (rustix::fs::CWD, rustix::fs::RenameFlags::EXCHANGE);
    rustix::fs::renameat_with(both.0, site.path("away"), both.0, &file, both.1).unwrap();
    wait_until("both are finished", || names(&site) == ["0/FlumeData.N", "1/FlumeData.N"]);
    assert_eq!(contents(&site)[0], lines(0..1));
}

#[test]
fn a_record_from_a_newer_release_is_refused_untouched() {
    let site = site("");
    deliver(&site, &[vec![Event::new("x")]]);
    site.write("state/sinks/k/in-use", "2 anything");
    let agent = site.spawn(&mut site.command("agent -f agent.conf --state-dir state"));
    agent.wait_for_log("newer release");
    agent.stop();
    assert_eq!(site.read("state/sinks/k/in-use"), "2 anything");
}
