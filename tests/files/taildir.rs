use std::fs;

use rustix::process::Signal;

use crate::support::{Site, prefixed, wait_until};
use crate::{append, rename, run_until, sorted};

/// Follows `app.log` and its rotations, or only `app.log`.
pub(crate) const PATTERNS: [&str; 2] = ["logs/app.log.*", "logs/app.log"];

pub(crate) fn tailing(pattern: &str, settings: &str) -> Site {
    let site = Site::with_source(&format!(
        "type = TAILDIR\npositionFile = pos.json\nfilegroups = g\nfilegroups.g = {pattern}\n{settings}"
    ));
    fs::create_dir(site.path("logs")).unwrap();
    site
}

pub(crate) fn copy_and_truncate(site: &Site, copy: &str, content: &str) {
    fs::copy(site.path("logs/app.log"), site.path(copy)).unwrap();
    site.write("logs/app.log", content);
}

#[test]
fn a_rename_repeats_and_loses_nothing_live_or_stopped() {
    for pattern in PATTERNS {
        let site = tailing(pattern, "");
        let rotate = |to: &str, late: &str, new: &str| {
            rename(&site, "logs/app.log", to);
            append(&site, to, late);
            append(&site, "logs/app.log", new);
        };
        site.write("logs/app.log", "1\n");
        let agent = site.start();
        site.wait_for_lines(1);
        rotate("logs/app.log.1", "2\n", "3\n");
        site.wait_for_lines(3);
        agent.stop().succeeded();
        rotate("logs/app.log.2", "4\n", "5\n");
        run_until(&site, 5);
        assert_eq!(sorted(site.lines()), ["1", "2", "3", "4", "5"]);
    }
}

#[test]
fn copy_and_truncate_sends_only_the_unread_end_of_the_copy() {
    for pattern in PATTERNS {
        let site = tailing(pattern, "");
        site.write("logs/app.log", "1\n");
        let agent = site.start();
        site.wait_for_lines(1);
        copy_and_truncate(&site, "logs/app.log.1", "2\n");
        site.wait_for_lines(2);
        agent.stop().logged("was truncated");
        append(&site, "logs/app.log", "3\n");
        copy_and_truncate(&site, "logs/app.log.2", "4 is longer\n");
        assert!(run_until(&site, 4).contains("was truncated"));
        assert_eq!(sorted(site.lines()), ["1", "2", "3", "4 is longer"]);
    }
}

#[test]
fn a_replaced_file_is_read_from_its_start_and_a_vanished_one_is_forgotten() {
    let site = tailing("logs/.*", "");
    site.write("logs/old", "same\n");
    run_until(&site, 1);
    fs::remove_file(site.path("logs/old")).unwrap();
    site.write("logs/new", "same\nmore\n");
    let _agent = site.start();
    wait_until("the entry leaves", || !site.read("pos.json").contains("logs/old"));
    site.wait_for_lines(3);
    assert_eq!(site.lines(), ["same", "same", "more"]);
}

#[test]
fn files_that_begin_alike_are_each_read_in_full() {
    let (site, banner) = (tailing("logs/.*", ""), format!("{}\n", "=".repeat(2048)));
    site.write("logs/a", format!("{banner}a\n"));
    site.write("logs/empty", "");
    site.write("logs/short", "x\n");
    run_until(&site, 3);
    site.write("logs/a.twin", format!("{banner}a\n"));
    append(&site, "logs/empty", format!("{banner}b\n"));
    run_until(&site, 7);
    assert_eq!(sorted(site.lines())[3..], ["a", "a", "b", "x"]);
}

