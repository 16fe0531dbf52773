//! A mistake that would leak or garble events stops the start, and a harmless leftover does not.

#![cfg(all(feature = "tail", feature = "http", feature = "avro", feature = "tls"))]

use crate::support::{Site, prefixed};

const CARD: &str = "type = exec\ncommand = echo 4111222233334444";
const MASK: &str = r"interceptors.m.type = search_replace
    interceptors.m.searchPattern = \\d{16}
    interceptors.m.replaceString = XXXX";
const HDFS: &str = "type = hdfs\nsink.directory =\nhdfs.path = file:///nowhere";

/// A source with the keys of a mask that is not listed yet, and more `settings`.
fn masking(settings: &str) -> Site {
    Site::with_source(&format!("{CARD}\n{MASK}\n{settings}"))
}

fn source(settings: &str) -> Site {
    Site::with_source(&format!("{CARD}\n{settings}"))
}

fn sink(settings: &str) -> Site {
    source("").and(&prefixed("a.sinks.k.", settings))
}

#[track_caller]
fn assert_refused(site: &Site, cause: &str) {
    for ended in [site.check(), site.run_to_end()] {
        let log = ended.with_status(1).log;
        let mut errors = log.split("\n\n").filter(|problem| problem.contains("error: "));
        assert!(errors.any(|error| error.contains(cause)), "{cause:?} is not in:\n{log}");
    }
    assert!(!site.path("out").exists());
}

#[test]
fn a_mask_that_would_not_run_is_refused() {
    let listed = masking("interceptors = m");
    listed.run_to_end().succeeded();
    assert_eq!(listed.lines(), ["XXXX"]);

    let misspelt_throughout = format!("interceptor = m\n{}", MASK.replace("ors.", "or."));
    for (site, cause) in [
        (masking("interceptor = m"), "did you mean `interceptors`?"),
        (source(&misspelt_throughout), "did you mean `interceptors.m.type`?"),
        (masking(""), "this list is missing"),
        (masking("interceptors = t\ninterceptors.t.type = timestamp"), "not listed"),
        (source("").and("a.source.r.interceptors = m"), "does nothing here"),
        (source("").and("a.sources.rr.interceptors = m"), "not listed"),
        (source("").and("b.sources.r.interceptors = m"), "no agent is called `b`"),
        (sink("interceptors = m"), "does nothing here"),
    ] {
        assert_refused(&site, cause);
    }
}

#[test]
fn a_pattern_that_would_mean_something_else_is_refused() {
    for (settings, cause) in [
        (r"searchPattern = \d{16}", r"`\d` is `d`"),
        (r"searchPattern = a\.b", r"`\.` is `.`"),
        (r"searchPattern = ${card}", r"`\d` is `d`"),
        (r"searchPattern = \\d{16} # cards", "`#` comment"),
        (r"replaceString = \$0", r"`\$` is `$`"),
    ] {
        let site = masking(&format!("interceptors = m\ninterceptors.m.{settings}"));
        assert_refused(&site.and(r"card = \d{16}"), cause);
    }
    assert_refused(&source(r"multiline.startPattern = ^\S"), r"`\S` is `S`");
    assert_refused(&source(r"command = sed s/(.)/\1/"), r"`\1` is `1`");
    let spool = Site::with_source("type = spooldir\nspoolDir = .\nignorePattern = ^\\..*");
    assert_refused(&spool, r"`\.` is `.`");
}

