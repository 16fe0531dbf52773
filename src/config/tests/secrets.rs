use super::*;

/// Everything shown when a component quotes each of its values in an error.
fn shown(config: &Config) -> String {
    let (agent, mut report) = open(config, Mode::Run);
    let source = agent.child("sources.r");
    for (key, value) in source.fingerprint() {
        report.error(&source.child(&key), format!("bad: {value}")).help(format!("not {value:?}"));
    }
    let error = report.finish().unwrap_err();
    format!("{error} {:?}", error.diagnostics())
}

#[test]
fn properties_keep_their_secrets() {
    let keys = "port = x${env:HIDDEN}\nkeystore-password = hunter2\nenv.KEY = hunter2
        path = s3a://id:a/hunter2@bucket/x\ncommand = curl --token hunter2\nplain = visible";
    let shown = shown(&with_source(keys));
    assert!(!shown.contains("hunter2"), "{shown}");
    for kept in ["port = x${env:HIDDEN}", "s3a://***@bucket/x", "curl --token ***", "bad: visible"]
    {
        assert!(shown.contains(kept), "{kept} in {shown}");
    }
}

#[cfg(feature = "toml")]
#[test]
fn toml_keeps_its_secrets() {
    let text = "[sources]\nr = { env = { A = 'hunter2' }, port = 1, secret = ['hunter2'] }";
    let shown = shown(&Config::from_toml(text).unwrap());
    assert!(!shown.contains("hunter2") && shown.contains("2 | port = 1"), "{shown}");

    for broken in ["[r.env]\nA = hunter2", "a = \"\"\"\nhunter2=\\q\"\"\"", "a = 'hunter2'\n["] {
        let error = Config::from_toml(broken).unwrap_err();
        assert_eq!(error.diagnostics()[0].line(), Some(2));
        assert!(!error.to_string().contains("hunter2"), "{error}");
    }
}

#[test]
fn a_secret_variable_that_is_not_set_is_named() {
    let (agent, mut report) = open(&with_source("keystore-password = ${env:NO}"), Mode::Run);
    report.error(&agent, "an error, so that all are listed");
    let shown = report.finish().unwrap_err().to_string();
    assert!(shown.contains("`${env:NO}` has no value"), "{shown}");
}