#[test]
fn a_scan_finds_a_change_that_no_notice_tells_of() {
    let site = tailing("logs/.*", "maxOpenFiles = 1");
    (0..500).for_each(|number| site.write(&format!("logs/{number}.log"), "line\n"));
    for name in ["0.log", "499.log"] {
        fs::hard_link(site.path("logs").join(name), site.path(name)).unwrap();
    }
    let _agent = site.start();
    site.wait_for_lines(500);
    ["0.log", "499.log"].into_iter().for_each(|name| append(&site, name, "late\n"));
    site.wait_for_lines(502);
    assert_eq!(site.lines()[500..], ["late", "late"]);
}

#[test]
fn there_may_be_more_files_than_descriptors() {
    let site = tailing("glob:logs/**/*.log", "exclude = no.*");
    (0..2000).for_each(|number| site.write(&format!("logs/{number}.log"), "line\n"));
    let script =
        format!("ulimit -n 128; exec {} agent -f agent.conf", env!("CARGO_BIN_EXE_flumix"));
    let agent = site.spawn(site.program("sh").args(["-c", &script]));
    site.wait_for_lines(2000);
    append(&site, "logs/0.log", "late\n");
    site.write("logs/later/deep/no.log", "excluded\n");
    site.write("logs/later/deep/new.log", "deep\n");
    site.wait_for_lines(2002);
    agent.stop().succeeded().never_logged("ERROR");
    assert_eq!(sorted(site.lines()[2000..].to_vec()), ["deep", "late"]);
    assert_eq!(site.read("pos.json").matches("inode").count(), 2001);
}

#[test]
fn a_busy_file_does_not_starve_a_quiet_one() {
    let site = tailing("logs/.*", "");
    site.write("logs/busy", format!("{}\n", "b".repeat(999)).repeat(10_000));
    site.write("logs/quiet", "quiet\n");
    run_until(&site, 10_001);
    assert!(site.lines().iter().position(|line| line == "quiet").unwrap() < 2000);
}

#[test]
fn a_huge_line_is_split_in_bounded_memory() {
    let site = tailing("logs/.*", "");
    site.write("logs/a", [&b"a\n"[..], &vec![b'x'; 200_000_000], b"\nb\n"].concat());
    let agent = site.start();
    wait_until("all is safe", || site.read("pos.json").contains("200000005"));
    assert!(agent.proc_status("VmHWM") < 100_000);
    agent.stop().logged("split a line");
    assert_eq!(site.output().len(), 200_000_005 + 200_000_000 / (4 << 20));
}

#[test]
fn half_a_line_waits_until_it_ends_or_its_file_is_gone() {
    let site = tailing("logs/app.log", "idleTimeout = 10");
    site.write("logs/app.log", "first\nha");
    run_until(&site, 1);
    append(&site, "logs/app.log", "lf\nlast");
    let _agent = site.start();
    site.wait_for_lines(2);
    fs::remove_file(site.path("logs/app.log")).unwrap();
    site.write("logs/app.log", "next\n");
    site.wait_for_lines(4);
    assert_eq!(sorted(site.lines()), ["first", "half", "last", "next"]);
}

#[test]
fn a_pending_record_survives_a_stop_whole() {
    let site = tailing("logs/.*", "multiline.continuePattern = ^ at\nmultiline.timeout = 1h")
        .and("a.sinks.k.sink.serializer = text\na.sinks.k.sink.serializer.appendNewline = false");
    site.write("logs/a", "one\n at 1\ntwo\n at 2\n");
    run_until(&site, 1);
    append(&site, "logs/a", " at 3\n");
    let site = site.and("a.sources.r.multiline.timeout = 50");
    run_until(&site, 3);
    assert_eq!(site.output(), b"one\n at 1two\n at 2\n at 3");
}

#[test]
fn a_damaged_position_file_is_kept_aside_and_costs_nothing() {
    for (name, damage) in [("pos.json", ""), ("pos.json", "[{\"ino"), ("pos.json.flumix", "\0\0")] {
        let site = tailing("logs/.*", "");
        site.write("logs/a", "1\n");
        run_until(&site, 1);
        site.write(name, damage);
        append(&site, "logs/a", "2\n");
        // An empty file holds nothing to keep.
        assert_eq!(run_until(&site, 2).contains("is damaged"), !damage.is_empty());
        assert_eq!(site.path(&format!("{name}.damaged")).exists(), !damage.is_empty());
        assert_eq!(site.lines(), ["1", "2"]);
    }
}

