//! Nothing outlives the agent, and nothing piles up in it.

use std::fs;

use crate::script;
use crate::support::{Running, Site, is_alive, wait_until};

/// A pipeline whose members have children. One ignores TERM, and two leave the process group.
const FAMILY: &str = r#"
(trap '' TERM; sleep 600 & echo $!; wait) | (cat; sleep 600) &
timeout 600 sh -c 'echo $$; exec sleep 600' &
setsid sh -c 'echo $$; exec sleep 600' &
echo $$
wait
"#;

fn start_family() -> (Site, Running, Vec<u32>) {
    let site = script(FAMILY, "stopGrace = 300");
    let agent = site.start();
    site.wait_for_lines(4);
    let family: Vec<u32> = site.lines().iter().map(|line| line.parse().unwrap()).collect();
    assert!(family.iter().all(|&pid| is_alive(pid)));
    (site, agent, family)
}

fn children_of(pid: u32) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    let lists: String =
        threads.flat_map(|thread| fs::read_to_string(thread.path().join("children"))).collect();
    lists.split_whitespace().map(|child| child.parse().unwrap()).collect()
}

#[test]
fn e1_a_stop_leaves_no_descendant() {
    let (_site, agent, mut family) = start_family();
    family.extend(children_of(agent.id()));
    agent.stop().succeeded();
    assert_eq!(family.into_iter().find(|&pid| is_alive(pid)), None);
}

#[test]
fn e1_sigkill_leaves_no_descendant() {
    let (_site, agent, mut family) = start_family();
    family.extend(children_of(agent.id()));
    agent.kill();
    wait_until("the family is gone", || !family.iter().any(|&pid| is_alive(pid)));
}

#[test]
#[ignore = "needs unshare, and the right to make a PID namespace"]
fn e2_as_pid_1_no_zombies_pile_up() {
    let site =
        script("sleep 0.01 > /dev/null & true & echo $PPID", "restart = true\nrestartThrottle = 0");
    let mut unshare = site.program("unshare");
    unshare.args(["--pid", "--fork", "--mount-proc", "--kill-child", env!("CARGO_BIN_EXE_flumix")]);
    let container = site.spawn(unshare.args(["agent", "-f", "agent.conf"]));
    site.wait_for_lines(50);
    let [agent] = children_of(container.id())[..] else { panic!("unshare has one child") };
    let count = |what: &str| fs::read_dir(format!("/proc/{agent}/{what}")).unwrap().count();
    let (descriptors, threads) = (count("fd"), count("task"));

    site.wait_for_lines(500);
    assert_eq!(site.lines()[0], "1");
    assert!(children_of(agent).len() < 10, "{:?}", children_of(agent));
    assert!(count("fd") < descriptors + 12 && count("task") <= threads + 2);
}

#[test]
fn a_thousand_commands_share_a_few_threads() {
    let names: Vec<_> = (0..1000).map(|number| format!("s{number}")).collect();
    let source = |name: &String| {
        let key = format!("a.sources.{name}");
        format!(
            "{key}.type = exec\n{key}.channels = c\n{key}.shell = /bin/sh -c\n{key}.command = echo {name}; exec sleep 600\n"
        )
    };
    let site = Site::new(crate::support::TO_FILES)
        .and(&format!("a.sources = {}", names.join(" ")))
        .and(&names.iter().map(source).collect::<String>());
    let agent = site.start();
    site.wait_for_lines(1000);
    assert!(agent.proc_status("Threads") < 20);
    let commands = children_of(agent.id());
    agent.stop().succeeded().logged("1000 events delivered");
    assert!(commands.len() >= 1000 && !commands.into_iter().any(is_alive));
}
