//! Kills and failures on the local disk.

use std::fs;

use flumix::Event;
use flumix::lifecycle::Health;

use crate::support::{files_in, prefixed, read_all, until, wait_until};
use crate::{
    FILE_CHANNEL, contents, deliver, embedded, lines, names, run_again, send, site, sorted_lines,
    start_piped,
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
fn files_that_came_one_by_one_are_finished_despite_a_torn_claim() {
    let site = site("hdfs.path = OUT/%{digit}").and(BY_DIGIT);
    let (agent, mut pipe) = start_piped(&site);
    for number in 0..4 {
        send(&mut pipe, number..number + 1);
        site.wait_for_lines(number + 1);
    }
    agent.kill();
    let claims =
        files_in(&site.path("state")).into_iter().find(|it| it.ends_with("in-use")).unwrap();
    let saved = fs::read_to_string(&claims).unwrap();
    assert_eq!((&saved[..1], saved.lines().count()), ("2", 4));
    fs::write(claims, saved + "\n[{\"number\":17").unwrap();
    run_again(&site).logged("finishing 4 in-use file(s)");
    assert_eq!(names(&site), [0, 1, 2, 3].map(|digit| format!("{digit}/FlumeData.N")));
    assert_eq!(sorted_lines(&site.output()), lines(0..4));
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
        let settings = format!("hdfs.path = OUT/%{{digit}}\nhdfs.rollCount = 70\n{names_in_use}");
        let site =
            site(&settings).and(BY_DIGIT).and(FILE_CHANNEL).and("a.sources.r.batchSize = 100");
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
            wait_until("the agent has started", || site.path("state").exists());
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
    site.write("state/sinks/k/in-use", "3 anything");
    let agent = site.spawn(&mut site.command("agent -f agent.conf --state-dir state"));
    agent.wait_for_log("newer release");
    agent.stop();
    assert_eq!(site.read("state/sinks/k/in-use"), "3 anything");
}

#[actix::test]
async fn the_sink_is_unhealthy_for_as_long_as_a_file_cannot_be_finished() {
    let site = site("hdfs.rollCount = 1");
    // A folder that an earlier run claimed cannot be removed, as its empty file would be.
    let path = site.path("out/stuck.tmp");
    fs::create_dir_all(&path).unwrap();
    let claim = format!(r#"{{"number":1,"path":{path:?},"target":"unused","kept":0}}"#);
    let record = format!(r#"1{{"store":"file://","acknowledged":true,"files":[{claim}]}}"#);
    site.write("state/sinks/k/in-use", record);

    let agent = embedded(&site).start().await.unwrap();
    let sink = || agent.status().components.into_iter().find(|it| it.name == "k").unwrap();
    agent.sender("r").unwrap().send_safe(vec![Event::new("x")]).await.unwrap();
    until("the next file is finished", || names(&site) == ["FlumeData.N"]).await;
    assert_eq!(sink().health, Health::Failing);
    assert!(sink().fault.unwrap().contains("stuck.tmp"));
    fs::remove_dir(path).unwrap();
    until("it is healthy", || sink().health == Health::Ok).await;
    agent.shutdown().await;
}

#[test]
fn two_agents_with_the_same_numbers_leave_each_others_files_alone() {
    for names_in_use in ["", "hdfs.emptyInUseSuffix = true"] {
        let first = site(names_in_use);
        let second =
            site(&format!("hdfs.path = file://{}\n{names_in_use}", first.path("out").display()));
        // Each goes on from this number, as if their clocks showed the same millisecond.
        let record = r#"1{"4000000000000":1}"#;
        let start = |site: &crate::Site| {
            site.write("state/sinks/k/lengths", record);
            site.spawn(&mut site.command("agent -f agent.conf --state-dir state"))
        };
        first.write("in", lines(0..1));
        let agent = start(&first);
        first.wait_for_lines(1);
        agent.kill();
        if names_in_use.is_empty() {
            // As if the kill had come between the claim and the creation.
            fs::remove_file(&files_in(&first.path("out"))[0]).unwrap();
        }
        let before = first.lines().len();

        second.write("in", lines(1..2));
        let _agent = start(&second);
        first.wait_for_lines(before + 1);
        let theirs = files_in(&first.path("out")).pop().unwrap();
        assert!(theirs.to_str().unwrap().contains(".400000000000"), "{theirs:?}");
        first.write("in", "");
        first.run("agent -f agent.conf --state-dir state --exit-when-done").logged("finishing 1");
        assert_eq!(fs::read_to_string(theirs).unwrap(), lines(1..2));
    }
}

#[test]
fn a_standby_takes_over_when_a_write_fails() {
    let site = site("")
        .and("a.sinks = k standby\na.sinkgroups = g\na.sinkgroups.g.sinks = k standby")
        .and(&prefixed(
            "a.sinkgroups.g.processor.",
            "type = failover\npriority.k = 2\npriority.standby = 1",
        ))
        .and(&prefixed(
            "a.sinks.standby.",
            "type = file_roll\nchannel = c\nsink.directory = spare",
        ));
    let (agent, mut pipe) = start_piped(&site);
    send(&mut pipe, 0..10);
    site.wait_for_lines(10);
    fs::remove_dir_all(site.path("out")).unwrap();
    site.write("out", "");
    send(&mut pipe, 10..20);
    let spare = || read_all(&site.path("spare"));
    wait_until("the standby has them", || spare() == lines(10..20).as_bytes());
    agent.stop().logged("cannot ");
}