#[test]
fn flume_can_take_turns_with_the_position_file() {
    let (site, name) = (tailing("logs/.*", ""), "logs/grüß & co.log");
    site.write(name, "flume\n");
    let inode = std::os::unix::fs::MetadataExt::ino(&fs::metadata(site.path(name)).unwrap());
    let recorded = include_str!("../data/taildir_position.json");
    let at = |offset: usize| {
        format!("[{}", &recorded[recorded.rfind('{').unwrap()..].trim_end())
            .replace("\"pos\":6", &format!("\"pos\":{offset}"))
            .replace("10011170", &inode.to_string())
            .replace("/var/log/app", site.path("logs").to_str().unwrap())
    };
    for (round, offset) in [(1, 6), (2, 17)] {
        site.write("pos.json", at(offset));
        append(&site, name, "ours\n");
        run_until(&site, round);
        assert_eq!(site.read("pos.json"), at(offset + 5));
        append(&site, name, "flume\n");
    }
    assert_eq!(site.lines(), ["ours", "ours"]);
}

#[test]
fn a_flume_that_runs_beside_a_source_keeps_its_own_default_positions() {
    let site = Site::with_source("type = TAILDIR\nfilegroups = g\nfilegroups.g = logs/app");
    site.write("logs/app", "1\n2\n");
    let inode = std::os::unix::fs::MetadataExt::ino(&fs::metadata(site.path("logs/app")).unwrap());
    let flume_at = |pos: u64| {
        serde_json::json!([{"inode": inode, "pos": pos, "file": site.path("logs/app")}]).to_string()
    };
    let shared = "home/.flume/taildir_position.json";
    site.write(shared, flume_at(2));
    let agent = site.start();
    site.wait_for_lines(1);
    site.write(shared, flume_at(0));
    agent.stop().succeeded();
    assert_eq!(site.read(shared), flume_at(0));

    append(&site, "logs/app", "3\n4\n");
    site.write(shared, flume_at(6));
    run_until(&site, 2);
    assert_eq!(site.lines(), ["2", "3", "4"]);
}

#[test]
fn a_link_is_followed_through_its_targets_rotation() {
    let site = tailing("logs/.*", "");
    site.write("real/0.log", "1\n");
    std::os::unix::fs::symlink("../real/0.log", site.path("logs/link")).unwrap();
    run_until(&site, 1);
    rename(&site, "real/0.log", "real/old");
    append(&site, "real/old", "2\n");
    site.write("real/0.log", "3\n");
    run_until(&site, 3);
    assert_eq!(sorted(site.lines()), ["1", "2", "3"]);
}

#[test]
fn random_rotations_and_restarts_give_every_line_once() {
    for seed in 0..4 {
        let (site, mut rng) =
            (tailing(PATTERNS[seed % 2], ""), fastrand::Rng::with_seed(seed as u64));
        let mut written = Vec::new();
        let mut write = |count: usize| {
            for _ in 0..count {
                written.push(format!("line {}", written.len()));
                append(&site, "logs/app.log", format!("{}\n", written.last().unwrap()));
            }
            written.clone()
        };
        let mut agent = Some(site.start());
        for step in 0..25 {
            site.wait_for_lines(write(rng.usize(1..20)).len());
            if rng.bool() {
                agent.take().unwrap().stop().succeeded();
            }
            let rotated = format!("logs/app.log.{step}");
            match rng.u8(..4) {
                0 => fs::remove_file(site.path("logs/app.log")).unwrap(),
                1 => site.write("logs/app.log", ""),
                2 => drop((write(3), rename(&site, "logs/app.log", &rotated))),
                _ => drop((write(3), copy_and_truncate(&site, &rotated, ""))),
            }
            agent.get_or_insert_with(|| site.start());
        }
        let written = write(1);
        site.wait_for_lines(written.len());
        agent.unwrap().stop().succeeded();
        assert_eq!(sorted(site.lines()), sorted(written), "seed {seed}");
    }
}