#[test]
fn a_misspelt_or_misplaced_key_that_shapes_events_is_refused() {
    let filter = "interceptors = f\ninterceptors.f.type = regex_filter";
    let listener = |settings: &str| Site::with_source(&format!("port = 0\n{settings}"));
    for (site, cause) in [
        (source("selecter.type = multiplexing"), "did you mean `selector.type`?"),
        (source("selector = multiplexing"), "every channel gets every event"),
        (source("selector.mapping.x = c"), "every channel gets every event"),
        (source(&format!("{filter}\ninterceptors.f.excludeEvent = true")), "excludeEvents`?"),
        (source(&format!("{filter}\ninterceptors.f.exclude = true")), "excludeEvents`?"),
        (source("multilines.startPattern = ^a"), "did you mean `multiline.startPattern`?"),
        (sink("serializer = json"), "did you mean `sink.serializer`?"),
        (sink("type = null\nserializer = json"), "does nothing here"),
        (sink(&format!("{HDFS}\nhdfs.filetype = DataStream")), "did you mean `hdfs.fileType`?"),
        (sink(&format!("{HDFS}\nserializer = json\nhdfs.codeC = gzip")), "take no serializer"),
        (sink(&format!("{HDFS}\nserializer = text")), "take no serializer"),
        (listener("type = http\nbnd = 127.0.0.1"), "did you mean `bind`?"),
        (listener("type = http\nbind = 127.0.0.1\nbearerTokn = x"), "security setting"),
        (listener("type = http\nbind = 127.0.0.1\nkeystore = k.p12"), "travel in clear"),
        (listener("type = avro\nbind = 127.0.0.1\nipFilterRules = deny:ip:*"), "rules are off"),
    ] {
        assert_refused(&site, cause);
    }
}

#[test]
fn harmless_leftovers_are_warnings() {
    let two =
        "interceptors = i1 i2\ninterceptors.i1.type = regex_filter\ninterceptors.i2.type = host";
    for site in [
        masking("interceptors ="),
        source("interceptors.t.type = timestamp"),
        source(&format!("{two}\ninterceptors.i1.preserveExisting = true")),
        source("selector.type = replicating\nselector.mapping.x = c"),
        source("handler.type = json\ninputCharset = UTF-8\nspoolDir = /in\nbatchsize = 5"),
        source("").and("a.sources.old.type = jms\na.sources.old.interceptors = ${gone}"),
        source("").and("old.sources.x.interceptors = m"),
        source("").and("a.sinkgroups = g\na.sinkgroups.g.sinks = k\na.sinkgroups.g.selector = x"),
        sink("serializer = TEXT\nhdfs.fileType = DataStream"),
        sink("key.serializer = org.apache.kafka.common.serialization.StringSerializer"),
    ] {
        site.run_to_end().succeeded().logged("WARN");
        assert_eq!(site.lines(), ["4111222233334444"]);
    }
}

#[test]
fn a_placeholder_that_nothing_resolves_is_refused() {
    let posting = |token: &str| {
        sink(&format!("type = http\nendpoint = http://127.0.0.1:1/\nbearerToken = {token}"))
    };
    for (site, cause) in [
        (posting("${vault:x}"), "`${vault:x}` has no value"),
        (posting("${vault:x:-y}"), "the known prefixes"),
        (posting("${f['db.password']}"), "lists no filter"),
        (posting("${TOKEN}"), "no key has that name"),
        (posting("${env:TOKEN"), "not closed"),
        (source("command = tail -F ${LOG}"), "no shell reads this"),
        (source("shell = sh -c\ncommand = echo ${vault:x}"), "the known prefixes"),
        (sink("sink.directory = out/${date:QQ}"), "date pattern"),
    ] {
        assert_refused(&site, cause);
    }
    posting("hun${ter2}").check().with_status(1).never_logged("ter2");

    let site = posting("${env:TOKEN}");
    let mut agent = site.command("agent -f agent.conf --exit-when-done");
    site.spawn(agent.env("TOKEN", "")).wait().with_status(1).logged("is empty");
}

#[test]
fn a_shell_keeps_its_variables_and_a_filter_takes_any_key() {
    let site =
        source("shell = sh -c\ncommand = N=abc; echo ${N:-5} ${M:-5} ${N%c} ${f['db.password']}")
            .and("a.configfilters = f\na.configfilters.f.type = external")
            .and("a.configfilters.f.command = echo");
    site.run_to_end().succeeded();
    assert_eq!(site.lines(), ["abc 5 ab db.password"]);
}

