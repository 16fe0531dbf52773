//! `--admin`, Flume's metrics port, and the routes in a host's application.

use actix_web::{App, test as web};
use flumix::admin::Admin;
use flumix::metrics::Metric;
use flumix::sink::{Null, SinkContext};
use flumix::{Agent, Batch, BoxError, Event, Sink, channel::Memory, source::Input};
use serde_json::Value;

use crate::support::Site;
use crate::{FOLLOW, Watched, assert_has, request};

const DELIVERED_4: &str = r#"flumix_sink_event_drain_success_total{name="k",type="file_roll"} 4"#;

#[test]
fn flumes_port_has_the_recorded_attributes_and_nothing_else() {
    let config = "a.channels.c.capacity = 100\na.channels = c d\na.sources.r.channels = c d\n\
                  a.channels.d.type = file\na.channels.d.dataDirs = data\n\
                  a.channels.d.checkpointDir = checkpoint\n\
                  a.sinks = k n\na.sinks.n.type = null\na.sinks.n.channel = d";
    let agent = Watched::following("1\n2\n3\n4\n", config);
    agent.wait_for_metric(r#"flumix_sink_event_drain_success_total{name="n",type="null"} 4"#);
    agent.wait_for_metric(r#"flumix_source_event_accepted_total{name="r",type="exec"} 4"#);
    agent.wait_for_metric(DELIVERED_4);
    let ask = |line| request(&agent.flume, line, "anywhere.example");
    let ours: Value = serde_json::from_str(&ask("GET /Metrics").1).unwrap();
    let flume: Value = serde_json::from_str(include_str!("../data/samples/metrics.json")).unwrap();
    for (our, their) in [
        ("SOURCE.r", "SOURCE.tail"),
        ("CHANNEL.c", "CHANNEL.mem"),
        ("CHANNEL.d", "CHANNEL.disk"),
        ("SINK.k", "SINK.roll"),
    ] {
        let [ours, theirs] = [&ours[our], &flume[their]].map(|it| it.as_object().unwrap());
        assert_eq!(Vec::from_iter(ours.keys()), Vec::from_iter(theirs.keys()));
        assert!(ours["StartTime"].as_str().unwrap().parse::<u64>().unwrap() > 1 << 40);
        // These depend on timing.
        let varies =
            |name: &str| ["Start", "Batch", "TakeAttempt"].iter().any(|it| name.contains(it));
        for (name, value) in theirs.iter().filter(|(name, _)| !varies(name)) {
            assert_eq!(&ours[name], value, "{our} {name}");
        }
    }
    let others = ["GET /", "GET /status", "GET /healthz", "TRACE /metrics", "OPTIONS /"];
    assert_eq!(others.map(|line| ask(line).0), [200, 404, 404, 403, 403]);
}

#[test]
fn metrics_tell_levels_from_counters_and_escape_names() {
    let odd = "a.channels = c q\"\\\\\na.channels.q\"\\\\.type = memory";
    let agent = Watched::following("1\n2\n3\n4\n", odd);
    agent.wait_for_metric(DELIVERED_4);
    let metrics = agent.get("/metrics").1;
    for part in [
        "# HELP flumix_channel_size Events that the channel holds.\n",
        "# TYPE flumix_channel_size gauge\n",
        "# TYPE flumix_channel_oldest_event_age_seconds gauge\n",
        "# TYPE flumix_sink_runner_backoffs_consecutive gauge\n",
        "# TYPE flumix_source_runner_restarts_total counter\n",
        "flumix_source_events_dropped_total{name=\"r\",type=\"exec\"} 0\n",
        r#"flumix_channel_fill_ratio{name="q\"\\",type="memory"} 0"#,
        "flumix_ready 1\n",
    ] {
        assert_has(&metrics, part);
    }
    assert_eq!(metrics.matches("# HELP ").count(), metrics.matches("# TYPE ").count());
}

#[test]
fn a_command_that_gave_up_shows_its_exit_and_no_secret() {
    let agent = Watched::start(Site::with_source(
        "type = exec\nshell = sh -c\ncommand = echo BODY; exit 3; password=hunter2\n\
         restart = true\nrestartThrottle = 1\nrestartLimit = 2",
    ));
    agent
        .wait_for_metric(r#"flumix_health{kind="source",name="r",type="exec",health="gave-up"} 1"#);
    agent.wait_for_metric(r#"flumix_source_last_exit_status{name="r",type="exec"} 3"#);
    agent.wait_for_metric(r#"flumix_source_runner_restarts_total{name="r",type="exec"} 2"#);
    assert_eq!(agent.get("/readyz"), (503, "source r: gave-up\n".to_owned()));
    assert_eq!(agent.get("/healthz").0, 200);
    for (status, page) in ["/", "/status", "/history", "/metrics"].map(|path| agent.get(path)) {
        assert!(status == 200 && !page.contains("BODY") && !page.contains("hunter2"), "{page}");
    }
}

#[test]
fn the_dashboard_is_read_only_and_checks_the_host() {
    let agent = Watched::following("", "");
    assert!(agent.admin.starts_with("127.0.0.1:"));
    let status = |line, host| request(&agent.admin, line, host).0;
    for line in ["GET /", "GET /status", "GET /history"] {
        let allowed = ["localhost:80", "[::1]:80", "LOGS.example"].map(|host| status(line, host));
        let refused = ["other.example", "127.0.0.1.example"].map(|host| status(line, host));
        assert_eq!((allowed, refused), ([200; 3], [403; 2]));
    }
    assert_eq!(status("GET /metrics", "other.example"), 200);
    assert_eq!(status("POST /status", "localhost"), 405);
}

#[test]
fn a_port_that_is_taken_stops_the_start() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let arguments = format!("agent -f agent.conf --admin {}", taken.local_addr().unwrap());
    Site::with_source(FOLLOW).run(&arguments).with_status(1).logged("for --admin: Address");
}

#[actix::test]
async fn a_host_mounts_the_routes_below_a_path() {
    let builder = Agent::builder().source("r", Input::new(), "c").channel("c", Memory::new());
    let agent = builder.sink("k", Null::default(), "c").start().await.unwrap();
    let admin = Admin::new(agent.clone()).unwrap();
    let app = web::init_service(App::new().service(admin.scope("/ops/flumix"))).await;
    let status = async |path: &str| {
        let request = web::TestRequest::with_uri(&format!("/ops/flumix{path}"));
        let request = request.insert_header(("Host", "localhost")).to_request();
        web::call_service(&app, request).await.status().as_u16()
    };
    for path in ["", "/", "/status", "/metrics", "/healthz"] {
        assert_eq!(status(path).await, 200, "{path}");
    }
    agent.shutdown().await;
    assert_eq!((status("/healthz").await, status("/readyz").await), (503, 503));
}

#[actix::test]
async fn a_component_declares_its_own_metrics() {
    const DEPTH: Metric = Metric::gauge("my.depth", "How deep\nit is.");
    struct Measuring;
    impl Sink for Measuring {
        async fn write(&mut self, _: &Batch) -> Result<(), BoxError> {
            Ok(())
        }

        async fn open(&mut self, context: &SinkContext) -> Result<(), BoxError> {
            context.monitor().counter(DEPTH).set(7);
            context.monitor().counter("my.thing").increment();
            Ok(())
        }
    }
    let builder = Agent::builder().source("r", Input::new(), "c").channel("c", Memory::new());
    let agent = builder.sink("k", Measuring, "c").start().await.unwrap();
    agent.sender("r").unwrap().send_safe(Event::new("opens the sink")).await.unwrap();
    assert_eq!([agent.status().total(DEPTH), agent.status().total("my.depth")], [7, 7]);

    let admin = Admin::new(agent.clone()).unwrap();
    let app = web::init_service(App::new().service(admin.scope(""))).await;
    let page = web::call_and_read_body(&app, web::TestRequest::with_uri("/metrics").to_request());
    let page = String::from_utf8(page.await.into()).unwrap();
    assert_has(&page, "# HELP flumix_sink_my_depth How deep\\nit is.\n");
    assert_has(&page, "# TYPE flumix_sink_my_depth gauge\n");
    assert_has(&page, "# TYPE flumix_sink_my_thing_total counter\n");
    assert!(!page.contains("# HELP flumix_sink_my_thing"), "{page}");
    agent.shutdown().await;
}
