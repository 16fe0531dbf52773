use crate::support::{Running, Site, prefixed, wait_until};

pub(crate) fn site(lines: usize, settings: &str) -> Site {
    let sink = format!("type = exec\nshell = /bin/sh -c\nrestartThrottle = 1\n{settings}");
    let site = Site::with_source(&format!("type = exec\ncommand = seq {lines}"));
    site.write("out/lines", "");
    site.and(&prefixed("a.sinks.k.", &sink))
}

#[test]
fn a_command_that_prints_much_gets_everything() {
    let site = site(300_000, "command = tee out/lines");
    site.run_to_end().succeeded().logged("300000 events delivered");
    assert!(site.lines().into_iter().eq((1..=300_000).map(|number| number.to_string())));
}

#[test]
fn events_that_were_never_read_are_not_delivered() {
    let site = site(3, "command = sleep 0.2\nrestart = never");
    let agent = site.spawn(&mut site.command("agent -f agent.conf --stop-timeout 1"));
    agent.wait_for_log("gave up");
    agent.stop().logged(": 0 events delivered");
}

#[test]
fn a_command_that_ends_while_idle_is_run_again_by_its_policy() {
    let site = site(0, "command = echo ran >> out/lines; exit 3");
    let agent = site.start();
    wait_until("it has run again", || site.lines().len() >= 2);
    agent.stop().logged("status 3");
    site.and("a.sinks.k.restart = never").start().wait_for_log("gave up");
}

#[test]
fn a_drain_and_a_run_to_the_end_wait_for_the_command_and_tell_how_it_ended() {
    for status in [0, 3] {
        let command =
            format!("cat > read; sleep 0.5; cat read >> out/lines; echo >> runs; exit {status}");
        let site = site(100, &format!("stopGrace = 10\ncommand = {command}"));
        site.run_to_end().with_status(status);
        // A command that fails may not have finished its last event.
        let repeats = usize::from(status != 0);
        let agent = site.start();
        agent.wait_for_log("source r: the command ended");
        site.drain().wait().with_status(status.min(1));
        agent.wait().succeeded();
        assert_eq!((site.lines().len(), site.read("runs")), (200 + repeats, "\n\n".into()));
    }
}

/// An agent whose drain waits for the command, until the file `go` is there.
fn held_in_a_drain(arguments: &str) -> (Site, Running, Running) {
    let command =
        "cat > read; touch ended; until [ -e go ]; do sleep 0.01; done; cat read >> out/lines";
    let site = site(3, &format!("command = trap '' TERM; {command}\nstopGrace = 1m"));
    let agent =
        site.spawn(&mut site.command(&format!("agent -f agent.conf --state-dir st {arguments}")));
    agent.wait_for_log("source r: the command ended");
    wait_until("it answers", || site.run("status --state-dir st").status.success());
    let drain = site.spawn(&mut site.command("drain --state-dir st"));
    wait_until("the input has ended", || site.path("ended").exists());
    (site, agent, drain)
}

#[test]
fn a_drain_fails_if_a_stop_cuts_the_command_short() {
    let (_site, agent, drain) = held_in_a_drain("--stop-timeout 1");
    agent.stop();
    drain.wait().with_status(1).logged("not empty");
}

#[test]
fn neither_a_reload_nor_late_letters_disturb_the_command_of_a_drain() {
    let (site, agent, drain) = held_in_a_drain("");
    let site = site.and("a.sinks.k.logStdErr = true");
    agent.wait_for_log("takes no new config");
    site.write("st/sinks/k/dead-letters/letters.jsonl", "{\"version\":1,\"body\":\"late\"}\n");
    site.run("dead-letters resend --state-dir st").succeeded();
    let attempts = || site.run("status --json --state-dir st").stdout;
    wait_until("the letter is taken", || attempts().contains("\"EventDrainAttemptCount\":4"));
    site.write("go", "");
    drain.wait().succeeded();
    assert_eq!(site.lines(), ["1", "2", "3", "late"]);
}

#[test]
fn an_event_of_several_lines_is_delivered_only_when_its_last_is_acknowledged() {
    let command = "while read -r line; do [ $line = 5 ] && mkdir died 2> /dev/null && exit 1; \
                   echo $line >> out/lines; echo ok; done";
    let site = site(12, &format!("acknowledge = true\ncommand = {command}"));
    let site = site.and("a.sources.r.multiline.startPattern = ^(1|4|7|10)$");
    site.run_to_end().succeeded().logged("4 events delivered");
    assert_eq!(site.lines().join(" "), "1 2 3 4 4 5 6 7 8 9 10 11 12");
}