#[test]
fn blanks_that_are_written_as_escapes_stay() {
    let site = masking("interceptors = m")
        .and("a.sources.r.interceptors.m.replaceString = \\ $0\\n  \t")
        .and("a.sinks.k.sink.serializer.appendNewline = false");
    site.run_to_end().succeeded();
    assert_eq!(site.output(), b" 4111222233334444\n");
}

#[test]
fn toml_has_no_unknown_key_and_needs_no_list_of_file_groups() {
    let site = Site::new("");
    site.write("logs/app.log", "line\n");
    let write = |source: &str| {
        let config = format!(
            "folder = 'out'
            channels.c.type = 'memory'
            sinks.k = {{ type = 'file_roll', channel = 'c', sink.directory = '${{folder}}' }}
            [sources.r]
            type = 'taildir'
            channels = ['c']
            {source}"
        );
        site.write("agent.toml", config);
    };
    let group = "filegroups.f = 'logs/.*'";
    for (more, cause) in [
        ("idleTimeot = 5", "did you mean `idleTimeout`?"),
        ("[sink.l]\ntype = 'null'", "did you mean `sinks`?"),
        (r#"multiline.startPattern = "\bat""#, "backspace"),
    ] {
        write(&format!("{group}\n{more}"));
        site.run("check -f agent.toml").with_status(1).logged(cause);
    }
    write("[sources.r.filegroups]\nf = 'logs/.*'");
    site.run("check -f agent.toml --deny-warnings").succeeded();
    write(group);
    let agent = site.spawn(&mut site.command("agent -f agent.toml"));
    site.wait_for_lines(1);
    agent.stop().succeeded();

    site.write("named.toml", "a.sources.r.type = 'seq'\nb.source.r.type = 'seq'");
    site.run("check -f named.toml").with_status(1).logged("b.source.r.type: unknown key");
}

#[test]
fn check_names_what_is_rarely_meant_once_and_until_it_is_chosen() {
    let site = sink(HDFS).and("a.sources = r s t").and(
        &["s", "t"]
            .map(|name| {
                prefixed(&format!("a.sources.{name}."), "type = http\nport = 0\nchannels = c")
            })
            .concat(),
    );
    let log = site.check().succeeded().log;
    for advice in ["ten events", "a crash loses", "all interfaces (and 1 more like it)"] {
        assert_eq!(log.matches(advice).count(), 1, "{advice} in {log}");
    }
    let site = site
        .and("a.sources.s.bind = 0.0.0.0\na.sources.t.bind = 127.0.0.1")
        .and("a.sinks.k.hdfs.rollCount = 10\na.sinks.k.hdfs.rollSize = 0")
        .and("a.channels.c.acceptLoss = true");
    site.check().succeeded().never_logged("ten events");
    site.check().never_logged("a crash loses").never_logged("all interfaces");

    let replaying = Site::with_source("type = taildir\nfilegroups = g\nfilegroups.g = in");
    replaying.run("check -f agent.conf --deny-warnings").succeeded();
}

#[test]
fn test_cuts_its_sample_as_the_agent_does() {
    let site = source("command = cat sample\nmultiline.startPattern = ^[0-9]");
    site.write("sample", "1 failed\n at a\n at b\n2 ok");
    let shown = site.run("test -f agent.conf sample").succeeded().stdout;
    assert_eq!(
        shown,
        "line 1: to c\n  body   1 failed\\n at a\\n at b\nline 4: to c\n  body   2 ok\n"
    );

    let site = source("charset = ISO-8859-1\noutputCharset = UTF-8\nmaxLineLength = 4");
    site.write("sample", b"caf\xe9s\n");
    let shown = site.run("test -f agent.conf sample").succeeded().stdout;
    assert!(shown.contains("body   café\n") && shown.matches("line 1:").count() == 2, "{shown}");
}