#[test]
#[ignore = "needs logrotate"]
fn logrotate_costs_no_line_in_either_mode() {
    for (mode, pattern) in
        ["create", "copytruncate"].iter().flat_map(|it| PATTERNS.map(|p| (it, p)))
    {
        let site = tailing(pattern, "");
        let config = format!(
            "{:?} {{\nrotate 9\n{mode}\ncompress\ndelaycompress\n}}\n",
            site.path("logs/app.log")
        );
        site.write("rotate.conf", config);
        let (agent, lines) = (site.start(), Vec::from_iter((0..5000).map(|it| it.to_string())));
        for (round, lines) in lines.chunks(1000).enumerate() {
            append(&site, "logs/app.log", format!("{}\n", lines[0]));
            site.wait_for_lines(round * 1000 + 1);
            append(&site, "logs/app.log", lines[1..].join("\n") + "\n");
            site.spawn(site.program("logrotate").args(["-f", "-s", "status", "rotate.conf"]))
                .wait()
                .succeeded();
        }
        site.wait_for_lines(lines.len());
        agent.stop().succeeded();
        assert_eq!(sorted(site.lines()), sorted(lines), "{mode} {pattern}");
    }
}

#[test]
fn old_content_can_be_left_out() {
    for setting in ["skipToEnd = true", "ignoreOlderThan = 1d"] {
        let site = tailing("logs/.*", setting);
        site.write("logs/a", "old\n");
        fs::File::open(site.path("logs/a")).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        let agent = site.start();
        wait_until("it is saved", || site.read("pos.json").contains("\"pos\":4"));
        agent.kill();
        append(&site, "logs/a", "1\n");
        site.write("logs/b", "2\n");
        run_until(&site, 2);
        assert_eq!(sorted(site.lines()), ["1", "2"]);
    }
}

#[test]
fn events_get_their_headers_and_an_empty_group_a_warning() {
    let settings = "filegroups = g h\nfilegroups.h = logs\nheaders.g.team = web";
    let site =
        tailing("logs/.*", &format!("{settings}\nfileHeader = true\nbyteOffsetHeader = true"))
            .and("a.sinks.k.type = logger");
    site.write("logs/a", "one\r\ntwo\n");
    let agent = site.start();
    for text in ["byteoffset=5", "team=web", "file=/", "`h` names a folder"] {
        wait_until(text, || (agent.log() + &agent.printed()).contains(text));
    }
}

#[test]
fn an_unreadable_match_is_reported_and_read_once_it_can_be() {
    use std::os::unix::fs::PermissionsExt;
    use std::os::unix::process::CommandExt;

    let site = tailing("logs/.*", "");
    let allow = |name, mode| fs::set_permissions(site.path(name), fs::Permissions::from_mode(mode));
    site.write("logs/closed", "2\n");
    site.write("logs/open", "1\n");
    allow("logs/closed", 0).and(allow("", 0o777)).unwrap();
    // Root may read anything, and another user may not reach the build folder.
    let copy = [env!("CARGO_BIN_EXE_flumix"), "."];
    site.spawn(site.program("cp").args(copy)).wait().succeeded();
    let mut command = site.program(site.path("flumix"));
    if rustix::process::geteuid().is_root() {
        command.uid(65534);
    }
    let agent = site.spawn(command.args(["agent", "-f", "agent.conf"]));
    agent.wait_for_log("logs/closed");
    site.wait_for_lines(1);
    allow("logs/closed", 0o644).unwrap();
    site.wait_for_lines(2);
    assert_eq!(site.lines(), ["1", "2"]);
}

