use super::*;

fn members(config: &Config) -> (Vec<String>, Vec<String>) {
    let (agent, mut report) = open(config, Mode::Run);
    let members = agent.child("sources").members(&mut report);
    for member in &members {
        member.ignore();
    }
    agent.report_unread(&mut report);
    (members.iter().map(|member| member.name().to_owned()).collect(), summaries(report))
}

#[test]
fn the_agent_is_named_unless_it_is_alone() {
    let config = Config::from_properties("web.sources = r\ndb.sinks = k\nbase = x").unwrap();
    let mut report = Report::default();
    assert_eq!(config.agent(Some("db"), Mode::Run, &mut report).unwrap().key(), "db");
    assert!(config.agent(None, Mode::Run, &mut report).is_none());
    assert!(config.agent(Some("wbe"), Mode::Run, &mut report).is_none());
    assert_eq!(
        summaries(report),
        [
            "Error: the config has several agents: `web`, `db` (name the one to use (`-n NAME`))",
            "Error: the config has no agent `wbe` (did you mean `web`?)",
        ]
    );
}

#[test]
fn members_keep_their_order_and_strays_are_named() {
    let text = "a.sources = z web z\na.sources.wbe.x = 1\na.sources.wbe.y = 1\nb.sinks.k.x = 1";
    let (names, problems) = members(&Config::from_properties(text).unwrap());
    assert_eq!(names, ["z", "web"]);
    assert_eq!(
        problems,
        [
            "Warning: line 2: a.sources.wbe: not listed in `a.sources`, so its keys do nothing (did you mean `web`?)",
            "Warning: line 4: b.sinks.k.x: no agent is called `b`, so its keys do nothing",
        ]
    );
}

#[test]
fn a_misspelt_list_is_named() {
    let config = Config::from_properties("a.source = r\na.sources.r.type = seq").unwrap();
    assert_eq!(
        members(&config).1,
        [
            "Warning: line 1: a.source: unknown key, which does nothing (did you mean `sources`?)",
            "Warning: line 2: a.sources: this list is missing, so the keys below it do nothing (add `a.sources = r`)",
        ]
    );
}

#[test]
fn a_key_that_serves_as_a_variable_is_not_unknown() {
    let text = "a.sources = r\na.password = x\na.sources.r.p = ${a.password}";
    assert_eq!(members(&Config::from_properties(text).unwrap()).1, [""; 0]);
}

#[test]
fn tables_are_members_in_written_order() {
    let json = r#"{"sources": {"z": {"type": "seq", "x": null}, "b": {}}}"#;
    let config: Config = serde_json::from_str(json).unwrap();
    assert_eq!(members(&config), (vec!["z".into(), "b".into()], vec![]));
    assert_eq!(format!("{config:?}"), r#"Config { agents: ["agent"], .. }"#);
    assert!(serde_json::from_str::<Config>(r#"{"sources": [{"type": "seq"}]}"#).is_err());
    #[cfg(feature = "toml")]
    assert_eq!(members(&Config::from_toml("[a.sources.z]\n[a.sources.b]").unwrap()).0, ["z", "b"]);
}

#[test]
fn many_components_each_get_their_suggestion() {
    #[derive(serde::Deserialize)]
    struct Settings {
        #[serde(rename = "port")]
        _port: u16,
    }
    let names: Vec<_> = (0..10_000).map(|n| format!("r{n}")).collect();
    let keys: String = names.iter().map(|name| format!("a.sources.{name}.prot = 1\n")).collect();
    let config = Config::from_properties(&format!("a.sources = {}\n{keys}", names.join(" ")));
    let (agent, mut report) = open(&config.unwrap(), Mode::Run);
    for member in agent.child("sources").members(&mut report) {
        assert!(member.settings::<Settings>(&mut report).is_none());
    }
    agent.report_unread(&mut report);
    let problems = problems(report);
    let helped = problems.iter().filter(|problem| problem.remedy() == Some("did you mean `port`?"));
    assert_eq!((problems.len(), helped.count()), (20_000, 10_000));
}
