use flumix::{Agent, Config, Event, source::Input};
use serde_json::json;

use crate::support::{Site, golden};

/// Writes each batch through a `file_roll` sink with `settings`.
async fn written(settings: &str, batches: &[Vec<Event>]) -> Site {
    let site = Site::new("");
    let config = format!(
        "a.channels = c\na.channels.c.type = memory\na.sinks = k\na.sinks.k.type = file_roll\n\
         a.sinks.k.channel = c\na.sinks.k.sink.directory = {}\n{settings}",
        site.path("out").display()
    );
    let agent = Agent::builder().config(Config::from_properties(&config).unwrap());
    let agent = agent.source("in", Input::new(), "c").start().await.unwrap();
    for batch in batches {
        agent.sender("in").unwrap().send_safe(batch.clone()).await.unwrap();
    }
    agent.shutdown().await;
    site
}

#[actix::test]
async fn the_output_is_what_flume_wrote() {
    // Flume ignored a `serializer` without `sink.` before it, which is refused here.
    for row in golden::table("serializers").into_iter().filter(|it| it["name"] != "prefix-left-out")
    {
        let settings = golden::properties(&row, "a.sinks.k.");
        let site = written(&settings, &[golden::events(&row["input"])]).await;
        assert_eq!(Some(site.output()), golden::bytes(&row, "output"), "{}", row["name"]);
    }
}

#[actix::test]
async fn json_keeps_any_body() {
    let events = vec![Event::new("é\n\"").with_header("a", "1"), Event::new(&b"\xFF"[..])];
    let site = written("a.sinks.k.sink.serializer = json", &[events]).await;
    let lines = site.lines().into_iter().map(|line| line.parse::<serde_json::Value>().unwrap());
    let expected = [
        json!({"headers": {"a": "1"}, "body": "é\n\""}),
        json!({"headers": {}, "body_base64": "/w=="}),
    ];
    assert_eq!(Vec::from_iter(lines), expected);
}

#[cfg(feature = "avro")]
#[actix::test]
#[ignore = "needs Python's fastavro"]
async fn fastavro_reads_every_file() {
    const READ: &str = "import fastavro, json, sys
for path in sys.argv[2:]:
    reader = fastavro.reader(open(path, 'rb'))
    assert reader.codec == sys.argv[1]
    for record in reader:
        print(json.dumps({'headers': record['headers'], 'body_hex': record['body'].hex()}))";
    let event = |n: u8| Event::new(vec![n; n.into()]).with_header("kéy", n.to_string());
    let batches = [Vec::from_iter((0..=255).map(event)), vec![Event::new("bare")]];
    for codec in ["null", "deflate", "snappy", "bzip2", "zstandard"] {
        for roll in ["0", "1ms"] {
            let settings = format!(
                "serializer = avro_event\nserializer.compressionCodec = {codec}
                 serializer.syncIntervalBytes = 4000\nrollInterval = {roll}"
            );
            let site =
                written(&crate::support::prefixed("a.sinks.k.sink.", &settings), &batches).await;
            let mut python = site.program("python3");
            python.args(["-c", READ, codec]).args(crate::support::files_in(&site.path("out")));
            let printed = site.spawn(&mut python).wait().succeeded().stdout;
            let events = printed.lines().map(|line| golden::event(&line.parse().unwrap()));
            assert_eq!(Vec::from_iter(events), batches.concat());
        }
    }
}