#[test]
fn two_sources_cannot_share_a_position_file() {
    let other =
        "type = taildir\nchannels = c\npositionFile = pos.json\nfilegroups = g\nfilegroups.g = x";
    let site = tailing("logs/.*", "").and("a.sources = r s").and(&prefixed("a.sources.s.", other));
    site.start().wait_for_log("another source keeps its positions");
}

#[test]
fn deleting_the_position_file_starts_over() {
    let site = tailing("logs/.*", "");
    site.write("logs/a", "1\n");
    run_until(&site, 1);
    fs::remove_file(site.path("pos.json")).unwrap();
    run_until(&site, 2);
    assert_eq!(site.lines(), ["1", "1"]);
}

#[test]
fn a_log_named_like_the_position_file_is_read_and_that_file_is_not() {
    let site = tailing("logs/.*", "positionFile = logs/pos");
    site.write("logs/postgres.log", "1\n");
    run_until(&site, 1);
    append(&site, "logs/postgres.log", "2\n");
    run_until(&site, 2);
    assert_eq!(site.read("logs/pos").matches("inode").count(), 1);
}

#[test]
fn a_writer_of_many_small_writes_is_followed_through_renames() {
    let (site, lines) =
        (tailing("logs/app.log.*", ""), Vec::from_iter((0..30_000).map(|it| it.to_string())));
    let agent = site.start();
    wait_until("the source has started", || site.read("pos.json") == "[]");
    for (round, lines) in lines.chunks(10_000).enumerate() {
        lines.iter().for_each(|line| append(&site, "logs/app.log", format!("{line}\n")));
        rename(&site, "logs/app.log", &format!("logs/app.log.{round}"));
    }
    site.wait_for_lines(lines.len());
    agent.stop().succeeded();
    assert_eq!(sorted(site.lines()), sorted(lines));
}

#[test]
fn files_that_are_rotated_before_a_slow_agent_looks_are_read() {
    let site = tailing("logs/app.log", "");
    site.write("logs/other", "unwanted\n");
    let agent = site.start();
    wait_until("the source has started", || site.read("pos.json") == "[]");
    agent.signal(Signal::STOP);
    site.write("logs/app.log", "1\n");
    rename(&site, "logs/app.log", "logs/app.log.1");
    site.write("logs/app.log", "2\n");
    rename(&site, "logs/app.log.1", "logs/app.log.2");
    rename(&site, "logs/app.log", "logs/app.log.1");
    rename(&site, "logs/other", "logs/other.1");
    agent.signal(Signal::CONT);
    site.wait_for_lines(2);
    agent.stop().succeeded();
    assert_eq!(sorted(site.lines()), ["1", "2"]);
}

#[test]
#[ignore = "needs root, to mount a tmpfs"]
fn a_reload_and_a_restart_on_a_full_disk_repeat_nothing() {
    let site = tailing("logs/app.log", "positionFile = small/pos.json");
    site.write("logs/app.log", "1\n");
    let script = r#"mkdir small && mount -t tmpfs -o size=1m tmpfs small || exit
        add() { echo $1 >> logs/app.log; until grep -rq $1 out; do sleep 0.01; done; }
        "$0" agent -f agent.conf &
        until [ -s small/pos.json ]; do sleep 0.01; done
        cat /dev/zero > small/ballast
        add 2
        echo a.sources.r.fileHeader = true >> agent.conf
        "$0" reload -f agent.conf
        add 3
        kill $!; wait
        "$0" agent -f agent.conf &
        add 4
        kill $!; wait"#;
    let arguments = ["--mount", "--pid", "--kill-child", "sh", "-c", script];
    let mut unshare = site.program("unshare");
    let ended = site.spawn(unshare.args(arguments).arg(env!("CARGO_BIN_EXE_flumix"))).wait();
    assert_eq!(site.lines(), ["1", "2", "3", "4"]);
    ended.logged("restarted source r").logged("No space left");
}
