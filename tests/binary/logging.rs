//! The agent's log on stderr.

use serde_json::{Value, json};

use crate::script;

const RUN_TWICE: &str = "logStdErr = true\nrestart = true\nrestartThrottle = 1\nrestartLimit = 1";

#[test]
fn json_lines_about_a_component_have_its_kind_name_and_run() {
    let site = script("echo oops >&2; exit 2", RUN_TWICE);
    let ended = site.run("agent -f agent.conf --exit-when-done --log-format json");
    let lines = ended.log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let (about_source, others): (Vec<_>, Vec<_>) =
        lines.partition(|line| line["message"].as_str().unwrap().starts_with("source r: "));

    let fields = |message: &str| -> Vec<Value> {
        let lines = about_source.iter().filter(|line| line["message"] == message);
        lines.map(|line| json!([line["kind"], line["name"], line["run"]])).collect()
    };
    let runs = [json!(["source", "r", 1]), json!(["source", "r", 2])];
    assert_eq!(fields("source r: stderr: oops"), runs);
    let failure = "source r: the command ended with status 2; its stderr ended with: oops";
    assert_eq!(fields(failure), runs[..1]);
    assert!(about_source.iter().all(|line| line["kind"] == "source" && line["name"] == "r"));
    assert!(!others.is_empty() && others.iter().all(|line| line.get("kind").is_none()));
}

#[test]
fn text_lines_name_their_component_once() {
    let site = script("echo oops >&2; exit 2", RUN_TWICE);
    let ended = site.run("agent -f agent.conf --exit-when-done");
    assert_eq!(ended.log.matches(" INFO source r: stderr: oops\n").count(), 2, "{}", ended.log);
    ended.logged(" INFO agent a stopped").never_logged("kind=");
}
