use super::*;

fn resolve(value: &str, more: &str, mode: Mode) -> (String, Vec<String>) {
    let config = with_source(&format!("x = {value}")).merge(Config::from_properties(more).unwrap());
    let (agent, report) = open(&config, mode);
    (agent.child("sources.r.x").text().unwrap().to_owned(), summaries(report))
}

#[test]
fn variables_nest_and_can_be_escaped() {
    let value = "${env:APP_${which}} ${env:NO:-${sys:no:-deep}} $${NAME} ${date:'at' yy} $${open";
    let year = jiff::Zoned::now().year() % 100;
    let expected = format!("prod deep ${{NAME}} at {year} ${{open");
    assert_eq!(resolve(value, "which = ENV", Mode::Run), (expected, vec![]));
}

#[test]
fn an_unset_variable_is_an_error_except_in_a_check() {
    for (mode, severity) in [(Mode::Run, "Error"), (Mode::Check, "Warning")] {
        let problem = &resolve("${env:NO}", "", mode).1[0];
        assert!(problem.starts_with(severity) && problem.contains("`${env:NO}` has no value"));
    }
    let unlisted = "a.sources.spare.x = ${env:NO}";
    assert_eq!(resolve("x${env:NO:-}", unlisted, Mode::Run), ("x".into(), vec![]));
}

#[test]
fn cycles_and_explosions_are_errors() {
    assert!(resolve("${p}", "p = ${q}\nq = ${p}", Mode::Run).1[0].contains("cycle"));
    let doubling: String = (0..30).map(|n| format!("k{n} = ${{k{0}}}${{k{0}}}\n", n + 1)).collect();
    assert!(resolve("${k0}", &(doubling + "k30 ="), Mode::Run).1[0].contains("more than 32 MiB"));
}

fn filter(kind: &str, command: &str) -> String {
    let command = format!("a.configfilters.f.command = {command}");
    format!("a.configfilters = f\na.configfilters.f.type = {kind}\n{command}")
}

#[test]
fn filters_answer_or_say_why_not() {
    let run = |value, kind, command| resolve(value, &filter(kind, command), Mode::Run);
    assert_eq!(run("${f['APP_ENV']} ${f[APP_PORT]}", "env", ""), ("prod 4141".into(), vec![]));
    assert_eq!(run("${f[\"key\"]}", "external", "echo got"), ("got key".into(), vec![]));
    assert!(run("${f[key]}", "external", "false").1[0].contains("exit status: 1"));
    assert!(run("${f[key]}", "external", "cat /dev/zero").1[0].contains("longer than 1 MiB"));
    assert!(run("${f[key]}", "hadoop", "").1[0].contains("`hadoop` config filter is not"));
}

#[test]
fn a_check_neither_runs_a_filter_nor_judges_its_value() {
    #[derive(serde::Deserialize)]
    struct Settings {
        #[serde(rename = "port")]
        _port: u16,
    }
    let folder = tempfile::tempdir().unwrap();
    let mark = folder.path().join("ran");
    let filter = filter("external", &format!("sh -c :>$0 {}", mark.display()));
    let config = with_source("port = ${f[port]}").merge(Config::from_properties(&filter).unwrap());

    let (settings, report) = read_from::<Settings>(&config, Mode::Check);
    assert!(settings.is_some() && problems(report).is_empty() && !mark.exists());
    assert!(read_from::<Settings>(&config, Mode::Run).1.finish().is_err() && mark.exists());
}
